"""The column that says whose row it is, where environments, rooms or devices share a table."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices
from ...schema.errors import listing
from ..arrays import Array, take_rows
from ..cut.boundaries import Run
from ..cut.rows import matrix, next_obs_differs
from ..cut.runs import flagged_rows, owner_ranks
from ..cut.signs import is_whole, ranks_of, steps_of
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from .clock import clock_names
from .names import snake_case
from .tallies import SAMPLE_ROWS, Decisions, tally

_ID = r"(id|ids|idx|index|name|no|num|number|serial|uuid)"
_ALWAYS = (
    "env|environment|worker|actor|device|building|bldg|site|household|subject|patient|participant|trial|seed|rollout|"
    "trajectory|traj"
)
# Without an id after it, `meter` may be a reading and `run` a state.
_SOURCES = (
    "house|home|vehicle|robot|machine|meter|sensor|thermostat|equipment|asset|station|host|user|run|sim|session|game|"
    "demo|sequence|scenario|experiment|customer|client|plant|store"
)
# A place may instead be where the agent is, and players may take turns in one game.
_PLACES = "zone|room|floor|unit|agent|player|location|space|area|ahu|vav|node|tag|entity|group|channel|system"
_SURE = re.compile(rf"(infos?_)?({_ALWAYS}|({_ALWAYS}|{_SOURCES})_?{_ID})")
_NOUN = re.compile(rf"({_ALWAYS}|{_SOURCES}|{_PLACES})(_?{_ID})?|{_ID}")
_LIKELY = re.compile(rf"(\w+_)?({_NOUN.pattern})")
_NUMBERED = re.compile(rf"(\w+_)?{_ID}|({_ALWAYS}|{_SOURCES}|{_PLACES}){_ID}")
_TIME_PART = re.compile(r"(\w+_)?(year|month|week|day|weekday|hour|minute|second|time\w*|step|t)(_\w+)?")
_ALTERNATING = 0.4  # Two owners in random order change on half of the rows.
_SMOOTHER = 3
_MOST_TRIED = 6


def decide_owner(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if "owner" in options.keys:
        return {}
    seen = tally("owners", runs, _count_owners, reading)
    if not seen:
        return {}
    sure = {names for names, is_sure in seen if is_sure}
    if not sure:
        sure = {names for names, is_sure in reading.of_kind("owners") if is_sure and seen[names, False]}
    if len(sure) == 1:
        return {"keys": {"owner": list(sure.pop())}}
    choices = sorted({names for names, _ in seen})
    raise Question(
        f"{listing((repr(name) for names in choices for name in names), 6)} may say whose row it is.",
        [
            *(
                Answer(f"each {' and '.join(names)} has its own episodes", keys={"owner": list(names)})
                for names in choices
            ),
            Answer("the rows are one series", keys={"owner": []}),
        ],
    )


def _count_owners(run: Run) -> dict[tuple[tuple[str, ...], bool], int]:
    """By the columns, and whether it is sure that they are the owner."""
    is_parted = run.arrays.extent == "whole" or run.spare or run.roles.named(["ends", "lengths"])
    if is_parted or run.count < 4 or not (names := list(_candidates(run))):
        return {}
    clock = [name for name in run.roles.clock or clock_names(run.arrays, run.roles) if name in run.arrays.fields]
    ranks = {name: owner_ranks(run, [name]) for name in names if name not in clock}
    usable = [name for name, own in ranks.items() if 0 < own.max() < run.count / 2 and _splits_episodes(run, own)]
    usable = sorted(usable, key=lambda name: (-_sureness(name), run.arrays.fields[name].dtype.kind in "iuf"))
    usable = usable[:_MOST_TRIED]
    if not usable:
        return {}
    if owner := _parting_the_moments(run, clock, usable):
        return {(owner, True): 1}
    verdicts = {
        name: verdict for name in usable if (verdict := _verdict(run, name, ranks[name], bool(clock))) is not None
    }
    sure = tuple(name for name, is_sure in verdicts.items() if is_sure)
    return {(sure, True): 1} if sure else {((name,), False): 1 for name in verdicts}


def _candidates(run: Run) -> Iterator[str]:
    """Columns of text or whole numbers that have such a name, or whose few values take turns."""
    head = np.arange(min(run.count, SAMPLE_ROWS))
    for name in run.roles.others:
        array: Array | None = run.arrays.fields.get(name)
        if array is None or array.shape not in ((run.count,), (run.count, 1)) or array.dtype.kind not in "iufUSO":
            continue
        if name in run.roles.extra or _TIME_PART.fullmatch(snake_case(name)):
            continue
        start = take_rows(array, head[:16]).reshape(-1)
        if start.dtype.kind == "f" and not is_whole(np.nan_to_num(start)):
            continue
        if _sureness(name) or (np.mean(start[1:] != start[:-1]) > 0.5 and _takes_turns(take_rows(array, head))):
            yield name


def _takes_turns(values: NDArray[Any]) -> bool:
    """Text need only have few values. Numbers are mostly readings, so each must come once in the first rounds."""
    if values.dtype.kind in "USO":
        return 2 * len(set(values.reshape(-1).tolist())) <= len(values)
    count = len(np.unique(values))
    return 2 * count <= len(values) and all(len(np.unique(values[n : n + count])) == count for n in (0, count))


def _sureness(name: str) -> int:
    return 2 if _SURE.fullmatch(snake_case(name)) else 1 if _LIKELY.fullmatch(snake_case(name)) else 0


def _splits_episodes(run: Run, ranks: Indices) -> bool:
    """Whether episodes would mix its values, if it were passed over."""
    ids = [name for name in run.roles.named(["episode_id"]) if len(run.arrays.fields[name]) == run.count]
    changes = np.flatnonzero(np.diff(ranks))
    if ids and (episodes := owner_ranks(run, ids)).max() == _joined(episodes, ranks).max():
        return False
    ends = flagged_rows(run)[:-1] | flagged_rows(run, ["first"])[1:]
    if (step := steps_of(run.arrays, run.roles, run.count)) is not None:
        ends |= (step[1:] == step.min()) & (step[:-1] > step.min())
    if ends[changes].all():
        return False
    if run.roles.next_obs:
        sample = changes[:SAMPLE_ROWS]
        return bool(next_obs_differs(run.arrays, run.roles, sample, sample + 1).mean() > 0.5)
    return True


def _joined(first: Indices, second: Indices) -> Indices:
    return ranks_of(first * (second.max() + 1) + second)


def _parting_the_moments(run: Run, clock: list[str], names: list[str]) -> tuple[str, ...]:
    """Where most rows share their time or step with others: the fewest columns that tell them apart."""
    marks = [*(clock or run.roles.named(["step"])), *run.roles.named(["episode_id"])]
    marks = [name for name in marks if name in run.arrays.fields and len(run.arrays.fields[name]) == run.count]
    if not (clock or run.roles.named(["step"])) or not marks:
        return ()
    moments = owner_ranks(run, marks)
    is_shared, most = moments.max() + 1 <= 0.75 * run.count, np.bincount(moments).max()
    # A counter that starts over with each episode repeats too, but not from one row to the next.
    is_adjacent = np.mean(np.diff(moments) == 0) > 0.25
    named = [name for name in names if _sureness(name) and clock] if not is_adjacent else names
    choices = (*itertools.combinations(named, 1), *itertools.combinations(filter(_sureness, named), 2))
    for owner in choices if is_shared else ():
        ranks = owner_ranks(run, list(owner))
        # A reading differs between the rows of a moment too, but takes more values than there are owners.
        is_few = ranks.max() < (2 * most if _sureness(owner[0]) else most)
        if is_few and _joined(moments, ranks).max() + 1 >= 0.95 * run.count:
            return owner
    return ()


def _verdict(run: Run, name: str, ranks: Indices, has_clock: bool) -> bool | None:
    """True if the column is the owner, False if it may be, and None if it is not."""
    sureness, head = _sureness(name), ranks[:SAMPLE_ROWS]
    is_name = run.arrays.fields[name].dtype.kind in "USO" or _NUMBERED.fullmatch(snake_case(name)) is not None
    # Beside a clock whose times are not shared, the name alone is no reason to ask.
    is_suspect = is_name and not has_clock and _NOUN.fullmatch(snake_case(name)) is not None
    if np.mean(np.diff(head) != 0) <= _ALTERNATING:
        is_in_blocks = np.count_nonzero(np.diff(ranks)) == ranks.max()
        return bool(is_in_blocks or not has_clock) if sureness == 2 else False if is_suspect and is_in_blocks else None
    order = np.argsort(head, kind="stable")
    same = np.flatnonzero(np.diff(head[order]) == 0)
    if sureness == 2 or len(same) < 2:
        return sureness == 2 or None
    if run.roles.next_obs:
        return bool(next_obs_differs(run.arrays, run.roles, order[same], order[same + 1]).mean() < 0.5) or None
    in_turn = bool((head[head.max() + 1 :] == head[: -head.max() - 1]).all())
    if (is_name or in_turn) and _is_smoother(run, order[same], order[same + 1], len(head)):
        return bool(sureness)
    return False if is_suspect or (in_turn and _NOUN.fullmatch(snake_case(name))) else None


def _is_smoother(run: Run, rows: Indices, following: Indices, count: int) -> bool:
    """Whether most features move much less from these rows to the others than from each row to the next."""
    vectors = {key: name for key, name in run.roles.obs.items() if run.arrays.fields[name].ndim <= 2}
    obs = np.nan_to_num(matrix(run.arrays, vectors, np.arange(count)).astype(np.float64))
    raw, own = (np.median(np.abs(moves), axis=0) for moves in (np.diff(obs, axis=0), obs[following] - obs[rows]))
    return bool(raw.any() and np.mean(_SMOOTHER * own[raw > 0] < raw[raw > 0]) >= 0.5)
