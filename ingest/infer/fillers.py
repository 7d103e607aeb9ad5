"""Whether a row holds the action and reward that followed its observation, or those that led to it.

A writer of the second kind has no action for an episode's first row, and fills that in: TD-MPC and Sinergym with NaN or
None, Dreamer and ExORL with zeros. DreamerV3 does so for the reward alone, and zeroes the last row's action.
"""

import re
from collections import Counter
from typing import Any

import numpy as np

from ...schema.arrays import Indices
from ...schema.errors import DataError, listing
from ..arrays import take_rows
from ..cut.blocks import episodes_of
from ..cut.boundaries import Boundaries, Run
from ..cut.rows import are_zero, lack_action, matrix
from ..cut.runs import has_spare_reward
from ..cut.signs import is_whole
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading, Tally
from ..roles import plain
from .tallies import RARE, SAMPLE_ENDS, SAMPLE_ROWS, UNLIKELY, Decisions, distances, is_by_chance, tally

_EARLIER = re.compile(r"prev(ious)?_.*|last_(act|rew).*|.*_(prev|previous|tm1)|prev(act|rew).*")
_LIKELY = 0.2
_NEXT = Answer("each step's action and reward lie in the next row", action_row="next")
_SAME = Answer("they lie in its own row", action_row="same")


def decide_filler_reward(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if options.action_row is not None or options.rules.filler_reward is not None:
        return {}

    def count(run: Run) -> dict[bool, int]:
        first = np.zeros(1, np.int64)
        return (
            {bool(np.nan_to_num(matrix(run.arrays, run.roles.reward, first)).any()): 1} if has_spare_reward(run) else {}
        )

    seen = tally("spare rewards", runs, count, reading)
    return {"filler_reward": not seen[True]} if seen else {}


def decide_shift(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    """Rows can be shifted only where there are neither spare nor next observations."""
    if options.action_row is None and runs[0].roles.next_obs and _by_names(runs[0]):
        action, ahead = next(iter(runs[0].roles.action.values())), list(runs[0].roles.next_obs.values())
        shifted = Answer(_NEXT.meaning, action_row="next", keys={"ignore": ahead})
        raise Question(
            f"{action!r} or the reward is named as the row before's, yet {ahead[0]!r} is here.", [shifted, _SAME]
        )
    runs = [run for run in runs if not (run.spare or run.roles.next_obs or run.arrays.extent == "whole")]
    is_given = options.action_row == "next" or options.rules.reward_row is not None or options.format == "ogbench"
    if is_given or not runs:
        return {}
    seen = tally("fillers", runs, lambda run: _count(run, episodes_of(run, reading)[0]), reading)
    if not seen["episodes"]:
        return {}
    if options.action_row is None and (shift := _by_names(runs[0]) or _by_gaps(seen) or _by_sign(seen, reading)):
        return shift
    if options.rules.final_row is None and seen["lasts without action"] and (runs[0].roles.reward or seen["lasts"] > 1):
        return {"final_row": True}
    if options.action_row is None and _only_rewards_are_late(seen, reading):
        return {"action_row": "same", "reward_row": "next"}
    return {"action_row": options.action_row or ("next" if _has_fillers(seen, reading) else "same")}


def _by_names(run: Run) -> Decisions:
    actions, rewards = (
        [_EARLIER.fullmatch(plain(name)) is not None for name in group.values()]
        for group in (run.roles.action, run.roles.reward)
    )
    if all(actions):
        return {"action_row": "next"}
    if doubtful := [
        n for n in run.roles.action.values() if _EARLIER.fullmatch(plain(n)) or plain(n).startswith("last_")
    ]:
        raise Question(f"{doubtful[0]!r} sounds like the action that led to its row.", [_NEXT, _SAME])
    return {"action_row": "same", "reward_row": "next"} if rewards and all(rewards) else {}


def _by_gaps(seen: Tally) -> Decisions:
    if seen["firsts without action"] == seen["episodes"]:
        return {"action_row": "next"}
    if seen["firsts without reward"] == seen["episodes"] and seen["empty last actions"] == seen["lasts"]:
        return {"action_row": "same", "reward_row": "next"}
    return {}


def _by_sign(own: Tally, reading: Reading) -> Decisions:
    """Where actions count from 0, a writer may fill in -1."""
    if own["negative firsts"] < own["episodes"]:
        return {}
    seen = reading.of_kind("fillers")
    if seen["negative firsts"] < seen["episodes"]:
        return {}
    if seen["episodes"] < 3:
        raise Question("only the first row has an action of -1, which may be a filler for the reset.", [_NEXT, _SAME])
    return {"action_row": "next"}


def _only_rewards_are_late(own: Tally, reading: Reading) -> bool:
    if own["unrewarded firsts"] < own["episodes"] or own["idle lasts"] < own["ended"]:
        return False
    if own["step ids"] or not own["ended"]:
        return own["step ids"] > 0
    seen = reading.of_kind("fillers")
    if seen["idle lasts"] < seen["ended"] or not seen["rewarded lasts"]:
        return False
    luck = _share(seen, "idle rows") ** seen["ended"]
    if luck < UNLIKELY or _is_dense(seen) or _is_never_idle(seen):
        return True
    if luck < _LIKELY and own["blank firsts"] < own["episodes"]:
        late = Answer("each step's reward lies in the next row", rules={"reward_row": "next"})
        raise Question("each episode begins with a reward of zero, and ends with an action of zero.", [late, _SAME])
    return False


def _has_fillers(own: Tally, reading: Reading) -> bool:
    """Zero is a real action and a real reward too, so it takes more than zeros to call a row a filler."""
    if not own["blank firsts"] or own["idle rows"] == own["rows"]:
        return False
    if own["blank firsts"] < own["episodes"] - own["openings"]:
        verdict = False if _blanks_are_natural(own) else None
    elif _verdict(own) and ((_is_never_idle(own) and _is_dense(own)) or _luck(own, "idle") < UNLIKELY**3):
        verdict = True
    else:
        verdict = _verdict_among(own, reading.of_kind("fillers"))
    if verdict is None:
        text = "episodes begin with an action and a reward of zero, which may be a filler for the reset."
        raise Question(text, [_NEXT, _SAME])
    return verdict


def _verdict_among(own: Tally, kind: Tally) -> bool | None:
    """For a file whose episodes all begin blank. Two writers may share a kind, so the others need not."""
    if not (others := kind["episodes"] - kind["openings"] - kind["blank firsts"]):
        return _verdict(kind)
    if _luck(own, "idle") * kind["episodes"] < UNLIKELY and _verdict(own):
        return True
    if _blanks_are_natural(kind):
        return False
    return _verdict(kind) if others * _chance(kind, "blank") < RARE else None


def _blanks_are_natural(seen: Tally) -> bool:
    """Where only some episodes begin blank. A policy may favour action 0 at the start."""
    is_telling = seen["conventions"] or _is_dense(seen) or _is_never_idle(seen)
    return not is_telling or is_by_chance(seen["blank firsts"], seen["episodes"], _chance(seen, "blank"))


def _verdict(seen: Tally) -> bool | None:
    """Where every episode begins blank. None if the evidence leaves it open."""
    if seen["still starts"] and seen["still starts"] == seen["starts followed"]:
        return False if seen["blank seconds"] else None
    if _is_never_idle(seen) and (seen["conventions"] or _is_dense(seen)):
        return True
    return _verdict_by_convention(seen) if seen["conventions"] else _verdict_by_chance(seen)


def _verdict_by_convention(seen: Tally) -> bool | None:
    """`is_first` and `discount` are the names of writers that have fillers, but also RLDS's, which has none."""
    if _luck(seen, "blank") < UNLIKELY or _is_dense(seen) or (not seen["idle rows"] and seen["rows"] > 2 / RARE):
        return True
    return None if _luck(seen, "idle") < _LIKELY or seen["blank seconds"] else False


def _verdict_by_chance(seen: Tally) -> bool | None:
    if seen["blank firsts"] <= 2:
        return None if _is_never_idle(seen) and seen["wide"] else False
    # A policy that always takes the same second action may well take the same first, as when it counts up.
    is_alike = any(count == seen["seconds"] for key, count in seen.items() if isinstance(key, bytes))
    if is_alike and (seen["seconds of one"] or (seen["idle rows"] and not _is_dense(seen))):
        return False
    if _luck(seen, "idle") < UNLIKELY and not (is_alike and seen["idle rows"]):
        return True
    return None if _luck(seen, "blank") < UNLIKELY else False


def _share(seen: Tally, rows: str) -> float:
    return (seen[rows] + 1) / (seen["rows"] + 2)


def _chance(seen: Tally, sign: str) -> float:
    """Of a real first row being "idle" (no action) or "blank" (no reward either)."""
    # If first rewards are zero whatever the action, they are no sign.
    sign = "idle" if seen["unrewarded firsts"] > seen["blank firsts"] + seen["openings"] else sign
    # A robot that idles at the start has blank second rows too.
    return max(_share(seen, f"{sign} rows"), seen[f"{sign} seconds"] / max(1, seen["seconds"]))


def _luck(seen: Tally, sign: str) -> float:
    return _chance(seen, sign) ** seen["blank firsts"]


def _is_dense(seen: Tally) -> bool:
    is_special = seen["unrewarded firsts"] <= seen["blank firsts"] + seen["openings"] or seen["idle lasts"]
    return bool(is_special) and seen["unrewarded rows"] < RARE * seen["rows"]


def _is_never_idle(seen: Tally) -> bool:
    """Whether zero is foreign to its actions."""
    return bool(seen["continuous"] or seen["one-hot"]) and not seen["idle rows"]


def _count(run: Run, bounds: Boundaries) -> dict[Any, Any]:
    arrays, roles = run.arrays, run.roles
    starts, lasts = bounds.starts, bounds.source_rows(bounds.ends - 1)
    if "gaps" in run.cache:  # What follows a hole in the clock has no filler.
        starts = np.setdiff1d(starts, run.cache["gaps"] + 1)
    if "first" in run.signs().flags:
        # A chunk of a replay buffer may begin in the middle of an episode.
        starts = starts[take_rows(arrays.fields[roles.single["first"]], bounds.source_rows(starts)).reshape(-1) == 1]
    if len(bounds.ends) == bounds.ends[-1] or not len(starts):
        return {}
    firsts, counts = bounds.source_rows(starts), {"episodes": len(starts), "lasts": len(lasts)}
    # A few numbers settle it for most files.
    if np.isnan(matrix(arrays, roles.action, lasts[:1])).all():
        _check_some_action(run)
        counts["empty last actions"] = np.isnan(matrix(arrays, roles.action, lasts)).all(axis=1).sum()
        counts["lasts without action"] = lack_action(arrays, roles, lasts).sum()
    if (np.abs(matrix(arrays, roles.reward, firsts[:2])) > 0).any(axis=1).all():
        return counts
    rewards = matrix(arrays, roles.reward, firsts)
    counts["firsts without action"] = lack_action(arrays, roles, firsts).sum()
    counts["firsts without reward"] = np.isnan(rewards).all(axis=1).sum() if roles.reward else 0
    if arrays.rows_are_steps or not roles.reward or rewards.any(axis=1).all():
        return counts
    return counts | _count_zeros(run, bounds, starts)


def _check_some_action(run: Run) -> None:
    if np.isnan(matrix(run.arrays, run.roles.action, np.arange(run.count))).all():
        names = listing(map(repr, run.roles.action.values()))
        raise DataError(f"{names} is empty in every row. Fill it in, or name another action with --key action=NAME.")


def _count_zeros(run: Run, bounds: Boundaries, starts: Indices) -> dict[Any, Any]:
    arrays, roles, signs = run.arrays, run.roles, run.signs()
    ended = np.zeros(0, np.int64)
    if {"first", "last"} <= signs.flags.keys():
        flag = take_rows(arrays.fields[roles.single["last"]], bounds.source_rows(bounds.ends - 1))
        ended = bounds.ends[flag.reshape(-1) == 1] - 1
    sample = np.setdiff1d(np.arange(min(bounds.ends[-1], SAMPLE_ROWS)), starts, assume_unique=True)
    seconds = starts[np.isin(starts, bounds.ends - 1, invert=True)][:SAMPLE_ENDS] + 1
    counts: dict[Any, Any] = {"rows": len(sample), "seconds": len(seconds), "ended": len(ended)}
    for name, steps in {"firsts": starts, "seconds": seconds, "rows": sample, "lasts": ended}.items():
        idle, unrewarded = (
            are_zero(arrays, group, bounds.source_rows(steps)) for group in (roles.action, roles.reward)
        )
        if name == "rows":  # DreamerV3's last action is a filler too.
            idle &= np.isin(steps, ended, invert=True)
        counts |= {f"idle {name}": idle.sum(), f"unrewarded {name}": unrewarded.sum()}
        counts[f"blank {name}"] = np.sum(idle & unrewarded)
        if name == "firsts":  # Rows that nothing marks may begin in the middle of an episode.
            is_open = len(starts) > 2 and not (bounds.is_marked or "first" in signs.flags)
            counts["openings"] = is_open and not (idle & unrewarded)[0]
    actions = matrix(arrays, roles.action, bounds.source_rows(sample))
    if counts["unrewarded firsts"] == len(starts) and is_whole(actions) and (actions >= 0).all():
        counts["negative firsts"] = (matrix(arrays, roles.action, bounds.source_rows(starts)) == -1).all(axis=1).sum()
    counts |= {
        "rewarded lasts": len(ended) - counts["unrewarded lasts"],
        "step ids": "stepid" in arrays.fields and "last" in signs.flags,
        "conventions": "discount" in arrays.fields or roles.single.get("first", "").lower() == "is_first",
        "continuous": actions.dtype.kind == "f" and not is_whole(np.nan_to_num(actions)),
        "one-hot": actions.shape[1] > 1 and np.isin(actions, (0, 1)).all() and (actions.sum(axis=1) == 1).all(),
        "wide": actions.shape[1] > 1,
    }
    if counts["blank firsts"] and not counts["continuous"]:
        second = matrix(arrays, roles.action, bounds.source_rows(seconds))
        counts |= Counter(row.tobytes() for row in second) | Counter({"seconds of one": np.sum(second == 1)})
    elif counts["blank firsts"] and counts["unrewarded rows"]:
        counts |= _count_still_starts(run, bounds, starts[:16])
    return counts


def _count_still_starts(run: Run, bounds: Boundaries, starts: Indices) -> dict[str, int]:
    """Where the observation moves only after the first row with an action, that action lies in its own row."""
    counts = {"starts followed": 0, "still starts": 0}
    for start, end in zip(starts, bounds.ends[np.searchsorted(bounds.ends, starts, "right")], strict=True):
        rows = bounds.source_rows(np.arange(start, min(end, start + SAMPLE_ENDS)))
        if 0 < (acting := int(np.argmin(are_zero(run.arrays, run.roles.action, rows)))) < len(rows) - 1:
            before, after = distances(run, rows[acting - 1 : acting + 1], rows[acting : acting + 2])
            counts["starts followed"] += 1
            counts["still starts"] += before == 0 < after
    return counts
