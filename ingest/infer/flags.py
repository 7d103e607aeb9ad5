"""End flags that mean something else: a goal, the row after an end, or a final observation."""

import numpy as np

from ...schema.arrays import Mask
from ..cut.boundaries import Run, end_flags, goal_role, unflagged_ends
from ..cut.runs import owner_ranks
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading, Tally
from .clock import clock_names, is_newest_first
from .tallies import Decisions, all_leap, count_leaps, tally


def decide_goal_flag(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    role = goal_role(runs[0].signs())
    if options.rules.goal_flag is not None or role is None or role in options.keys:
        return {}
    name, seen = runs[0].signs().names[role], tally("goal flags", runs, _count_repeats, reading)
    if (is_goal := _is_goal(seen)) is None:
        is_goal = _is_goal(reading.of_kind("goal flags")) or None
    if is_goal:
        reading.notes.add(f"{name!r} stays set for row after row, as a goal flag does, so it ends no episode")
    if is_goal is not None:
        return {"goal_flag": is_goal}
    answers = [
        Answer("it ends an episode wherever it is set", rules={"goal_flag": False}),
        Answer("it marks a goal, and ends nothing", rules={"goal_flag": True}),
    ]
    if 2 * seen["repeats"] >= seen["flags"]:
        raise Question(f"{name!r} is set for row after row, so most episodes would have one step.", answers)
    raise Question(f"{name!r} is set on some rows whose next observation runs on into the following row.", answers)


def _count_repeats(run: Run) -> dict[str, object]:
    signs = run.signs()
    if (role := goal_role(signs)) is None or run.arrays.extent != "flat" or signs.marked_by:
        return {}
    flag = _without_copies(run, signs.flags[role])
    repeats = flag[:-1] & flag[1:]
    counts = {"rows": len(flag), "flags": flag.sum(), "repeats": repeats.sum()}
    counts["other ends"] = sum(
        signs.flags[other].sum() for other in ("truncated", "last", "first") if other in signs.flags
    )
    obs = run.arrays.fields[next(iter(run.roles.obs.values()))]
    # One of a few discrete states may follow itself by chance.
    if signs.differs is not None and (obs.dtype.kind == "f" or obs.ndim > 2):
        counts |= {
            "compared": 1,
            "resets": np.sum(flag[:-1] & signs.differs),
            "runs on": np.sum(flag[:-1] & ~signs.differs),
        }
        counts["repeats that reset"] = np.sum(repeats & signs.differs)
    return counts


def _without_copies(run: Run, flag: Mask) -> Mask:
    """A flagged row that was written twice, with one time, is flagged once."""
    if not run.arrays.is_table or run.spare or not (flag[:-1] & flag[1:]).any():
        return flag
    if not (clock := [name for name in clock_names(run.arrays, run.roles) if name in run.arrays.fields]):
        return flag
    moves = np.diff(owner_ranks(run, clock)) != 0
    # A clock that mostly stands still, as a run's date does, shows no copy.
    return flag & np.append(moves | ~flag[1:], True) if moves.mean() > 1 / 3 else flag


def _is_goal(seen: Tally) -> bool | None:
    """None where it may be either."""
    is_sticky = 2 * seen["repeats"] >= seen["flags"] > 0
    if is_sticky and seen["compared"] and not seen["repeats that reset"]:
        return True
    if seen["resets"] and seen["runs on"]:
        return None
    # With every row flagged, as in a bandit problem, each is an episode.
    if not is_sticky or seen["repeats that reset"] or seen["flags"] == seen["rows"]:
        return False
    if seen["other ends"]:
        return seen["repeats"] > 1 or None
    return None if seen["repeats"] > 1 else False


def decide_late_flags(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    is_named = any(role in options.keys for role in ("terminated", "done"))
    if options.rules.late_flags is not None or is_named:
        return {}
    seen = tally("late flags", runs, _count_late, reading)
    # Read backwards, a flag on each last row looks late.
    if _is_late(seen) is not False and is_newest_first(runs[0], options):
        return {}
    if (is_late := _is_late(seen)) is None or (seen["leaps"] and seen["compared"] <= 2):
        seen = reading.of_kind("late flags")
        is_late = _is_late(seen)
    if is_late is None:
        raise Question(
            "the observation leaps just before an end flag, and not after it.",
            [
                Answer("the flag stands on the first row of the next episode", rules={"late_flags": True}),
                Answer("the flag stands on an episode's last row", rules={"late_flags": False}),
            ],
        )
    if is_late:
        reading.notes.add("the end flags stand on the row after each end, and were moved back")
    return {"late_flags": is_late} if seen else {}


def _count_late(run: Run) -> dict[str, int]:
    signs = run.signs()
    flags = end_flags(signs, run.rules)
    if not flags or run.arrays.extent == "whole" or run.spare > 1:
        return {}
    rows = np.flatnonzero(np.any(list(flags.values()), axis=0)[1:-1]) + 1
    if not len(rows):
        return {}
    resets = [signs.marked[:-1], *unflagged_ends(signs, run.roles, run.rules, signs.marked).values()]
    is_reset = np.any(resets + ([signs.differs] if signs.differs is not None else []), axis=0)
    if is_reset.any() or signs.differs is not None:
        return {"flags": len(rows), "after a reset": np.sum(is_reset[rows - 1] & ~is_reset[rows])}
    return {} if run.arrays.extent != "flat" else count_leaps(run, signs.order, rows - 1, rows)


def _is_late(seen: Tally) -> bool | None:
    """By the file's other signs of a reset if it has any, and otherwise by how far the observation moves."""
    if seen["flags"]:
        return seen["after a reset"] >= 0.9 * seen["flags"]
    if seen["compared"] > 2:
        return all_leap(seen)
    return None if seen["great leaps"] == seen["compared"] > 0 else False


def check_flagged_rows(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    """Nothing in an OGBench file says that its flagged rows are no steps."""
    for run in runs if options.format is None and options.action_row is None else ():
        flag = run.roles.single.get("terminated", "")
        is_plain = not (run.roles.reward or run.roles.next_obs or run.spare or run.arrays.is_table)
        if is_plain and flag.lower() == "terminals" and run.arrays.extent == "flat":
            bounds = run.boundaries()
            if bounds.cut_by == [flag] and bounds.terminated.all() and (bounds.lengths > 1).all():
                raise Question(
                    f"it has {flag!r} and no rewards, so a flagged row may or may not be a step.",
                    [
                        Answer("it is only the final observation, as in OGBench", format="ogbench"),
                        Answer("every row is a step", format="flat"),
                    ],
                )
    return {}
