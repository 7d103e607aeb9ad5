"""Deciding whether arrays are trajectories, and whether those that have a role can play it."""

import re
from dataclasses import replace

from ...schema.columns import is_number_dtype
from ...schema.errors import DataError, listing
from ...schema.layout import check_distinct
from ..arrays import Array, Arrays, NotTrajectoriesError, key_flag
from ..options import Limits, Options
from ..roles import MissingKeyError, Roles, plain
from .names import assign_roles, is_descriptive, recognised

_HINTED = 8
_NO_FEATURE = re.compile(r"(.*_)?(time\w*|date\w*|index|id|unnamed.*|column_\d+|epoch|reward|penalty|return)(_.*)?|")
_LIKE_ACTION = re.compile(r"^[au]\d*$|setpoint|valve|damper|command|cmd|control|ctrl|torque|(^|_)sp(_|$)")


def checked_roles(arrays: Arrays, options: Options) -> Roles:
    names = [*arrays.fields, *arrays.unreadable]
    try:
        roles = assign_roles(names, options.keys, is_table=arrays.is_table)
    except MissingKeyError as error:
        raise (error if _may_hold_steps(arrays, options) else NotTrajectoriesError(str(error))) from None
    if not arrays.is_table:
        roles = _without_descriptions(arrays, roles, options)
    for role, plural in (("obs", "observations"), ("action", "actions")):
        if not getattr(roles, role):
            kind = DataError if _may_hold_steps(arrays, options) else NotTrajectoriesError
            raise kind(f"no {plural} found among {listing(names)}. {_naming_hint(arrays, roles)}")
    for name in roles.used():
        if name in arrays.unreadable and name != roles.single.get("step"):
            raise DataError(f"{name!r} {arrays.unreadable[name]}")
    for name in (*roles.obs.values(), *roles.next_obs.values(), *roles.action.values(), *roles.reward.values()):
        array = arrays.fields[name]
        if not is_number_dtype(array.dtype):
            raise DataError(
                f"{name!r} holds {array.dtype} values, not real numbers. Leave it out: {key_flag('ignore', name)}"
            )
        if array.ndim == 0:
            raise DataError(f"{name!r} is a single value. It needs one row per step.")
    return roles


def _naming_hint(arrays: Arrays, roles: Roles) -> str:
    """Flags that would read the file. Which column is which is only a guess, for the user to correct."""
    numeric = {n: a for n, a in arrays.fields.items() if a.ndim and is_number_dtype(a.dtype) and n in roles.others}
    # The usual length: a file's other arrays describe it.
    lengths = [len(array) for array in numeric.values()]
    rows = max(lengths, key=lambda n: (lengths.count(n) + lengths.count(n + 1), n), default=0)
    free = [n for n, a in numeric.items() if len(a) in (rows, rows + 1) and not _NO_FEATURE.fullmatch(plain(n))]
    chosen: dict[str, list[str]] = {}
    if not roles.reward and "r" in free:
        chosen["reward"] = [free.pop(free.index("r"))]
    if not roles.action:
        steps = [name for name in free if len(numeric[name]) == rows]
        likely = [name for name in steps if _LIKE_ACTION.search(plain(name))]
        chosen["action"] = likely[: max(1, len(free) - (not roles.obs))] or steps[-1:]
    if not roles.obs:
        rest = [name for name in free if name not in chosen.get("action", ())]
        chosen["obs"] = rest if arrays.is_table else rest[:1]
    if not all(chosen.values()):
        return "A step needs numbers that were observed and numbers that were chosen. Name them with --key (keys=...)."
    flags = (key_flag(role, *chosen[role][:_HINTED]) for role in ("obs", "action", "reward") if role in chosen)
    return f"Name them: {' '.join(flags)} (keys=...; this choice is only a guess)"


def _without_descriptions(arrays: Arrays, roles: Roles, options: Options) -> Roles:
    """`obs_mean` or `obs_dim` beside the steps is no observation, nor is a vector reward's part named again."""
    steps = {array.shape[0] for name, array in arrays.fields.items() if array.ndim and name == roles.action.get("")}
    steps |= {count + 1 for count in steps}

    def is_stray(key: str, array: Array | None) -> bool:
        if is_descriptive(key.partition("/")[0]):
            return array is None or not array.ndim or len(array) not in steps
        return array is not None and not array.ndim

    groups = (roles.obs, roles.action, roles.reward)
    stray = {name for group in groups for key, name in group.items() if key and is_stray(key, arrays.fields.get(name))}
    reward, action = (arrays.fields.get(group.get("", "")) for group in (roles.reward, roles.action))
    parts = [name for key, name in roles.reward.items() if key and name in arrays.fields]
    if reward is not None and action is not None and reward.ndim and reward.shape[-1] > 1:
        stray.update(name for name in parts if arrays.fields[name].ndim < reward.ndim)
    if not stray:
        return roles
    kept = assign_roles([name for name in [*arrays.fields, *arrays.unreadable] if name not in stray], options.keys)
    return replace(kept, others=[*kept.others, *sorted(stray)])


def _may_hold_steps(arrays: Arrays, options: Options) -> bool:
    """Whether to ask for keys, rather than pass the file over."""
    stepwise = {name: array for name, array in arrays.fields.items() if array.ndim and is_number_dtype(array.dtype)}
    names = [name for name in stepwise if not is_descriptive(name.rpartition("_")[2])]
    if not arrays.is_table:
        names += arrays.unreadable
    roles = assign_roles(names, {})
    if roles.obs or roles.action or (options.keys and recognised(names, options.keys) > recognised(names, {})):
        return True
    lengths = [len(array) for array in stepwise.values()]
    return not arrays.is_table and any(
        array.ndim > 1 and len(array) > 1 and lengths.count(len(array)) + lengths.count(len(array) - 1) > 1
        for array in stepwise.values()
    )


def checked_row_count(arrays: Arrays, roles: Roles, limits: Limits) -> int:
    """The number of actions, once the other roles' arrays are known to fit them."""
    groups = (roles.obs, roles.action, roles.reward)
    shapes = (arrays.fields[name].shape for group in groups for name in group.values())
    limits.check_features(sum(shape[1] if len(shape) == 2 else 1 for shape in shapes))
    count = len(arrays.fields[next(iter(roles.action.values()))])
    for name in (*roles.action.values(), *roles.reward.values(), *roles.next_obs.values()):
        expect_rows(arrays, roles, name, count)
    if count == 0:
        raise DataError("the episode is empty: it has no steps. Delete it.")
    if roles.next_obs.keys() - roles.obs.keys():
        raise DataError("--key next_obs must name one array for each array of observations; name obs as well.")
    for key, name in roles.next_obs.items():
        expect_rows(arrays, roles, roles.obs[key], count)
        if arrays.fields[name].shape != arrays.fields[roles.obs[key]].shape:
            raise DataError(
                f"{name!r} and {roles.obs[key]!r} differ in shape. Leave it out: {key_flag('ignore', name)}"
            )
    for group in groups:
        check_distinct([key.replace("/", "_") for key in group])
    return count


def expect_rows(arrays: Arrays, roles: Roles, name: str, *allowed: int) -> None:
    if len(arrays.fields[name]) not in allowed:
        action = next(iter(roles.action.values()))
        raise DataError(
            f"{name!r} has {len(arrays.fields[name]):,} rows but {action!r} has {len(arrays.fields[action]):,}. "
            "Each step needs one of both."
        )
