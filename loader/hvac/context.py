"""The ten numbers that sum up a window's weather, occupancy and time, and its comfort flag."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .names import read_names

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

CONTEXT_SIZE = 10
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


def masked_mean(values: Floats, known: Mask | None, otherwise: Floats | float) -> Floats:
    """The mean of each row's known values."""
    if known is None:
        return values.sum(axis=1) / np.float32(values.shape[1])
    count = known.sum(axis=1, dtype=np.float32)
    mean = np.where(known, values, np.float32(0)).sum(axis=1) / np.maximum(count, 1)
    return np.where(count > 0, mean, otherwise).astype(np.float32)


def summarise(sensors: Sensors, obs: Floats, real: Mask | None, forecast: Floats | None) -> tuple[Floats, Floats]:
    """context [B, 10] and ash55_any [B, L] of raw `obs` [B, L, S].

    `real` [B, L] marks the steps that are not padding; None promises that there is neither padding nor a gap.
    `forecast` [B] is the coming mean outdoor temperature, NaN where unknown.
    """

    def series(column: int) -> tuple[Floats, Mask | None]:
        values = obs[:, :, column].copy()
        return values, None if real is None else real & np.isfinite(values)

    context = np.zeros((len(obs), CONTEXT_SIZE), np.float32)
    if sensors.outdoor is not None:
        (values, known), (centre, scale) = series(sensors.outdoor), sensors.outdoor_scale
        mean = masked_mean(values, known, centre)
        values -= mean[:, None]
        context[:, 0] = (mean - centre) / scale
        context[:, 1] = np.sqrt(masked_mean(np.square(values, out=values), known, 0)) / scale
        context[:, 8] = ((mean if forecast is None else np.where(np.isnan(forecast), mean, forecast)) - centre) / scale
    if sensors.dewpoint is not None:
        centre, scale = sensors.dewpoint_scale
        context[:, 2] = (masked_mean(*series(sensors.dewpoint), centre) - centre) / scale
    if sensors.occupancy:
        people, count = _row_sums(series, sensors.occupancy)
        context[:, 3] = masked_mean((people > 0.5).astype(np.float32), None if count is None else count > 0, 0)
    for slot, column, period in ((4, sensors.hour, 24), (6, sensors.month, 12)):
        if column is not None:
            angle = obs[:, 0, column] * np.float32(2 * np.pi / period)
            known = True if real is None else real[:, 0] & np.isfinite(angle)
            np.sin(angle, out=context[:, slot], where=known)
            np.cos(angle, out=context[:, slot + 1], where=known)
    if not sensors.discomfort:
        return context, np.zeros(obs.shape[:2], np.float32)
    discomfort, count = _row_sums(series, sensors.discomfort)
    discomfort /= np.float32(len(sensors.discomfort)) if count is None else np.maximum(count, 1)
    return context, discomfort


def _row_sums(
    series: Callable[[int], tuple[Floats, Mask | None]], columns: Sequence[int]
) -> tuple[Floats, Floats | None]:
    """The sum of these columns at each step and, unless all are known, how many went into it."""
    parts = [series(column) for column in columns]
    total = [values if known is None else np.where(known, values, np.float32(0)) for values, known in parts]
    counts = [known.astype(np.float32) for _, known in parts if known is not None]
    return sum(total[1:], total[0]), sum(counts[1:], counts[0]) if counts else None
