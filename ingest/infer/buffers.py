"""Replay buffers and batches that were saved whole: where the writing stopped, and which axis is time."""

import numpy as np

from ...schema.errors import DataError
from ..arrays import LazyArray, whole
from ..cut.boundaries import Run
from ..cut.rows import are_blank, matrix
from ..cut.runs import batch_shapes, blank_rows, flagged_rows
from ..cut.signs import is_whole
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from ..roles import FLAGS, plain
from .tallies import SAMPLE_ENDS, Decisions, tally

_SURE_POINTERS = ("pos", "ptr", "pointer", "cursor", "next_idx", "insert_index", "mem_cntr")
_POINTERS = (*_SURE_POINTERS, "idx", "top", "position")
_SIZES = ("size", "current_size", "curr_size", "count")


def decide_pointer(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if options.rules.pointer is not None:
        return {}
    states = list(tally("buffers", runs, _count_buffer, reading))
    if len(states) > 1:
        raise DataError("it holds replay buffers of which only some are full. Save each in a file of its own.")
    for pointer, is_wrapped in states:
        if is_wrapped is None:
            raise Question(
                f"{pointer!r} says where a replay buffer writes next, but not what the rows from there on are.",
                [
                    Answer("they are the oldest, of a full ring", rules={"pointer": pointer, "wrapped": True}),
                    Answer("they were never filled", rules={"pointer": pointer, "wrapped": False}),
                    Answer("it is no pointer, and the rows are in order", keys={"ignore": [pointer]}),
                ],
            )
        return {"pointer": pointer, "wrapped": is_wrapped}
    return {}


def _count_buffer(run: Run) -> dict[tuple[str, bool | None], int]:
    """By the pointer's name, and whether the buffer is full."""
    scalars, slots = _whole_numbers(run), run.count
    word = next((word for word in _POINTERS if word in scalars), None)
    if word is None or not slots or scalars[word][1] < 0:
        return {}
    name, written = scalars[word]
    size = next((scalars[word][1] for word in _SIZES if word in scalars), None)
    if "full" in scalars or size in (written, slots):
        is_full = bool(scalars["full"][1]) if "full" in scalars else size == slots
        return {(name, is_full): is_full or written <= slots}
    if 0 < written < slots and are_blank(run.arrays, run.roles, np.unique([written, slots - 1])).all():
        return {(name, False): 1}
    # Next observations show the seam by themselves.
    is_open = word in _SURE_POINTERS and written % slots > 0 and not run.roles.next_obs
    return {(name, True if written > slots else None): is_open}


def _whole_numbers(run: Run) -> dict[str, tuple[str, int]]:
    """The single values that have no role, with their names, by the plain form of those."""
    arrays = ((name, run.arrays.fields[name]) for name in run.roles.others if name in run.arrays.fields)
    counts = ((name, array) for name, array in arrays if not array.ndim and array.dtype.kind in "biu")
    usable = ((name, array) for name, array in counts if array.dtype.kind != "b" or plain(name).endswith("full"))
    return {plain(name).lstrip("_"): (name, int(whole(array))) for name, array in usable}


def decide_time_axis(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if options.time_axis is not None:
        return {}
    seen = tally("time axis", runs, _count_axis, reading)
    if not seen:
        return {}
    # An axis of length 1 is not time, unless another batch shows that it is.
    axes = {0, 1} & seen.keys() or {axis for axis in (0, 1) if seen["lone", axis]}
    if len(axes := axes or {0, 1} & reading.of_kind("time axis").keys()) == 1:
        return {"time_axis": axes.pop()}
    first, second = next(shape for run in runs for shape in batch_shapes(run))
    raise Question(
        f"the arrays are batches of shape [{first:,}, {second:,}, ...], and either axis could be time.",
        [Answer("they are [steps, environments]", time_axis=0), Answer("they are [episodes, steps]", time_axis=1)],
    )


def _count_axis(run: Run) -> dict[object, int]:
    fields, roles = run.arrays.fields, run.roles
    if not (shapes := batch_shapes(run)):
        return {}
    lead, obs = next(iter(shapes)), [fields[name] for name in roles.obs.values()]
    action = fields[next(iter(roles.action.values()))]
    has_wide_flags = lead[1] > 1 and any(fields[name].shape[:2] == lead for name in roles.named(FLAGS))
    # Without rewards, an image's height may match the number of actions by chance.
    is_confirmed = roles.reward or action.ndim > 2 or (obs[0].ndim == 3 and lead[1] > 1)
    if not (has_wide_flags or (is_confirmed and all(array.ndim > 2 for array in obs))):
        return {}
    if (axis := shapes[obs[0].shape[:2]]) is not None or run.rules.pointer:
        return {axis or 0: 1}
    if 1 in lead:
        return {("lone", int(lead[1] != 1)): 1}
    # In TD-MPC's files, time is the axis along which every episode begins with no action.
    read = action.read if isinstance(action, LazyArray) else action.__getitem__
    starts = (read((slice(None),) * axis + (slice(0, 1),)) for axis in (0, 1) if action.dtype.kind == "f")
    return {next((axis for axis, first in enumerate(starts) if np.isnan(first).all()), "either"): 1}


def decide_padding(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    if options.rules.padding is not None or options.format == "flat":
        return {}
    seen = tally("padding", runs, _count_padding, reading)
    if seen and not (seen["ordinary"] or seen["foreign"]):
        seen = reading.of_kind("padding")
    if seen["ordinary"] or not (seen["foreign"] or seen["long"]):
        return {"padding": False} if seen else {}
    if seen["foreign"]:
        return {"padding": True}
    raise Question(
        "its last rows hold nothing but zeros.",
        [
            Answer("they are padding, or a buffer's unfilled slots", rules={"padding": True}),
            Answer("they are steps", rules={"padding": False}),
        ],
    )


def _count_padding(run: Run) -> dict[str, object]:
    if (found := blank_rows(run)) is None or found[0].all():
        return {}
    blank, trailing = found
    if (blank != trailing).any():
        return {"ordinary": 1}
    steps = np.flatnonzero(~blank)
    obs, is_long = matrix(run.arrays, run.roles.obs, steps[-SAMPLE_ENDS:]), steps[-1] < run.count - 2
    # A row of zeros is no state that follows an end, or measurements that were never zero before.
    is_measured = not is_whole(obs) and (is_long or obs.shape[1] > 1)
    is_foreign = is_measured or (is_long and (flagged_rows(run)[steps[-1]] or obs.shape[1] > 2))
    return {"ends": 1, "long": is_long, "foreign": is_foreign}
