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
from ..clocks.cells import spread
from ..cut.boundaries import Run
from ..cut.rows import matrix, next_obs_differs
from ..cut.runs import flagged_rows, owner_ranks
from ..cut.signs import is_whole, ranks_of, steps_of
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from .clock import clock_names
from .names import snake_case
from .tallies import SAMPLE_ENDS, SAMPLE_ROWS, Decisions, count_leaps, distances, tally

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
_MANY_ROUNDS = 10
_FEWEST_RETURNS = 8
_RESUMING = 0.3  # The other features may be shared, as the weather is.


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
    verdicts = {name: _verdict(run, name, ranks[name], bool(clock)) for name in usable}
    verdicts = {n: is_sure for n, is_sure in verdicts.items() if is_sure is not None or _resumes(run, ranks[n])}
    sure = tuple(name for name, is_sure in verdicts.items() if is_sure)
    return {(sure, True): 1} if sure else {((name,), False): 1 for name in verdicts}


def _candidates(run: Run) -> Iterator[str]:
    """Columns of text or whole numbers that have such a name, or whose few values take turns or lie in blocks.

    In any other order, only the observations can show it.
    """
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
        changes = np.mean(start[1:] != start[:-1])
        if (
            _sureness(name)
            or (changes > 0.5 and _takes_turns(take_rows(array, head)))
            or (changes < 0.25 and _lies_in_blocks(array))
            or _resumes(run, take_rows(array, head).reshape(-1))
        ):
            yield name


def _lies_in_blocks(array: Array) -> bool:
    """Several values, none of which comes back."""
    values = take_rows(array, spread(len(array), SAMPLE_ROWS)).reshape(-1)
    return 0 < int(np.count_nonzero(values[1:] != values[:-1])) == len(set(values.tolist())) - 1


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
    choices = (
        *itertools.combinations(named, 1),
        *(pair for pair in itertools.combinations(named, 2) if _sureness(pair[0])),
    )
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
        changes = np.flatnonzero(np.diff(ranks))
        is_in_blocks = len(changes) == ranks.max()
        if sureness == 2:
            return bool(is_in_blocks or not has_clock)
        return False if is_in_blocks and not has_clock and (is_suspect or _may_part(run, name, changes)) else None
    order = np.argsort(head, kind="stable")
    same = np.flatnonzero(np.diff(head[order]) == 0)
    if sureness == 2 or len(same) < 2:
        return sureness == 2 or None
    if run.roles.next_obs:
        return bool(next_obs_differs(run.arrays, run.roles, order[same], order[same + 1]).mean() < 0.5) or None
    in_turn = _is_in_rounds(head)
    if (is_name or in_turn) and _is_smoother(run, order[same], order[same + 1], len(head)):
        return bool(sureness)
    if is_suspect or (in_turn and _NOUN.fullmatch(snake_case(name))):
        return False
    return False if in_turn and not has_clock and not _runs_on(run) else None


def _is_in_rounds(ranks: Indices) -> bool:
    """Whether each value comes once in every round, of which there are enough to rule out chance."""
    count = int(ranks.max()) + 1
    rounds = ranks[: len(ranks) // count * count].reshape(-1, count)
    is_fixed = (ranks[count:] == ranks[:-count]).all()
    return bool(is_fixed or (len(rounds) >= _MANY_ROUNDS and (np.sort(rounds) == np.arange(count)).all()))


def _may_part(run: Run, name: str, changes: Indices) -> bool:
    """For a column in blocks: the observation leaps at each change, or shows nothing and the name is an id's."""
    # A number that switches once, such as occupancy, may well make a reading leap.
    fewest = 1 if run.arrays.fields[name].dtype.kind in "USO" else 2
    if len(changes := changes[changes > 0]) >= fewest:
        seen = count_leaps(run, None, changes, changes - 1)
        if seen.get("great leaps") and seen["leaps"] == seen["compared"] and _moves(run):
            return True
    word = snake_case(name)
    return bool(_NUMBERED.fullmatch(word) or (_NOUN.fullmatch(word) and len(changes) > 1)) and not _runs_on(run)


def _moves(run: Run) -> bool:
    """Where the observation mostly stands still, any change of it looks like a leap."""
    rows = np.arange(min(run.count, SAMPLE_ENDS) - 1)
    return bool(np.median(distances(run, rows, rows + 1)) > 0)


def _runs_on(run: Run) -> bool:
    """Whether the observation moves much less from row to row than over many rows, as one series does."""
    rows = spread(run.count - 1, SAMPLE_ENDS)
    near, far = (np.median(distances(run, rows, other)) for other in (rows + 1, np.roll(rows, len(rows) // 2)))
    return bool(2 * near <= far)


def _is_smoother(run: Run, rows: Indices, following: Indices, count: int) -> bool:
    """Whether most features move much less from these rows to the others than from each row to the next."""
    raw, own = _usual_moves(run, np.arange(count - 1), np.arange(1, count)), _usual_moves(run, rows, following)
    return bool(raw.any() and np.mean(_SMOOTHER * own[raw > 0] < raw[raw > 0]) >= 0.5)


def _resumes(run: Run, values: NDArray[Any]) -> bool:
    """Whether, where a value comes back, the observation goes on from that value's last row, not from the row before.

    A mode that only sets a level does not: the last row is then no nearer than any other of that value.
    """
    ranks = ranks_of(values[:SAMPLE_ROWS])
    order = np.argsort(ranks, kind="stable")
    places = np.flatnonzero((np.diff(ranks[order]) == 0) & (np.diff(order) > 1))
    if len(places) < _FEWEST_RETURNS or 2 * ranks.max() >= len(ranks):
        return False
    places = places[spread(len(places), 4 * SAMPLE_ENDS)]
    rows, sizes = order[places + 1], np.bincount(ranks)
    first, size = (np.cumsum(sizes) - sizes)[ranks[rows]], sizes[ranks[rows]]
    distant = order[first + (places + 1 - first + size // 2) % size]
    own, raw, level = (_usual_moves(run, other, rows) for other in (order[places], rows - 1, distant))
    return bool(raw.any() and np.mean(((_SMOOTHER * own < raw) & (2 * own < level))[raw > 0]) >= _RESUMING)


def _usual_moves(run: Run, rows: Indices, following: Indices) -> NDArray[np.float64]:
    """[features]: the median change from these rows to the others."""
    vectors = {key: name for key, name in run.roles.obs.items() if run.arrays.fields[name].ndim <= 2}
    before, after = (np.nan_to_num(matrix(run.arrays, vectors, at).astype(np.float64)) for at in (rows, following))
    return np.median(np.abs(after - before), axis=0)
