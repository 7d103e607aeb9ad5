"""One run of steps as a block of episodes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Columns, Indices
from ...schema.arrow import as_times
from ...schema.block import Block, rows_of
from ...schema.columns import check_finite, extra_columns, feature_columns, reward_columns
from ...schema.errors import DataError, listing
from ...schema.layout import TIME, Layout
from ..arrays import CLOCK_NAME, Arrays, as_text, take_rows, whole
from ..clocks.steps import Clock
from ..reading import Reading
from ..roles import NAME_LISTS, Roles
from .alignment import Alignment, align
from .boundaries import Boundaries, Run
from .clock import timed_boundaries
from .side_fields import side_fields

_CACHED_BYTES = 1 << 17
_SHORT_BYTES = 4 << 20


def exported_clock(run: Run) -> Clock | None:
    """The microseconds by row and the clock that trajlake's own export wrote."""
    times, kind = run.arrays.fields.get(TIME), run.arrays.fields.get(CLOCK_NAME)
    if times is None or kind is None or kind.ndim or kind.dtype.kind != "U":
        return None
    return Clock(whole(times), str(kind)) if (times.dtype, times.shape) == ("int64", (run.count + run.spare,)) else None


def episodes_of(run: Run, reading: Reading) -> tuple[Boundaries, Clock | None]:
    """By the source's own signs and by its clock. Ask only once the rules on both are decided."""
    if "episodes" not in run.cache:
        clock = exported_clock(run)
        run.cache["episodes"] = (run.boundaries(), clock) if clock else timed_boundaries(run, run.plan.options, reading)
    return run.cache["episodes"]


def block_of(run: Run, reading: Reading) -> Block:
    """Still without ids. Rows are checked as they are read."""
    arrays, roles = run.arrays, run.roles
    reading.notes.update(arrays.notes)
    bounds, clock = episodes_of(run, reading)
    alignment = align(run, bounds, reading)
    bounds = alignment.bounds
    others = [name for name in roles.others if name not in (TIME, CLOCK_NAME) or not exported_clock(run)]
    labels, extras = side_fields(run, others, alignment, reading)
    run.plan.options.limits.check_features(len(extras))
    obs_keys, action_keys, reward_keys = (_feature_names(arrays, roles, role) for role in ("obs", "action", "reward"))

    def taken(group: dict[str, str], rows: Indices) -> Columns:
        return {key.replace("/", "_"): _by_column(take_rows(arrays.fields[name], rows)) for key, name in group.items()}

    def read(steps: Indices) -> Columns:
        rows = bounds.source_rows(steps)
        acted = feature_columns("action", taken(roles.action, rows), action_keys)
        acted |= reward_columns(taken(roles.reward, alignment.reward_rows(steps)), reward_keys)
        check_finite(acted, rows)
        others = extra_columns({key: take_rows(array, at(steps)) for key, (array, at) in extras.items()})
        obs_rows = alignment.obs_rows(steps)
        if clock:
            others[TIME] = as_times(clock.values[obs_rows], clock.kind)
        return feature_columns("obs", taken(roles.obs, obs_rows), obs_keys) | acted | others

    def read_final(episodes: Indices) -> Columns:
        final = taken(roles.next_obs or roles.obs, alignment.final_rows[episodes])
        dtypes = {key.replace("/", "_"): arrays.fields[name].dtype for key, name in roles.obs.items()}
        return feature_columns("obs", {key: final[key].astype(dtype) for key, dtype in dtypes.items()}, obs_keys)

    # The layout takes one step to see, but a short run costs little more to read whole, and then needs no second read.
    is_short = sum(math.prod(a.shape) * a.dtype.itemsize for a in arrays.fields.values()) < _SHORT_BYTES
    first = read(np.arange(bounds.ends[-1] if is_short else 1))
    layout = Layout.of(first)
    if not {"obs", "action"} <= {field.role for field in layout.fields}:
        raise DataError("the observations or the actions have no features. Each step needs at least one of both.")
    if not roles.reward:
        reading.notes.add("no rewards were found; if there are some, name them with --key reward=NAME")
    reading.roles = reading.roles or _described(run, alignment, clock, extras)
    about = {"length": bounds.lengths, "terminated": bounds.terminated, "truncated": bounds.truncated}
    about["has_final"] = alignment.has_final
    return Block(layout, about, labels, rows_of(first) if is_short else read, read_final, clock.kind if clock else None)


def _described(run: Run, alignment: Alignment, clock: Clock | None, extras: Iterable[str]) -> dict[str, str]:
    """The lines of the summary. A dry run names every array."""
    arrays, roles, cut_by = run.arrays, run.roles, alignment.bounds.cut_by
    most = len(arrays.fields) if run.plan.options.dry_run else 6

    def shown(group: dict[str, str]) -> str:
        shapes = ((name, arrays.fields[name].shape[1:]) for name in group.values())
        return listing((f"{name} {list(shape)}" if math.prod(shape) > 1 else name for name, shape in shapes), most)

    unshown = {role: name for role, name in roles.single.items() if name not in cut_by and role != "step"}
    lines = {
        **{role: shown(getattr(roles, role)) for role in ("obs", "action", "reward")},
        "names": ", ".join(roles.named(NAME_LISTS)),
        "time": clock.description if clock else "",
        "episodes": f"cut by {listing(cut_by)}" if cut_by else "as stored",
        "marks": ", ".join(name for role, name in unshown.items() if role not in NAME_LISTS),
        "rows": alignment.described,
        "next obs": shown(roles.next_obs) if roles.next_obs else "",
        "final obs": "kept" if alignment.has_final.any() else "none",
        "extras": listing(extras, most),
        "ignored": listing(roles.ignored, most) if roles.ignored else "",
    }
    return {heading: text for heading, text in lines.items() if text}


def _by_column(rows: NDArray[Any]) -> NDArray[Any]:
    """Taking one column after another from a large matrix would read all of it from memory each time."""
    if rows.ndim != 2 or rows.nbytes <= 2 * _CACHED_BYTES or not rows.flags.c_contiguous:
        return rows
    columns, size = np.empty_like(rows, order="F"), max(1, _CACHED_BYTES // rows[0].nbytes)
    for first in range(0, len(rows), size):
        columns[first : first + size] = rows[first : first + size]
    return columns


def _feature_names(arrays: Arrays, roles: Roles, role: str) -> list[str] | None:
    name = roles.single.get(f"{role}_keys")
    return None if name is None else [as_text(key) for key in whole(arrays.fields[name]).reshape(-1).tolist()]
