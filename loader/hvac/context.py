"""The ten numbers that sum up a window's weather, occupancy and time, and its comfort flag."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Mask
from .names import read_names

Floats = NDArray[np.float32]

CONTEXT_SIZE = 10
SUMMARY_SIZE = 7
FORECAST_STEPS = 48


@dataclass(frozen=True)
class Sensors:
    """Columns of a layout's observations. The scales are (mean, std) of the two temperatures."""

    outdoor: int | None
    dewpoint: int | None
    hour: int | None
    month: int | None
    occupancy: tuple[int, ...]
    discomfort: tuple[int, ...]
    outdoor_scale: tuple[float, float] = (0.0, 1.0)
    dewpoint_scale: tuple[float, float] = (0.0, 1.0)


def find_sensors(keys: Sequence[str], dropped: Collection[str], *, legacy: bool) -> Sensors:
    """The old loader matches substrings. Dropped features stay out of the context, but not out of the comfort flag."""
    names = [key.lower() for key in keys]
    quantities = [meaning.quantity for meaning in read_names(keys)]

    def columns(quantity: str, *fragments: str) -> tuple[int, ...]:
        found = (
            [all(part in name for part in fragments) for name in names]
            if legacy
            else [q == quantity for q in quantities]
        )
        return tuple(index for index, hit in enumerate(found) if hit and keys[index] not in dropped)

    def column(quantity: str, fragment: str) -> int | None:
        return next(iter(columns(quantity, fragment)), None)

    flags = [index for index, name in enumerate(names) if "ash55" in name and "notcomfortable" in name]
    return Sensors(
        outdoor=column("outdoor temperature", "outdoor_temp"),
        dewpoint=column("outdoor dewpoint temperature", "dewpoint"),
        hour=column("hour", "hour"),
        month=column("month", "month"),
        occupancy=columns("occupancy", "occ", "count"),
        discomfort=tuple([index for index in flags if "any" in names[index]] or flags),
    )


def known_mean(values: NDArray[np.floating], known: Mask | None) -> NDArray[np.float64]:
    """The mean of each row's known values; NaN where there are none."""
    # float64, so that the order of the sum does not show in the float32 result.
    if known is None:
        return values.sum(axis=1, dtype=np.float64) / values.shape[1]
    with np.errstate(invalid="ignore"):
        return np.where(known, values, 0).sum(axis=1, dtype=np.float64) / known.sum(axis=1)


def summarise(
    sensors: Sensors, obs: Floats, real: Mask | None, forecast: NDArray[np.float64] | None
) -> tuple[NDArray[np.float64], Floats]:
    """The summary [7, B] and ash55_any [B, L] of raw `obs` [B, L, S].

    A summary holds the outdoor temperature's mean and std, the mean dewpoint, the occupied share, the first hour and
    month, and the forecast; NaN where unknown. `real` [B, L] marks the steps that are not padding; None promises that
    there is neither padding nor a gap.
    """

    def series(column: int) -> tuple[Floats, Mask | None]:
        values = obs[:, :, column].copy()
        return values, None if real is None else real & np.isfinite(values)

    summary = np.full((SUMMARY_SIZE, len(obs)), np.nan)
    if sensors.outdoor is not None:
        values, known = series(sensors.outdoor)
        summary[0] = known_mean(values, known)
        summary[1] = np.sqrt(known_mean(np.square(values - summary[0, :, None]), known))
        summary[6] = np.nan if forecast is None else forecast
    if sensors.dewpoint is not None:
        summary[2] = known_mean(*series(sensors.dewpoint))
    if sensors.occupancy:
        people, count = _row_sums(obs, real, sensors.occupancy)
        summary[3] = known_mean((people > 0.5).astype(np.float32), None if count is None else count > 0)
    for slot, column in ((4, sensors.hour), (5, sensors.month)):
        if column is not None:
            summary[slot] = np.where(np.isfinite(obs[:, 0, column]), obs[:, 0, column], np.nan)
    if not sensors.discomfort:
        return summary, np.zeros(obs.shape[:2], np.float32)
    discomfort, count = _row_sums(obs, real, sensors.discomfort)
    discomfort /= np.float32(len(sensors.discomfort)) if count is None else np.maximum(count, 1)
    return summary, discomfort


def _row_sums(obs: Floats, real: Mask | None, columns: Sequence[int]) -> tuple[Floats, Floats | None]:
    """The sum of these columns at each step and, unless all are known, how many went into it."""
    total, count = np.zeros(obs.shape[:2], np.float32), np.zeros(obs.shape[:2], np.float32)
    for column in columns:
        if real is None:
            total += obs[:, :, column]
        else:
            known = real & np.isfinite(obs[:, :, column])
            np.add(total, obs[:, :, column], out=total, where=known)
            count += known
    return total, None if real is None else count


def context(sensors: Sensors, summary: NDArray[np.float64]) -> NDArray[np.float64]:
    """[B, 10], in the old loader's order. What is unknown is zero; an unknown forecast is the window's own mean."""
    (centre, scale), (dew_centre, dew_scale) = sensors.outdoor_scale, sensors.dewpoint_scale
    mean, std, dewpoint, occupied, hour, month, forecast = summary
    hour, month, mean = hour * (2 * np.pi / 24), month * (2 * np.pi / 12), (mean - centre) / scale
    result = np.zeros((CONTEXT_SIZE, len(mean)))
    result[:4] = mean, std / scale, (dewpoint - dew_centre) / dew_scale, occupied
    result[4:8] = np.sin(hour), np.cos(hour), np.sin(month), np.cos(month)
    result[8] = np.where(np.isnan(forecast), mean, (forecast - centre) / scale)
    return np.where(np.isnan(result), 0, result).T
