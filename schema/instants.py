"""One time, as a program hands it over, on the clock of training."""

import datetime
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from .layout import DURATION, NAIVE
from .times import EPOCH, SECOND

_MICROSECOND = datetime.timedelta(microseconds=1)


def instant(time: Any, clock: str) -> int:
    """In microseconds. NumPy's times are taken as `Episode.columns` has them: in UTC, where the clock has a zone."""
    if isinstance(time, np.datetime64 | np.timedelta64):
        if np.isnat(time) or isinstance(time, np.timedelta64) != (clock == DURATION):
            raise _not_a_time(time, clock)
        return int(time.astype(f"{time.dtype.kind}8[us]").astype(np.int64))
    if clock == DURATION:
        if isinstance(time, datetime.timedelta):
            return time // _MICROSECOND
        if not isinstance(time, numbers.Real) or not np.isfinite(float(time)):
            raise _not_a_time(time, clock)
        return round(float(time) * SECOND)
    if (moment := _moment(time)) is None:
        raise _not_a_time(time, clock)
    if moment.utcoffset() is None and clock != NAIVE:
        raise ValueError(
            f"The time {moment} names no zone, so it may be local or UTC, and the clock of training is in {clock}. "
            f"Give it one, as with time.replace(tzinfo=ZoneInfo({clock!r})) or datetime.now(UTC)."
        )
    if moment.utcoffset() is not None and clock == NAIVE:
        raise ValueError(
            f"The time {moment} has a zone, but the clock of training had none. Give the building's local time "
            "without one, as with time.astimezone(ITS_ZONE).replace(tzinfo=None)."
        )
    return (moment - (EPOCH if clock == NAIVE else EPOCH.replace(tzinfo=datetime.UTC))) // _MICROSECOND


def clock_of_time(time: Any, clocks: Collection[str]) -> str:
    """Where training had several `clocks`, or none that is known: the one that the time tells. Empty if it does not."""
    if isinstance(time, datetime.timedelta | np.timedelta64 | numbers.Real):
        return DURATION
    moment, zones = _moment(time), [clock for clock in clocks if clock not in (NAIVE, DURATION)]
    if moment is None or moment.tzinfo is None:
        is_local = NAIVE in clocks and (moment is not None or not zones)
        return NAIVE if is_local or not zones else zones[0] if len(zones) == 1 and NAIVE not in clocks else ""
    named = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    if len(zones) < 2:
        return zones[0] if zones else named or "UTC"
    return named if named and (named != "UTC" or named in zones) else ""


def _moment(time: Any) -> datetime.datetime | None:
    if isinstance(time, datetime.datetime):
        return time if time == time else None  # Not pandas' NaT.
    try:
        return datetime.datetime.fromisoformat(str(time)) if isinstance(time, str | datetime.date) else None
    except ValueError:
        return None


def _not_a_time(time: Any, clock: str) -> ValueError:
    wanted = "seconds or a timedelta" if clock == DURATION else "a datetime, or text such as '2031-03-01 12:00'"
    return ValueError(f"{time!r} is no time on the clock of training. Give {wanted}.")
