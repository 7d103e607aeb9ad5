"""One run of steps as a block of episodes, once its roles are known."""

import math
from dataclasses import replace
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
from ..infer.roles import checked_row_count
from ..options import Options
from ..reading import Reading
from ..roles import Roles
from .alignment import align
from .boundaries import find_boundaries
from .clock import timed_boundaries
from .doubts import role_doubts
from .flags import with_checked_flags
from .side_fields import side_fields

_CACHED_BYTES = 1 << 17
_SHORT_BYTES = 4 << 20


def block_of(arrays: Arrays, roles: Roles, options: Options, reading: Reading) -> Block:
    times, clock, roles = _exported_clock(arrays, roles)
    count = checked_row_count(arrays, roles, options.limits)
    reading.warnings.update(role_doubts(arrays, roles, options.keys))
    roles = with_checked_flags(arrays, roles, options, reading)
    described = {}
    if clock:
        bounds = find_boundaries(arrays, roles, count, options, reading)
    else:
        bounds, found = timed_boundaries(arrays, roles, count, options, reading)
        if found:
            times, clock, described = found.values, found.kind, {"time": found.description}
    alignment = align(arrays, roles, bounds, options, reading)
    bounds = alignment.bounds
    labels, extras = side_fields(arrays, roles, alignment, reading)
    options.limits.check_features(len(extras))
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
        if times is not None and clock:
            others[TIME] = as_times(times[obs_rows], clock)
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
    reading.roles = reading.roles or {
        "obs": _shown(arrays, roles.obs),
        "action": _shown(arrays, roles.action),
        "reward": _shown(arrays, roles.reward),
        **described,
        "episodes": f"cut by {listing(bounds.cut_by)}" if bounds.cut_by else "as stored",
        "rows": alignment.described,
        "final obs": "kept" if alignment.has_final.any() else "none",
        "extras": listing(extras, 6),
    }
    about = {"length": bounds.lengths, "terminated": bounds.terminated, "truncated": bounds.truncated}
    return Block(
        layout,
        about | {"has_final": alignment.has_final},
        labels,
        rows_of(first) if is_short else read,
        read_final,
        clock,
    )


def _exported_clock(arrays: Arrays, roles: Roles) -> tuple[Indices | None, str | None, Roles]:
    """The microseconds by row and the clock that trajlake's own export wrote, and the roles without them."""
    times, clock = arrays.fields.get(TIME), arrays.fields.get(CLOCK_NAME)
    rows = arrays.fields[next(iter(roles.obs.values()))].shape[:1]
    if (
        times is None
        or clock is None
        or clock.ndim
        or clock.dtype.kind != "U"
        or (times.dtype, times.shape) != ("int64", rows)
    ):
        return None, None, roles
    others = [name for name in roles.others if name not in (TIME, CLOCK_NAME)]
    return whole(times), str(clock), replace(roles, others=others)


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


def _shown(arrays: Arrays, group: dict[str, str]) -> str:
    shapes = ((name, arrays.fields[name].shape[1:]) for name in group.values())
    return listing((f"{name} {list(shape)}" if math.prod(shape) > 1 else name for name, shape in shapes), 6)
