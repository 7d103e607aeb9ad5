"""The ten numbers that sum up the weather, occupancy and time at a window's start, and each step's comfort flag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Columns, Floats, Floats32, Indices, Mask

FORECAST_STEPS = 48
RECENT_STEPS = 8  # Whatever a window's length, so that a shorter window is the beginning of a longer one.
_SUMMARY = 7  # Outdoor mean and std, mean dewpoint, occupied share, first hour, first month, forecast. NaN if unknown.


class Span(NamedTuple):
    """Raw `obs` [B, steps, S]. `real` marks the steps that are not padding, if there is any."""

    obs: Floats32
    real: Mask | None
    may_have_gaps: bool

    def series(self, place: int) -> tuple[Floats32, Mask | None]:
        """An observation's values and, unless all are, which are known."""
        values = self.obs[:, :, place].copy()
        return values, self._finite(values) if self.may_have_gaps else self.real

    def sums(self, places: Indices) -> tuple[Floats32, Floats32 | None]:
        """The sum of these observations at each step and, unless all are known, how many went into it."""
        total, count = np.zeros(self.obs.shape[:2], np.float32), np.zeros(self.obs.shape[:2], np.float32)
        if self.may_have_gaps:
            for place in places:
                known = self._finite(self.obs[:, :, place])
                np.add(total, self.obs[:, :, place], out=total, where=known)
                count += known
            return total, count
        for place in places:
            total += self.obs[:, :, place]
        if self.real is None:
            return total, None
        return np.where(self.real, total, 0), self.real * np.float32(len(places))

    def _finite(self, values: Floats32) -> Mask:
        return np.isfinite(values) if self.real is None else self.real & np.isfinite(values)


@dataclass(frozen=True)
class Context:
    """Places among a layout's observations; -1 for none. The scales are (mean, std) of the two temperatures."""

    outdoor: int
    dewpoint: int
    hour: int
    month: int
    occupancy: Indices
    discomfort: Indices
    outdoor_scale: tuple[float, float]
    dewpoint_scale: tuple[float, float]
    forecast_of: int | None
    """The observation whose next `forecast_steps` values the context needs too."""
    recent_steps: int
    """How many steps it sums up, of which the window's first is the last. With 0, it sums up the window."""

    forecast_steps = FORECAST_STEPS
    forecast_text = f"the mean outdoor temperature of the next {FORECAST_STEPS} steps"
    batch_keys = ("context", "ash55_any")

    @staticmethod
    def of(
        keys: Sequence[str],
        sensors: list[list[int]],
        scales: Mapping[int, tuple[float, float]],
        *,
        forecast: bool,
        looks_back: bool,
    ) -> "Context":
        """`sensors` lists candidates for each of the first five fields. Dropped features still count for comfort."""
        outdoor, dewpoint, hour, month = (next(iter(places), -1) for places in sensors[:4])
        flags = [index for index, key in enumerate(keys) if "ash55" in key.lower() and "notcomfortable" in key.lower()]
        flags = [index for index in flags if "any" in keys[index].lower()] or flags
        places = np.array(sensors[4], np.int64), np.array(flags, np.int64)
        outdoor_scale, dewpoint_scale = (scales.get(place, (0.0, 1.0)) for place in (outdoor, dewpoint))
        looked_at = outdoor if forecast and outdoor >= 0 else None
        recent = RECENT_STEPS if looks_back and (outdoor >= 0 or dewpoint >= 0 or sensors[4]) else 0
        return Context(outdoor, dewpoint, hour, month, *places, outdoor_scale, dewpoint_scale, looked_at, recent)

    @staticmethod
    def empty(size: int, length: int) -> Columns:
        """Its keys of a batch."""
        return {"context": np.empty((size, 10), np.float32), "ash55_any": np.empty((size, length), np.float32)}

    @cached_property
    def places(self) -> set[int]:
        """Of all the observations that it reads."""
        return {self.outdoor, self.dewpoint, self.hour, self.month, *self.occupancy.tolist(), *self.discomfort.tolist()}

    def write(self, batch: Columns, where: Any, window: Span, recent: Span | None, coming: Floats32 | None) -> None:
        """`recent` has the `recent_steps`, if any, and `coming` the next values of `forecast_of`, NaN where unknown."""
        obs, summed = window.obs, window if recent is None else recent
        summary = np.full((_SUMMARY, len(obs)), np.nan)
        if self.outdoor >= 0:
            values, known = summed.series(self.outdoor)
            summary[0] = _known_mean(values, known)
            summary[1] = np.sqrt(_known_mean(np.square(values - summary[0, :, None]), known))
            summary[6] = np.nan if coming is None else _known_mean(coming, np.isfinite(coming))
        if self.dewpoint >= 0:
            summary[2] = _known_mean(*summed.series(self.dewpoint))
        if len(self.occupancy):
            people, count = summed.sums(self.occupancy)
            summary[3] = _known_mean((people > 0.5).astype(np.float32), None if count is None else count > 0)
        for row, place in ((4, self.hour), (5, self.month)):
            if place >= 0:
                summary[row] = np.where(np.isfinite(obs[:, 0, place]), obs[:, 0, place], np.nan)
        flagged, count = window.sums(self.discomfort)
        batch["ash55_any"][where] = flagged / np.maximum(
            len(self.discomfort) if count is None else count, 1, dtype="f4"
        )
        batch["context"][where] = self._scaled(summary)

    def for_kernel(self, batch: Columns) -> tuple[Any, ...]:
        """What `hvac.compiled.summarise` takes."""
        single = self.outdoor, self.dewpoint, self.hour, self.month, -1 if self.forecast_of is None else self.outdoor
        scales = tuple(map(float, self.outdoor_scale + self.dewpoint_scale))
        scratch = np.empty((2, max(batch["ash55_any"].shape[1], self.recent_steps)), np.float32)
        outputs = batch["context"], batch["ash55_any"]
        return self.recent_steps, single, scales, self.occupancy, self.discomfort, *scratch, *outputs

    def _scaled(self, summary: Floats) -> Floats:
        """In the old loader's order. What is unknown is zero; an unknown forecast is the mean temperature."""
        (centre, scale), (dew_centre, dew_scale) = self.outdoor_scale, self.dewpoint_scale
        mean, std, dewpoint, occupied, hour, month, forecast = summary
        hour, month, mean = hour * (2 * np.pi / 24), month * (2 * np.pi / 12), (mean - centre) / scale
        result = np.zeros((10, len(mean)))
        result[:4] = mean, std / scale, (dewpoint - dew_centre) / dew_scale, occupied
        result[4:8] = np.sin(hour), np.cos(hour), np.sin(month), np.cos(month)
        result[8] = np.where(np.isnan(forecast), mean, (forecast - centre) / scale)
        return np.where(np.isnan(result), 0, result).T


def _known_mean(values: NDArray[np.floating], known: Mask | None) -> Floats:
    # float64, so that the order of the sum does not show in the float32 result.
    if known is None:
        return values.sum(axis=1, dtype=np.float64) / values.shape[1]
    return np.where(known, values, 0).sum(axis=1, dtype=np.float64) / known.sum(axis=1)
