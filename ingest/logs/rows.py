"""A log on its grid: the value of every feature in every row, and the runs of rows that are episodes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...schema.arrays import Columns, Indices, Mask
from ...schema.arrow import as_times
from ...schema.block import Block, repeated, rows_of
from ...schema.columns import reward_columns
from ...schema.errors import DataError, counted, listing
from ...schema.ids import episode_id
from ...schema.layout import TIME, Layout
from ..detect.clock_units import DAY, SECOND, Times, duration_text, parse_duration, time_text
from ..options import Options
from .features import Feature
from .grid import Uptime, default_max_gap, find_uptime, grid_edges
from .readings import Readings, Values
from .rules import row_values

_STRAY_YEARS = 20


@dataclass(frozen=True)
class Rows:
    """The rows lie at `edges[1:-1]`, and `values` is [features, rows]."""

    features: list[Feature]
    clock: str
    max_gap: int
    uptime: Uptime
    edges: Times
    values: Values
    is_step: Mask
    starts: Indices
    ends: Indices
    has_final: Mask

    @property
    def times(self) -> Times:
        return self.edges[1:-1]

    def of_role(self, role: str) -> list[tuple[Feature, Values]]:
        return [pair for pair in zip(self.features, self.values, strict=True) if pair[0].role == role]


def put_on_grid(points: Mapping[str, Readings], features: list[Feature], clock: str, options: Options) -> Rows:
    """`points` are those that the features name."""
    every = parse_duration("every", options.every)
    given = options.max_gap and parse_duration("max_gap", options.max_gap).microseconds
    max_gap = given or default_max_gap(points.values(), every)
    _check_strays(points, clock)
    uptime = find_uptime(points.values(), max_gap)
    first, last = max(first_value(points[f.point], f) for f in features if f.role == "action"), int(uptime.ends[-1])
    _check_size(first, last, every.microseconds, uptime, clock, len(features), options)
    edges = grid_edges(first, last, every, clock)
    if len(edges) < 3:
        raise DataError(
            f"no multiple of {options.every} lies between {time_text(first, clock)}, when every action is known, and "
            f"the last reading at {time_text(last, clock)}. Choose a shorter --every (every=...)."
        )
    values = np.empty((len(features), len(edges) - 2))
    stretch = uptime.stretch_at(edges[1:-1])
    is_step = stretch >= 0
    for feature, row in zip(features, values, strict=True):
        row[:] = row_values(
            points[feature.point], edges, uptime, role=feature.role, rule=feature.rule, hold=feature.hold
        )
        missing = ~np.isfinite(row)
        row[missing] = np.nan  # One bit pattern, since ids are hashes of the values.
        if feature.role != "obs":
            is_step &= ~missing
    goes_on = np.append(stretch[1:] == stretch[:-1], False)
    joined = is_step & goes_on & np.append(is_step[1:], False)
    starts, ends = np.flatnonzero(is_step & ~np.append(False, joined[:-1])), np.flatnonzero(is_step & ~joined) + 1
    rows = Rows(features, clock, max_gap, uptime, edges, values, is_step, starts, ends, goes_on[ends - 1])
    if not len(starts):
        needed = rows.of_role("action") + rows.of_role("reward")
        never = listing([feature.point for feature, row in needed if np.isnan(row).all()] or ["some action or reward"])
        raise DataError(
            f"it has no step: in each of its {counted(len(is_step), 'row')}, {never} is missing, or there is an outage "
            f"of more than {duration_text(max_gap)}. Check the points with --dry-run, and --every, --hold and "
            "--max-gap."
        )
    return rows


def first_value(readings: Readings, feature: Feature) -> int:
    known = ~np.isnan(readings.values)
    if not known.any():
        raise DataError(f"the action {feature.point!r} has no value in any reading. Leave it out of --key action.")
    return int(readings.times[np.argmax(known)])


def _check_strays(points: Mapping[str, Readings], clock: str) -> None:
    """A device that has lost its clock starts again from 1970, or from 2000."""
    eras = find_uptime(points.values(), _STRAY_YEARS * 365 * DAY)
    if len(eras.starts) == 1:
        return
    spans = list(zip(eras.starts.tolist(), eras.ends.tolist(), strict=True))
    counts = [{name: len(readings.between(*span)) for name, readings in points.items()} for span in spans]
    span, strays = min(zip(spans, counts, strict=True), key=lambda era: sum(era[1].values()))
    raise DataError(
        f"{listing((repr(name) for name, count in strays.items() if count), 4)} has "
        f"{counted(sum(strays.values()), 'stray reading')} at {time_text(span[0], clock)}, more than the limit of "
        f"{_STRAY_YEARS} years from the rest, and the rows would span all that time. Correct or delete the time."
    )


def _check_size(first: int, last: int, every: int, uptime: Uptime, clock: str, width: int, options: Options) -> None:
    count, limit = (last - first) // every + 1, options.limits.rows
    if count > limit:
        silences = np.where(uptime.ends[:-1] >= first, uptime.starts[1:] - uptime.ends[:-1], 0)
        silence = ""
        if len(silences) and 2 * silences.max() > last - first:
            before, after = uptime.ends[silences.argmax()], uptime.starts[silences.argmax() + 1]
            silence = (
                f" Nothing was read from {time_text(before, clock)} to {time_text(after, clock)}, so check those times."
            )
        raise DataError(
            f"a row every {options.every} from {time_text(first, clock)} to {time_text(last, clock)} makes {count:,} "
            f"rows, over the limit of {limit:,}.{silence} Choose a longer --every (every=...), or raise --max-rows "
            "(limits=Limits(rows=...))."
        )
    options.limits.check_features(width)
    options.limits.check_bytes(count * width * 8)


def episodes_of(rows: Rows, labels: Mapping[str, str], source: str) -> Block:
    """Every episode counts as truncated, since a building goes on when its log stops."""
    steps, count = np.flatnonzero(rows.is_step), len(rows.starts)

    def columns(role: str, chosen: Indices) -> Columns:
        return {feature.column: values[chosen] for feature, values in rows.of_role(role)}

    def read(chosen: Indices) -> Columns:
        rewards = {feature.key: values[steps[chosen]] for feature, values in rows.of_role("reward")}
        features = columns("obs", steps[chosen]) | columns("action", steps[chosen]) | reward_columns(rewards or None)
        return features | {TIME: as_times(rows.times[steps[chosen]], rows.clock)}

    layout = Layout.of(read(np.zeros(1, np.int64)))
    about = {
        "episode_id": np.array(_ids(rows, layout, labels), object),
        "source": repeated(source, count),
        "place": repeated("", count),
        "length": rows.ends - rows.starts,
        "terminated": np.zeros(count, bool),
        "truncated": np.ones(count, bool),
        "has_final": rows.has_final,
    }
    finals = rows_of(columns("obs", np.where(rows.has_final, rows.ends, 0)))
    return Block(
        layout, about, {name: repeated(value, count) for name, value in labels.items()}, read, finals, rows.clock
    )


def id_start(name: str) -> str:
    """What the id of an episode has in common with that of the same episode once it has grown."""
    return name[:15]


def _ids(rows: Rows, layout: Layout, labels: Mapping[str, str]) -> list[str]:
    """An id stands for all that its episode holds. It begins with the log and the time, so that ids sort by those."""
    log = hashlib.sha256(json.dumps([layout.id, rows.clock, labels], sort_keys=True).encode())
    observed = len(rows.of_role("obs"))
    ids = []
    for start, end, has_final in zip(rows.starts.tolist(), rows.ends.tolist(), rows.has_final.tolist(), strict=True):
        digest = log.copy()
        for array in (rows.times[start:end], rows.values[:, start:end], rows.values[:observed, end : end + has_final]):
            digest.update(array.tobytes())
        seconds = int(rows.times[start]) // SECOND + 2**38
        ids.append(episode_id(f"e{log.hexdigest()[:4]}{seconds:010x}{digest.hexdigest()[:14]}", 0))
    return ids
