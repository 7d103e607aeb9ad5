"""Whether the rows are in order, and which of their ids, step numbers and next observations end an episode."""

from typing import Any

import numpy as np

from ...schema.arrays import Indices
from ..arrays import take_rows
from ..cut.boundaries import Run, repeated_steps
from ..cut.rows import matrix
from ..cut.runs import flagged_rows
from ..cut.signs import ids_of, ranks_of, steps_of
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from .clock import clock_names
from .tallies import SAMPLE_ENDS, Decisions, tally

_SEARCHED_BYTES = 64 << 20


def decide_interleaved(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if options.rules.interleaved is not None or "episode_id" not in runs[0].roles.single:
        return {}
    seen = tally("episode ids", runs, lambda run: {_id_order(run): 1}, reading)
    if seen["returning"] or (seen["reused"] and seen["interleaved"]):
        raise Question(
            f"{runs[0].roles.single['episode_id']!r} returns to an earlier value.",
            [
                Answer("the rows with one value are one episode", rules={"interleaved": True}),
                Answer("its values are used again, and each change ends an episode", rules={"interleaved": False}),
            ],
        )
    return {"interleaved": seen["interleaved"] > 0}


def _id_order(run: Run) -> str:
    if (ids := ids_of(run.arrays, run.roles, run.count)) is None:
        return "in order"
    ranks, step = ranks_of(ids), _counter(run)
    changes = np.diff(ranks) != 0
    is_grouped = np.count_nonzero(changes) == ranks.max()
    if step is None:
        if is_grouped or flagged_rows(run)[:-1][changes].all():
            return "in order" if is_grouped else "reused"
        return "interleaved" if changes.mean() > 0.5 else "returning"
    if is_grouped and ((step[1:] > step[:-1]) | changes).all():
        return "in order"
    order = np.lexsort((step, ranks))
    if ((np.diff(ranks[order]) != 0) | (np.diff(step[order]) != 0)).all():
        return "interleaved"
    return "reused" if (step[np.append(True, changes)] == step.min()).all() else "returning"


def _counter(run: Run) -> Indices | None:
    """The step numbers. A column named t or T may be a temperature, but a counter only falls to start over."""
    step = steps_of(run.arrays, run.roles, run.count)
    if step is None or (name := run.roles.single["step"]).lower() != "t" or "step" in run.plan.options.keys:
        return step
    change, low = np.diff(step), step.min()
    if name == "t" and "episode_id" in run.roles.single and low in (0, 1) and np.ptp(step) < len(np.unique(step)):
        return step
    counts_up = low in (0, 1) and 2 * np.count_nonzero(change == 1) >= len(change)
    return step if (step[1:][change <= 0] == low).all() and (name == "t" or counts_up) else None


def decide_step_cuts(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if options.rules.step_cuts is not None or "step" not in runs[0].roles.single:
        return {}
    seen = tally("steps", runs, _count_steps, reading)
    if seen["no counter"]:
        return {"step_cuts": "never"}
    if 2 * seen["by one"] < seen["changes"]:
        return {"step_cuts": "restarts"}
    if seen["skips"]:
        reading.notes.add(f"{runs[0].roles.single['step']!r} skips steps; an episode is cut at each gap")
    return {"step_cuts": "skips"}


def _count_steps(run: Run) -> dict[str, Any]:
    signs = run.signs()
    if signs.step is None or _counter(run) is None:
        return {"no counter": signs.step is not None}
    change = np.diff(signs.step)[~np.any([signs.marked, *signs.flags.values()], axis=0)[:-1]]
    return {"changes": len(change), "by one": np.sum(np.abs(change) == 1), "skips": np.sum(change > 1)}


def check_steps_rise(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if options.rules.step_cuts in (None, "never") or options.rules.sort_rows:
        return {}
    seen = tally("step order", runs, _count_falls, reading)
    if seen["moves"] and 2 * seen["no rise"] > seen["changes"]:
        name = runs[0].roles.single["step"]
        sorting = [] if seen["repeats"] else [Answer("sort the rows by it", rules={"interleaved": True})]
        keeping = Answer("the rows are in order, and it is no step counter", keys={"extra": [name]})
        raise Question(f"{name!r} does not rise from row to row, so the rows seem out of order.", [*sorting, keeping])
    return {}


def _count_falls(run: Run) -> dict[str, Any]:
    signs = run.signs(np.arange(run.count)[::-1] if run.rules.newest_first else None)
    if signs.step is None or run.arrays.extent == "whole":
        return {}
    change = np.diff(signs.step)[~np.any([signs.marked, *signs.flags.values()], axis=0)[:-1]]
    if run.rules.repeated_rows in ("once", "last"):  # The clock leaves those rows out.
        change = change[change != 0]
    falls = np.count_nonzero(change <= 0)
    repeats = 2 * falls > len(change) and len(np.unique(signs.step)) < len(signs.step)
    return {"changes": len(change), "no rise": falls, "moves": np.count_nonzero(change), "repeats": repeats}


def decide_repeated_steps(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    """A clock shows its own copies."""
    if options.rules.repeated_steps is not None or options.rules.step_cuts != "skips":
        return {}
    seen = tally("repeated steps", runs, _count_copies, reading)
    if not seen["copies"] or seen["others"]:
        return {}
    reading.notes.add("left out: rows that repeat the step number and the values of the row before")
    return {"repeated_steps": True}


def _count_copies(run: Run) -> dict[str, Any]:
    step, bounds = run.signs().step, run.boundaries()
    if step is None or not len(again := repeated_steps(bounds, step)):
        return {}
    if run.spare or not run.arrays.is_table or clock_names(run.arrays, run.roles):
        return {"others": 1}
    values = {name: name for name in (*run.roles.obs.values(), *run.roles.action.values(), *run.roles.reward.values())}
    before, after = (matrix(run.arrays, values, bounds.source_rows(steps)) for steps in (again - 1, again))
    return {"copies" if np.array_equal(before, after, equal_nan=True) else "others": 1}


def decide_breaks(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    """A break is a reset, unless there is one after most rows."""
    if options.rules.breaks is not None or not runs[0].roles.next_obs:
        return {}
    seen = tally("breaks", runs, _count_breaks, reading)
    if 2 * seen["breaks"] <= seen["rows"] or (seen["breaks"] == 1 and not seen["set apart"]):
        return {"breaks": True}
    if seen["set apart"]:
        reading.notes.add("left out: next observations inside an episode that differ from the following row")
        return {"breaks": False}
    if 2 * seen["found elsewhere"] > seen["sought"]:
        reading.notes.add("few rows follow the one before, as in a shuffled buffer, so most episodes are very short")
        return {"breaks": True}
    raise Question(
        f"in most rows {next(iter(runs[0].roles.next_obs.values()))!r} is not the following row's observation.",
        [
            Answer("the rows are separate transitions, each an episode", rules={"breaks": True}),
            Answer("the rows are in order", rules={"breaks": False}),
        ],
    )


def _count_breaks(run: Run) -> dict[str, Any]:
    bounds, differs = run.boundaries(), run.signs().differs
    if differs is None:
        return {}
    breaks = np.setdiff1d(np.flatnonzero(differs), bounds.ends - 1, assume_unique=True)
    counts = {"rows": run.count - len(bounds.ends), "breaks": len(breaks), "set apart": bounds.is_marked}
    obs, ahead = (run.arrays.fields[next(iter(group.values()))] for group in (run.roles.obs, run.roles.next_obs))
    if 2 * len(breaks) > counts["rows"] and not bounds.is_marked:
        most = max(1, _SEARCHED_BYTES // max(1, int(np.prod(obs.shape[1:])) * obs.dtype.itemsize))
        known = {
            row.tobytes() for row in take_rows(obs, np.arange(min(run.count, most))).reshape(min(run.count, most), -1)
        }
        sought = take_rows(ahead, breaks[:SAMPLE_ENDS]).astype(obs.dtype)
        counts |= {"sought": len(sought), "found elsewhere": sum(row.tobytes() in known for row in sought)}
    return counts
