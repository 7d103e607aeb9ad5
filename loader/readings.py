"""What a selection's values ask of a batch: a mask for their gaps, or more digits than float32 has."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..query.selection import Selection
from ..schema.arrays import Floats
from ..schema.errors import DataError, listing
from ..schema.layout import Field
from ..schema.union import unite
from .columns import Column
from .limits import is_wide

_NOISE = 1e-3  # A smaller change may be a solver's rounding.
_LARGE = 1024  # Below this, float32 keeps any greater change to within a tenth.
_FEWEST_CHANGES = 8


class _Feature(NamedTuple):
    """A plain column's statistics, over the layouts in `members`."""

    name: str
    members: dict[str, Field]
    readings: int
    std: float
    low: float
    high: float

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_blurred(self) -> bool:
        return self.low < self.high and _is_blurred(self.largest, self.std)


def _features(selection: Selection, wanted: set[tuple[str, str]]) -> Iterator[_Feature]:
    """Those of these (layout, field name) pairs."""
    if not wanted:
        return
    rows = {row[0]: row[1:] for row in selection.moments.select("feature", "count", "std", "min", "max").rows()}
    for name, (_, members) in unite(selection.layouts.values(), lambda layout: layout.features).items():
        if any((layout, field.name) in wanted for layout, field in members.items()):
            yield _Feature(name, members, *(value or 0 for value in rows[name]))


def _plain_fields(selection: Selection, column: Column) -> Iterator[tuple[str, Field]]:
    for layout, group in zip(selection.layouts, column.groups, strict=True):
        yield from ((layout, field) for field in (group.fields if group else ()) if not field.shape)


def has_gaps(selection: Selection, column: Column, *, final: bool) -> bool:
    """Whether a reading of these plain columns is missing at any step or, with `final`, in a final observation."""
    floats = {(layout, f.name) for layout, f in _plain_fields(selection, column) if np.dtype(f.dtype).kind == "f"}
    steps = dict.fromkeys(selection.layouts, 0)
    for part in selection.parts:
        steps[part.layout.id] += int(part.lengths.sum())
    if any(item.readings < sum(steps[layout] for layout in item.members) for item in _features(selection, floats)):
        return True
    for part in selection.parts if final and floats else ():
        is_stored, finals = part.finals([name for layout, name in floats if layout == part.layout.id])
        if not all(np.isfinite(values[is_stored]).all() for values in finals.values()):
            return True
    return False


def check_float32(selection: Selection, columns: Iterable[Column]) -> None:
    """Refuse large values that change by little, such as a meter's readings, where float32 would lose the changes."""
    narrowed = {
        (layout, field.name)
        for column in columns
        if column.dtype == np.float32
        for layout, field in _plain_fields(selection, column)
        if is_wide(field) and field.role != "reward"
    }
    suspects = [item for item in _features(selection, narrowed) if item.largest >= _LARGE or item.is_blurred]
    ruined = {item.name: item for item, values in _worst_episodes(selection, suspects) if _is_ruined(item, values)}
    if ruined:
        found = (f"{n} (near {i.largest:.3g}, in steps of {_spacing(i.largest):.2g})" for n, i in ruined.items())
        name = next(field.name for item in ruined.values() for field in item.members.values())
        change = f"pl.col({name!r}).diff()"
        keyword = f"{name}={change}" if name.isidentifier() else f"**{{{name!r}: {change}}}"
        raise DataError(
            f"float32 cannot tell the values of {listing(found, 4)} apart. Use the changes, "
            f"lake.with_columns({keyword}); or Samples with Take({name!r}, scale='standard') or "
            f"Take({name!r}, dtype='float64'). To round them all the same, cast the column to pl.Float32."
        )


def _worst_episodes(selection: Selection, features: list[_Feature]) -> Iterator[tuple[_Feature, Floats]]:
    """Each feature's values where they are largest, and where they change least for their size."""
    if not features:
        return
    parts = selection.parts
    worst: dict[tuple[int, int], tuple[float, int, int]] = {}  # By feature and measure: the score, part and episode.
    for number, part in enumerate(parts):
        moments, places = part.moments(), {field.name: place for place, field in enumerate(part.layout.features)}
        with np.errstate(all="ignore"):
            size, span = np.maximum(-moments.low, moments.high), moments.high - moments.low
            measures = np.where(span > 0, [size, size * moments.size / span], 0)
        for index, item in enumerate(features):
            if field := item.members.get(part.layout.id):
                for measure, scores in enumerate(measures[:, places[field.name]]):
                    found = float(scores.max()), number, int(scores.argmax())
                    worst[index, measure] = max(found, worst.get((index, measure), found))
    wanted: dict[int, set[tuple[int, int]]] = {}
    for (index, _), (_, number, episode) in worst.items():
        wanted.setdefault(number, set()).add((index, episode))
    for number, pairs in wanted.items():
        episodes = np.unique([episode for _, episode in pairs])
        part = parts[number].take(episodes, episodes)
        names = {index: features[index].members[part.layout.id].name for index, _ in pairs}
        columns, starts = part.read(list(names.values())), part.starts
        for index, episode in sorted(pairs):
            place = episodes.searchsorted(episode)
            yield features[index], columns[names[index]][starts[place] :][: part.lengths[place]].astype(np.float64)


def _is_ruined(feature: _Feature, values: Floats) -> bool:
    """`values` are one episode's."""
    values = values[np.isfinite(values)]
    if feature.largest > float(np.finfo(np.float32).max):
        return False  # The cache refuses these.
    if feature.is_blurred and feature.largest >= _LARGE and feature.high - feature.low > _NOISE:
        return bool(_rounding(np.append(values, [feature.low, feature.high])).any())
    changes, errors = np.diff(values), np.diff(_rounding(values))
    is_real = np.abs(changes) > (0 if feature.is_blurred else _NOISE)
    lost = changes[is_real & (np.abs(errors) > np.abs(changes) / 10)]
    if len(lost) < max(_FEWEST_CHANGES, is_real.sum() / 2):
        return False
    # Jitter about a level is noise, unless it is all that a large column does. A count's changes add up.
    largest = np.abs(values).max()
    return abs(lost.sum()) > 0.9 * np.abs(lost).sum() or (largest >= _LARGE and _is_blurred(largest, values.std()))


def _rounding(values: Floats) -> Floats:
    return values.astype(np.float32) - values


def _spacing(size: float) -> float:
    """Between neighbouring float32 values of this size."""
    return float(np.spacing(size)) * 2**29


def _is_blurred(size: float, std: float) -> bool:
    return _spacing(size) > std / 100
