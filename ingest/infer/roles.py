"""Deciding whether arrays are trajectories, and what to ask if their names do not give their roles."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from ...schema.columns import is_number_dtype
from ...schema.errors import DataError, listing
from ..arrays import Array, Arrays, NotTrajectoriesError, take_rows
from ..cut.checks import check_types
from ..options import Options
from ..questions import Answer, Question, UnnamedError
from ..roles import MissingKeyError, Roles
from .names import assign_roles, is_descriptive, recognised, snake_case
from .tallies import SAMPLE_ROWS

_MOST_OFFERED = 6
_MOST_NAMED = 40
_NO_FEATURE = re.compile(r"(.*_)?(time(?!outs?$)\w*|date\w*|index|id|unnamed.*|column_\d+|epoch|return)(_.*)?|")
# In the order in which they are tried: `next_state` is no observation, and `obs_action` no action.
_SOUNDS = {
    "next_obs": re.compile(r"(s|o|x)(2|_|'|p|_?next|_?prime|_tp1)|n(ext_?)?(s|o|x)|(.*_)?next_(obs|state).*"),
    "reward": re.compile(r"r|(.*_)?(rewards?|rews?)"),
    "done": re.compile(r"d|(.*_)?(dones?|terminals?)"),
    "truncated": re.compile(r"(.*_)?(timeouts?|truncated|truncations?)"),
    "obs": re.compile(r"[sox]\d*|(.*_)?(obs\w*|states?)"),
    "action": re.compile(
        r"[au]\d*|(.*_)?(act|acts|actions?|sp)(_.*)?|.*(setpoint|valve|damper|command|cmd|control|ctrl|torque).*"
    ),
    "": re.compile(r"(.*_)?(reward|penalty)(_.*)?"),
}


def checked_roles(arrays: Arrays, options: Options) -> Roles:
    names = [*arrays.fields, *arrays.unreadable]
    try:
        roles = assign_roles(names, options.keys, is_table=arrays.is_table)
    except MissingKeyError as error:
        raise (error if _may_hold_steps(arrays, options) else NotTrajectoriesError(str(error))) from None
    if not arrays.is_table:
        roles = _without_descriptions(arrays, roles, options)
    if not (roles.obs and roles.action):
        text, is_due = (
            f"no {'actions' if roles.obs else 'observations'} found among {listing(names)}.",
            _may_hold_steps(arrays, options),
        )
        if answers := _namings(arrays, roles):
            raise (Question if is_due else UnnamedError)(text, answers)
        advice = "Name what was observed and what was chosen: --key obs=NAME --key action=NAME (keys=...)"
        raise (DataError if is_due else NotTrajectoriesError)(f"{text} {advice}")
    check_types(arrays, roles)
    return roles


def _namings(arrays: Arrays, roles: Roles) -> list[Answer]:
    """The readings that the names allow, if they are few."""
    sounds, rows = _sounds(arrays, roles)

    def sounding(*wanted: str | None) -> list[str]:
        return [name for name, role in sounds.items() if role in wanted]

    missing = {"reward": not roles.reward, **{role: role not in roles.single for role in ("done", "truncated")}}
    marks = {role: sounding(role)[0] for role in missing if missing[role] and len(sounding(role)) == 1}
    choices = [[]] if roles.action else [sounding("action")] if sounding("action") else [[n] for n in sounding(None)]
    observed = [] if roles.obs else sounding("obs", None) if arrays.is_table else sounding("obs") or sounding(None)
    answers = []
    for action in (names for names in choices if all(_can_be_action(arrays.fields[name], rows) for name in names)):
        obs = [name for name in observed if name not in action]
        following = sounding("next_obs") if len(obs) == len(sounding("next_obs")) == 1 else []
        chosen = {role: names for role, names in {"obs": obs, "action": action, "next_obs": following}.items() if names}
        if (roles.obs or obs) and len(obs) + len(action) <= _MOST_NAMED:
            names = listing(map(repr, action or obs), 4)
            answers.append(Answer(f"the {'action' if action else 'observation'} is {names}", keys=chosen | marks))
    return answers if len(answers) <= _MOST_OFFERED else []


def _sounds(arrays: Arrays, roles: Roles) -> tuple[dict[str, str | None], int]:
    """The role that each free array of numbers sounds like, if any; and the number of steps."""
    numeric = {n: len(a) for n, a in arrays.fields.items() if a.ndim and is_number_dtype(a.dtype)}
    # The usual length: a file's other arrays describe it.
    lengths = Counter(numeric.values())
    rows = max(lengths, key=lambda n: (lengths[n] + lengths[n + 1], n), default=0)
    free = (name for name in roles.others if rows and numeric.get(name) in (rows, rows + 1))
    words = {name: name if len(name) == 2 else snake_case(name) for name in free}
    return {
        name: next((role for role, sound in _SOUNDS.items() if sound.fullmatch(word)), None)
        for name, word in words.items()
        if not _NO_FEATURE.fullmatch(word)
    }, rows


def _can_be_action(array: Array, rows: int) -> bool:
    """The first and last rows may be fillers."""
    inner = np.arange(1, min(rows - 1, SAMPLE_ROWS))
    return len(array) == rows and (not len(inner) or bool(np.isfinite(take_rows(array, inner)).all()))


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
    names = [*arrays.fields, *arrays.unreadable]
    kept = assign_roles([name for name in names if name not in stray], options.keys)
    return replace(kept, others=[name for name in names if name in stray or name in kept.others])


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
