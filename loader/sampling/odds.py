"""What makes one window likelier than another: its episode's weight, its group's share, and a step column."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...query.cache import Result, key_of
from ...query.digests import stirred
from ...query.parts import Part
from ...query.selection import Selection
from ...schema.arrays import Columns, Floats, Indices, run_rows
from ...schema.errors import DataError, counted, listing, unknown_name
from ...schema.labels import GROUP, POOL
from ...schema.layout import Field
from ..cache.groups import RunningGroup
from ..columns import Column
from ..gather import Positions, Rows
from .starts import Listing, Picks, Starts, check_listable

_PROBES, _MOST_BRANCHES = 4096, 64  # A few windows are searched in a few wide rounds, since each round costs calls.
_MOST_MEAN_REPEATS = 100
_ROUNDS_UP_FROM = 0.5 - 2**-12  # Not a half, which sums of round weights would meet to within their last digit.


class StepWeights:
    """A step column that multiplies the odds of the window that starts there.

    Memory holds a few numbers for each episode. The cache holds the running sums, in which a start is searched for.
    """

    def __init__(self, selection: Selection, name: str, length: int, stride: int) -> None:
        self.name, self._stride = name, stride
        groups = (RunningGroup((field,), "float64", stride=stride) for field in _fields(selection, name))
        self.column = Column.unjoined(groups, "float64")
        self.counts = Starts.of_windows(selection.ordered["length"].to_numpy(), length, stride).counts
        self.totals, self.least = np.empty((2, len(self.counts)))
        """By episode, the sum of its starts' weights, and the least that is above zero."""
        digests = np.empty(len(self.counts), "<u8")
        for part in selection.parts:
            key = key_of("weights", part.key([name]), length, stride)
            summary = Result.of(part.segment, key, partial(self._summary, selection, part))
            found = summary.read("totals", "least", "digests")
            self.totals[part.chosen], self.least[part.chosen], digests[part.chosen] = found
        self.fingerprint = hashlib.sha256(digests.tobytes()).hexdigest()[:24]
        self._check_some_start(selection, length)

    def _summary(self, selection: Selection, part: Part) -> Columns:
        counts = self.counts[part.chosen]
        numbers, firsts = run_rows(np.zeros_like(counts), counts), np.cumsum(counts) - counts
        values = part.read([self.name])[self.name][np.repeat(part.starts, counts) + numbers * self._stride]
        values = values.astype(np.float64)
        if len(bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
            episode = selection.ordered["episode_id"][int(np.repeat(part.chosen, counts)[bad[0]])]
            place, value = f"at step {numbers[bad[0]] * self._stride:,} of episode {episode}", values[bad[0]]
            if np.isnan(value):
                raise DataError(
                    f"weights={self.name!r} has a gap {place}. Fill its gaps in with_columns: with "
                    f"pl.col({self.name!r}).fill_null(1), or with 0 where no window should start."
                )
            raise DataError(
                f"weights={self.name!r} is {value:g} {place}, but a weight must be finite, and zero or more. "
                "Use clip() or abs() in with_columns."
            )
        return {
            "totals": np.add.reduceat(values, firsts),
            "least": np.minimum.reduceat(np.where(values > 0, values, np.inf), firsts),
            "digests": np.add.reduceat(stirred(stirred(values.view(np.uint64)) + numbers.astype(np.uint64)), firsts),
        }

    def _check_some_start(self, selection: Selection, length: int) -> None:
        fault = f"weights={self.name!r} is zero wherever a window of {counted(length, 'step')} can start"
        if not self.totals.any():
            raise DataError(f"{fault}. Give some starts a weight above zero.")
        if selection.is_balanced:
            groups = selection.ordered.select(POOL, GROUP)
            empty = groups.drop_nulls().join(groups.filter(self.totals > 0), groups.columns, "anti")
            if len(empty):
                raise DataError(
                    f"{fault} in the balanced group {listing(empty[GROUP].unique().sort())}, so it cannot have its "
                    "share. Give some of its starts a weight above zero, or filter it out."
                )

    def starts_at(self, rows: Rows, episodes: Indices, shares: Floats) -> Indices:
        """In each episode, the start at which the running sum of the weights passes this share of their total."""
        if not len(episodes):
            return episodes
        sums = Positions(rows, episodes, np.zeros_like(episodes)).reader(self.column)
        last, stride = (self.counts[episodes] - 1) * self._stride, self._stride
        totals = sums(last)
        targets = np.minimum(shares * totals, np.nextafter(totals, 0))
        branches = min(max(_PROBES // len(episodes), 2), _MOST_BRANCHES)
        starts, span = np.zeros_like(last), int(last.max()) // stride + 1
        while span > 1:
            span = -(-span // branches)
            probes = starts + (np.arange(1, branches)[:, None] * span - 1) * stride
            is_passed = sums(np.minimum(probes, last, out=probes)) <= targets
            starts += (is_passed[0] if branches == 2 else is_passed.sum(axis=0)) * (span * stride)
        return starts


def _fields(selection: Selection, name: str) -> list[Field]:
    """By layout."""
    if not isinstance(name, str):
        raise TypeError(f"weights names a step column, not {name!r:.60}. Make one: lake.with_columns(extra_w=...)")
    known = {layout.id: {field.name: field for field in layout.fields} for layout in selection.layouts.values()}
    lacking = [layout for layout, fields in known.items() if name not in fields]
    if len(lacking) == len(known):
        if name in selection.episodes.columns:
            raise DataError(f"weights names a step column, and {name!r} has one value an episode. Use lake.boost.")
        names = dict.fromkeys(own for fields in known.values() for own in fields)
        raise DataError(f"weights: {unknown_name('step column', name, names)}")
    if lacking:
        raise DataError(
            f"weights={name!r}: the episodes of layout {listing(lacking)} have no such column. Filter them out, or "
            "give them one with with_columns, and put the two sets together with Lake.concat."
        )
    found = [fields[name] for fields in known.values()]
    if any(field.shape or not field.is_numeric for field in found):
        raise DataError(f"weights={name!r} must hold one number for each step. Derive such a column with with_columns.")
    return found


class StepListing:
    """As `Listing`, where the starts of one episode differ in weight. Those of weight zero are left out.

    The weights are laid end to end, and an entry is put at each multiple of the least.
    """

    def __init__(self, rows: Rows, steps: StepWeights, mass: Floats, order: Indices) -> None:
        used = steps.totals > 0
        if (repeats := (steps.totals / steps.least.min()).sum() / steps.counts.sum()) > _MOST_MEAN_REPEATS:
            raise DataError(
                f"weights={steps.name!r} goes as low as {steps.least.min():.3g}, so listing the starts in proportion "
                f"would repeat each {repeats:.3g} times on average. Round or clip() the low weights, or draw with "
                "WindowDataset(sampling='steps')."
            )
        self._rows, self._steps = rows, steps
        self._sizes = mass / (mass[used] / steps.totals[used] * steps.least[used]).min()
        ends, counts = np.cumsum(self._sizes[order]), np.empty(len(mass), np.int64)
        check_listable(ends[-1], mass[used] / steps.totals[used])
        counts[order] = np.diff(np.floor(ends + 1 - _ROUNDS_UP_FROM).astype(np.int64), prepend=0)
        self.entries, self.has_repeats = Starts(counts), True

    def numbered(self, numbers: Indices, turn: float = 0.5) -> Picks:
        return self.within(*self.entries.numbered(numbers), turn)

    def within(self, episodes: Indices, entries: Indices, turn: float) -> Picks:
        sizes = self._sizes[episodes]
        # `turn` places the first entry, among all places from which the episode has this many.
        spare = sizes - self.entries.counts[episodes]
        first = np.maximum(spare, 0) + turn * (1 - np.abs(spare))
        return episodes, self._steps.starts_at(self._rows, episodes, (first + entries) / sizes)


class Odds:
    """Of a selection's windows. It uses polars, so no dataset keeps it."""

    def __init__(self, selection: Selection, steps: StepWeights | None = None) -> None:
        self._selection, self.steps = selection, steps
        self.weights: Floats = selection.ordered["weight"].to_numpy(writable=True)

    @staticmethod
    def of(selection: Selection, weights: str | None, length: int, stride: int) -> "Odds":
        return Odds(selection, None if weights is None else StepWeights(selection, weights, length, stride))

    @property
    def columns(self) -> Sequence[Column]:
        """What drawing reads."""
        return [self.steps.column] if self.steps else []

    def by_step(self, starts: Starts) -> Floats:
        """Each episode's odds, where all starts begin with equal odds."""
        return self._selection.balanced(self.weights * (self.steps.totals if self.steps else starts.counts))

    def by_episode(self, starts: Starts) -> Floats:
        """And where all episodes do."""
        return self._selection.balanced(self.weights * (self.steps.totals / starts.counts if self.steps else 1))

    def of_each_start(self, starts: Starts) -> Floats:
        """By episode, without step weights."""
        return self.by_step(starts) / np.maximum(starts.counts, 1) if self._selection.is_balanced else self.weights

    def listing(self, rows: Rows, starts: Starts) -> Listing | StepListing:
        order = np.arange(len(self.weights))
        if self._selection.is_balanced:  # Group after group, so that rounding moves no entries between them.
            order = self._selection.ordered.select(POOL, GROUP).with_row_index().sort(POOL, GROUP, "index")["index"]
            order = order.to_numpy()
        if self.steps:
            return StepListing(rows, self.steps, self.by_step(starts), order)
        return Listing(starts, self.of_each_start(starts), order)
