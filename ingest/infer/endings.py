"""Whether episodes that are only said to be done met a time limit."""

from collections import Counter
from functools import partial

from ..cut.alignment import align, has_only_done
from ..cut.blocks import episodes_of
from ..cut.boundaries import Run
from ..options import Options
from ..reading import Reading, Tally
from .tallies import Decisions, tally

_NEAR = 5


def decide_time_limit(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if options.rules.time_limit is not None or not has_only_done(runs[0].roles):
        return {}
    seen = tally("lengths", runs, lambda run: _count_lengths(run, reading), reading)
    if not (longest := max((length for length, is_done in seen if is_done), default=0)):
        return {}
    # Nearly every file needs the others here, so it goes ahead on what has been counted, and is checked afterwards.
    is_limit = reading.assume("lengths", partial(_is_limit, longest))
    return {"time_limit": longest if is_limit else 0}


def _count_lengths(run: Run, reading: Reading) -> Tally:
    """By length, and whether `done` ended the episode. In robomimic's demonstrations it marks success."""
    if run.arrays.extent == "whole" and "extra/dones" in run.arrays.fields:
        return Counter()
    bounds = align(run, episodes_of(run, reading)[0], reading).bounds
    return Counter(zip(bounds.lengths.tolist(), bounds.terminated.tolist(), strict=True))


def _is_limit(length: int, seen: Tally) -> bool | None:
    """It is if no episode is longer, and far more are done at it than just before. None if that may yet be so."""
    if length == 1 or any(other > length for other, _ in seen):
        return False
    count, near = seen[length, True], sum(seen[length - less, True] for less in range(1, _NEAR + 1))
    is_only = count == sum(number for (_, is_done), number in seen.items() if is_done)
    return True if count > 2 * near and count >= (2 if is_only and length > _NEAR else 3) else None
