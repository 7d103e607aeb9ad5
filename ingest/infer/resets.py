"""The row that a vector environment spends on a reset: the final observation, an unused action, and no reward."""

import numpy as np

from ..cut.alignment import reset_rows
from ..cut.blocks import episodes_of
from ..cut.boundaries import Run
from ..cut.rows import are_zero
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading, Tally
from .tallies import RARE, SAMPLE_ROWS, Decisions, all_leap, count_leaps, tally


def decide_reset_rows(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    rules = options.rules
    is_shifted = options.action_row == "next" or rules.reward_row == "next" or rules.final_row
    if rules.reset_rows is not None or options.format in ("flat", "autoreset", "ogbench") or is_shifted:
        return {}
    seen = tally("reset rows", runs, lambda run: _count(run, reading), reading)
    if not seen:
        return {}
    verdict = _are_resets(seen)
    if verdict is None or (not verdict and not seen["steps"] and seen["compared"] <= 2):
        kind = reading.of_kind("reset rows")
        # A few rows that look like resets, among many that cannot be, are chance.
        verdict = False if kind["steps"] > 2 * kind["ends"] else verdict if kind["steps"] else _are_resets(kind)
    if verdict is None:
        raise Question(
            "the row after each end has no reward, like the row that a vector environment spends on its reset.",
            [
                Answer("it is a reset, and no step", format="autoreset"),
                Answer("it is a step", rules={"reset_rows": False}),
            ],
        )
    return {"reset_rows": verdict}


def _count(run: Run, reading: Reading) -> dict[str, int]:
    bounds, _ = episodes_of(run, reading)
    if bounds.is_marked or bounds.order is not None or not run.roles.reward or run.spare > 1:
        return {}
    if not len(rows := reset_rows(bounds)):
        return {}
    differs = run.signs().differs
    # The first alone, since that mostly settles it.
    is_rewarded = any(not are_zero(run.arrays, run.roles.reward, part).all() for part in (rows[:1], rows))
    if is_rewarded or (differs is not None and differs[rows - 1].any()):
        return {"steps": len(rows)}
    others = np.setdiff1d(np.arange(min(run.count, SAMPLE_ROWS)), rows)
    counts = {
        "ends": len(rows),
        "rows": len(others),
        "unrewarded": are_zero(run.arrays, run.roles.reward, others).sum(),
    }
    rows = rows[rows + 1 < run.count]
    return counts | count_leaps(run, None, rows, rows - 1)


def _are_resets(seen: Tally) -> bool | None:
    """The observation must leap after that row, and not before it. None where the signs disagree."""
    if seen["steps"] or not seen["compared"]:
        return False
    is_dense = seen["unrewarded"] < RARE * seen["rows"]
    is_no_chance = ((seen["unrewarded"] + 1) / (seen["rows"] + 2)) ** seen["ends"] < 0.01
    further = seen["further"] / seen["compared"]
    if (all_leap(seen) and (is_dense or seen["compared"] > 2)) or (is_no_chance and further >= 0.8):
        return True
    return None if seen["great leaps"] == seen["compared"] or (is_no_chance and further > 0.2) else False
