"""The encoder's inner work, compiled by Numba: one pass from the mapped cache to the batch.

`Encoder._encode_group` is the definition, and the tests hold this equal to it. Memory is read through addresses, which
also lets the compiler vectorise loops that array indexing would not.
"""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from ..hvac.context import FORECAST_STEPS
from .encoder import NO_TARGET


def _pointer_to(item: Any) -> Any:
    def typed(_: Any, address: Any) -> Any:
        pointer = types.CPointer(item)
        return pointer(address), lambda context, builder, _, args: builder.inttoptr(
            args[0], context.get_value_type(pointer)
        )

    return intrinsic(typed)


def _typed_copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        to, of = (builder.inttoptr(arg, cgutils.voidptr_t) for arg in args[:2])
        cgutils.raw_memcpy(builder, to, of, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


_floats: Any = _pointer_to(types.float32)
_copy: Any = intrinsic(_typed_copy)
_compiled: Any = numba.njit(nogil=True, error_model="numpy", cache=True)


@_compiled
def _at(array: Any, index: int) -> Any:
    return np.int64(array.ctypes.data) + index * array.strides[0]


@_compiled
def _normalise(target: int, source: int, mean: Any, std: Any, count: int) -> None:
    out, values, centre, scale = _floats(target), _floats(source), _floats(_at(mean, 0)), _floats(_at(std, 0))
    for i in range(count):
        out[i] = (values[i] - centre[i]) / scale[i]


@_compiled
def _zero(target: int, count: int) -> None:
    out = _floats(target)
    for i in range(count):
        out[i] = 0


@_compiled
def _copy_rows(target: int, target_width: int, source: int, source_width: int, width: int, rows: int) -> None:
    if target_width == source_width == width:
        _copy(target, source, 4 * rows * width)
    else:
        for row in range(rows):
            _copy(target + 4 * row * target_width, source + 4 * row * source_width, 4 * width)


@_compiled
def _mean(values: Any, column: int, width: int, first: int, end: int) -> float:
    total, count = 0.0, 0
    if column >= 0:
        for row in range(first, end):
            if np.isfinite(values[row * width + column]):
                total, count = total + values[row * width + column], count + 1
    return total / count


@_compiled
def _summarise(source: int, width: int, steps: int, ahead: int, sensors: Any, summary: Any, discomfort: Any) -> None:
    """As `hvac.context.summarise`."""
    (outdoor, dewpoint, hour, month, uses_forecast), occupancy, flags = sensors
    values, length = _floats(source), len(discomfort)
    mean, squares, count = _mean(values, outdoor, width, 0, steps), 0.0, 0
    occupied, counted = 0.0, 0
    for row in range(steps):
        if outdoor >= 0 and np.isfinite(values[row * width + outdoor]):
            squares, count = squares + (values[row * width + outdoor] - mean) ** 2, count + 1
        people, known = np.float32(0), 0
        for column in occupancy:
            if np.isfinite(values[row * width + column]):
                people, known = people + values[row * width + column], 1
        occupied, counted = occupied + (people > 0.5), counted + known
        flagged, known = np.float32(0), 0
        for column in flags:
            if np.isfinite(values[row * width + column]):
                flagged, known = flagged + values[row * width + column], known + 1
        discomfort[row] = flagged / np.float32(max(known, 1))
    for row in range(steps, length):
        discomfort[row] = 0
    summary[0], summary[1] = mean, np.sqrt(squares / count)
    summary[2], summary[3] = _mean(values, dewpoint, width, 0, steps), occupied / counted
    summary[4], summary[5] = _mean(values, hour, width, 0, 1), _mean(values, month, width, 0, 1)
    summary[6] = _mean(values, outdoor if uses_forecast else -1, width, length, min(ahead, length + FORECAST_STEPS))


@_compiled
def _mask_missing(obs: Any, observed: int, steps: int, no_future: bool, tokens: int, masks: Any, place: int) -> None:
    """As `Encoder._mask_missing`, for one window."""
    attention, live, has_next, has_delta = masks
    (rows, width), length = obs.shape, has_next.shape[1]
    any_live = False
    for column in range(width):
        live[place, column] = False
        for row in range(steps):
            if np.isfinite(obs[row, column]):
                live[place, column] = any_live = True
                break
    complete = np.empty(rows, np.bool_)
    for row in range(rows):
        complete[row] = any_live and row < observed
        for column in range(width):
            read = row < observed and np.isfinite(obs[row, column])
            if not (read and live[place, column]):
                obs[row, column] = 0
                if live[place, column]:
                    complete[row] = False
                if not read and row < length and column < tokens:
                    attention[place, row, column] = 0
    for row in range(length):
        has_next[place, row] = row < steps and complete[row + 1]
        has_delta[place, row] = row < steps and complete[row] and complete[row + rows - length] and not no_future


@_compiled
def _is_finite(source: int, count: int) -> bool:
    values, faults = _floats(source), 0
    for i in range(count):
        faults |= values[i] - values[i] != 0
    return faults == 0


@_compiled
def _discretise(target: Any, source: int, count: int, bins: Any) -> None:
    low, high, span, last = _floats(_at(bins[0], 0)), _floats(_at(bins[1], 0)), _floats(_at(bins[2], 0)), bins[3]
    values, out = _floats(source), _floats(_at(target, 0))
    for i in range(count):
        out[i] = np.rint((min(max(values[i], low[i]), high[i]) - low[i]) / span[i] * last)


@_compiled
def encode(windows: Any, layout: Any, scales: Any, bins: Any, sensors: Any, outputs: Any, masks: Any) -> None:
    """`Encoder._encode_mapped` names the arguments. Outputs that the batch does not have are empty."""
    places, obs_addresses, action_addresses, starts, aheads, may_have_gaps = windows
    kept, raw_width, obs_tokens, action_tokens, first_target, is_compat = layout
    obs_mean, obs_std, action_mean, action_std = scales
    values, targets, next_obs, delta, future, cut, summary, discomfort = outputs
    (rows, width), (length, actions), tokens = obs_mean.shape, action_mean.shape, values.shape[2]
    horizon, max_obs = rows - length, masks[1].shape[1]
    obs, previous = np.zeros((rows, width), np.float32), np.zeros((length, actions), np.float32)
    chosen = np.zeros((length, actions), np.float32)
    # Assembled here, where the padding stays zero, and then sent to the batch in one piece.
    line, wide = np.zeros((length, tokens), np.float32), np.zeros((rows, max_obs), np.float32)
    labels, moves = np.full(targets.shape[1:], NO_TARGET, targets.dtype), np.zeros((length, max_obs), np.float32)
    for index in range(len(places)):
        place, source, acted, ahead = places[index], obs_addresses[index], action_addresses[index], aheads[index]
        steps, observed = min(ahead, length), min(ahead + (not is_compat), rows + 1)
        known = min(observed, rows)
        if width == raw_width:
            _normalise(_at(obs, 0), source, obs_mean, obs_std, known * width)
        else:
            raw = _floats(source)
            for row in range(known):
                for column in range(width):
                    obs[row, column] = (raw[row * raw_width + kept[column]] - obs_mean[0, column]) / obs_std[0, column]
        _summarise(source, raw_width, steps, ahead, sensors, summary[:, index], discomfort[place])
        if observed <= rows or (may_have_gaps and not _is_finite(_at(obs, 0), rows * width)):
            no_future = is_compat and starts[index] == 0 and steps < length
            _mask_missing(obs, observed, steps, no_future, obs_tokens, masks, place)

        skipped = 1 if is_compat or starts[index] == 0 else 0
        _zero(_at(previous, 0), actions)
        before = acted + 4 * (skipped - 1) * actions
        _normalise(_at(previous, skipped), before, action_mean, action_std, (steps - skipped) * actions)
        _copy_rows(_at(line, 0), tokens, _at(obs, 0), width, obs_tokens, length)
        _copy_rows(_at(line, 0) + 4 * obs_tokens, tokens, _at(previous, 0), actions, action_tokens, length)
        _copy(_at(values, place), _at(line, 0), 4 * length * tokens)
        _discretise(chosen, acted, steps * actions, bins)
        for row in range(steps):
            for column in range(action_tokens):
                labels[row, np.uint64(first_target + column)] = np.int32(chosen[row, column])
        _copy(_at(targets, place), _at(labels, 0), labels.nbytes)

        padded = _at(obs, 0)
        if width < max_obs:
            _copy_rows(_at(wide, 0), max_obs, padded, width, width, rows)
            padded = _at(wide, 0)
        if len(future):
            _copy(_at(future, place), padded + 4 * steps * max_obs, 4 * horizon * max_obs)
            if len(cut):
                _copy(_at(cut, place), padded, 4 * length * max_obs)
            continue
        _copy(_at(next_obs, place), padded + 4 * max_obs, 4 * length * max_obs)
        now, later, change = _floats(padded), _floats(padded + 4 * horizon * max_obs), _floats(_at(moves, 0))
        for i in range(length * max_obs):
            change[i] = later[i] - now[i]
        _copy(_at(delta, place), _at(moves, 0), moves.nbytes)
        for row in range(length):
            if not masks[2][place, row]:
                _zero(_at(next_obs, place) + 4 * row * max_obs, max_obs)
            if not masks[3][place, row]:
                _zero(_at(delta, place) + 4 * row * max_obs, max_obs)
