"""Actions as bins: how their ranges are fitted, and the way there and back."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...query import Lake
from ...schema.arrays import Floats, Floats32, Mask
from ...schema.errors import DataError, unknown_name
from ...schema.moments import Moments
from ..limits import LARGEST_VALUE
from .statistics import distinct_actions
from .vocabulary import Feature, own_keys, plain_key

Range = tuple[float, float]
ActionRange = Range | Mapping[str, Range] | None

_MOST_LEVELS = 1 << 16
_ROUNDING = 2.0**-21  # Of the largest value. Floats this close are one value, worked out in two ways.


@dataclass(frozen=True)
class Bins:
    """Per action. Bin i lies around `low + i * span / last`; a discrete action has steps of one where those fit."""

    low: Floats32
    high: Floats32
    span: Floats32
    last: int

    @staticmethod
    def of(actions: Sequence[Feature], count: int, rows: int = 0) -> "Bins":
        """With `rows`, the bounds are repeated to [rows, actions]."""
        low, high = np.array([[f.low for f in actions], [f.high for f in actions]], np.float32)
        is_unit = np.array([feature.discrete for feature in actions], bool) & (high - low < count)
        span = np.where(is_unit, count - 1, np.where(high > low, high - low, 1)).astype(np.float32)
        low, high, span = (np.tile(bound, (rows, 1)) if rows else bound for bound in (low, high, span))
        return Bins(low, high, span, count - 1)

    def encode(self, actions: Floats32) -> Floats32:
        bins = np.maximum(actions, self.low)
        np.minimum(bins, self.high, out=bins)
        bins -= self.low
        bins /= self.span
        bins *= self.last
        return np.rint(bins, out=bins)

    @cached_property
    def edges(self) -> tuple[Floats32, Floats32]:
        """Where the first bin begins and the last one ends. The one bin of a constant has no width."""
        margin = np.where(self.high > self.low, self.span / self.last / 2, 0)
        return self.low - margin, self.high + margin

    def outside(self, actions: Floats32) -> Mask:
        return (actions < self.edges[0]) | (actions > self.edges[1])


def decoded(actions: Sequence[Feature], count: int, bins: NDArray[np.integer]) -> Floats:
    """`bins` is [..., actions]. A bin that holds one of an action's levels stands for it, any other for its middle."""
    table = Bins.of(actions, count)
    values = table.low + bins * (table.span.astype(np.float64) / table.last)
    values = np.where([action.discrete for action in actions], np.rint(values), values)
    for column, action in enumerate(actions):
        if action.levels:
            levels, chosen = np.array(action.levels, np.float32), bins[..., column]
            own = Bins.of([action], count).encode(levels)
            nearest = own[:-1].searchsorted(chosen)
            values[..., column] = np.where(own[nearest] == chosen, levels[nearest], values[..., column])
    return values.clip(table.low, table.high)


class Ranges:
    """A quantity has one range in all zones, so that a bin means the same everywhere.

    `quantities` lists the keys of each quantity's actions.
    """

    def __init__(self, lake: Lake, count: int, given: ActionRange, quantities: Mapping[str, Sequence[str]]) -> None:
        self._count, self._given, self._quantities = count, given, quantities
        keys = [key for keys in quantities.values() for key in keys]
        _check_given(given, dict.fromkeys([*map(plain_key, keys), *quantities]))
        self._continuous = {
            own_keys([field.key], layout.id)[0]
            for layout in lake.layouts.values()
            for field in layout.scalars("action")
            if not field.is_discrete
        }
        unbounded = [key for name, keys in quantities.items() for key in keys if self._asked(key, name) is None]
        self._seen = distinct_actions(lake, unbounded, min(2 * count, _MOST_LEVELS))

    def of_quantity(self, template: Feature, pooled: Moments) -> Feature:
        if (asked := self._asked("", template.quantity)) is not None:
            return _clipped(template, asked)
        keys, least, high = self._quantities[template.quantity], pooled.low.item(), pooled.high.item()
        feature = replace(template, low=least, high=high, clips=False, discrete=self._continuous.isdisjoint(keys))
        if feature.discrete:
            for low in (min(least, 0.0), least):
                if high - low < self._count:
                    return replace(feature, low=low)
        if not all(key in self._seen for key in keys):
            return feature
        return self._with_levels(feature, np.unique(np.concatenate([self._seen[key] for key in keys])))

    def of_action(self, feature: Feature) -> Feature:
        """`feature` has the range of its quantity so far."""
        if (asked := self._asked(feature.key, feature.quantity)) is not None:
            return _clipped(feature, asked)
        low, high = feature.low or 0.0, feature.high or 0.0
        if feature.levels or (feature.discrete and high - low < self._count):
            return feature
        if feature.key in self._seen:  # It may keep to a grid where other zones do not.
            feature = self._with_levels(feature, self._seen[feature.key])
        if feature.discrete and not feature.levels:
            raise DataError(
                f"The discrete action {plain_key(feature.key)!r} runs from {low:g} to {high:g}, so it needs "
                f"bins={int(high - min(low, 0)) + 1} or more. Or give action_range, to treat it as continuous."
            )
        return feature

    def _asked(self, key: str, quantity: str) -> Range | None:
        given = self._given
        return given.get(plain_key(key), given.get(quantity)) if isinstance(given, Mapping) else given

    def _with_levels(self, feature: Feature, seen: Floats32) -> Feature:
        """The whole grid that `seen` lies on, or else `seen`, if each value has a bin to itself."""
        if (largest := max(-(feature.low or 0), feature.high or 0)) > LARGEST_VALUE:  # It is refused later, by name.
            return feature
        bins = Bins.of([feature], self._count)
        if not feature.discrete:
            seen = seen[np.diff(seen, prepend=-np.inf) > min(_ROUNDING * largest, bins.span.item() / bins.last / 100)]
        grid = _whole_grid(seen, min(self._count, _MOST_LEVELS))
        # A whole number that the fit did not see must not come back as its neighbour.
        for levels in (grid,) if feature.discrete else (grid, seen):
            if len(levels) and np.diff(bins.encode(levels)).all():
                return replace(feature, levels=tuple(levels.tolist()))
        return feature


def _clipped(feature: Feature, asked: Range) -> Feature:
    return replace(feature, low=float(asked[0]), high=float(asked[1]), discrete=False, levels=(), clips=True)


def _whole_grid(values: Floats32, most: int) -> Floats32:
    """Sorted `values` with the points between them on their coarsest decimal grid; empty if that has over `most`."""
    exact = [Fraction(str(value)) for value in values]
    unit = math.lcm(*(value.denominator for value in exact))
    whole = [int(value * unit) for value in exact]
    step = math.gcd(*(value - whole[0] for value in whole)) or 1
    if (whole[-1] - whole[0]) // step >= most:
        return values[:0]
    return np.array([point / unit for point in range(whole[0], whole[-1] + 1, step)], np.float32)


def _check_given(given: ActionRange, known: Collection[str]) -> None:
    for name, bounds in given.items() if isinstance(given, Mapping) else [(None, given)] if given is not None else []:
        if name is not None and name not in known:
            raise DataError(f"action_range: {unknown_name('action or quantity', name, known)}")
        if np.shape(bounds) != (2,) or not -LARGEST_VALUE <= bounds[0] < bounds[1] <= LARGEST_VALUE:
            raise ValueError(
                f"action_range must be (low, high) with low < high, both within ±{LARGEST_VALUE:g}, or a dict of "
                f"those, not {bounds!r}."
            )
