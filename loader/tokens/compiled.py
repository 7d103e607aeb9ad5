"""`Encoder.write`, compiled by Numba: one pass from the mapped cache to the batch. The tests hold the two equal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Columns, Indices
from ..columns import Column
from ..gather import Positions, Where
from ..hvac.compiled import summarise
from ..pointers import at, compiled, compiled_step, copy, fence, floats, prefetch, put
from .encoder import NO_TARGET, Encoder

WRITTEN_WHOLE = "target_action_tokens"
_ABSENT = np.empty((0, 0, 0), np.float32)


def write(
    encoder: Encoder, batch: Columns, layout: int, where: Where, positions: Positions, obs: Column, action: Column
) -> None:
    plan, bins, conventions = encoder.plans[layout], encoder.bins[layout], encoder.settings.conventions
    (obs_addresses, raw_width), (action_addresses, _) = (
        positions.addresses(column, layout) for column in (obs, action)
    )
    places, context = np.arange(len(batch["obs_mask"]))[where], plan.context.for_kernel(batch)
    kept, first_target = places[:0] if plan.kept is None else plan.kept, 0 if encoder.compact else plan.obs_tokens
    outputs = "feature_values", "target_action_tokens", "next_obs", "target_4h_delta", "future_obs", "cut_obs"
    _encode(
        (places, obs_addresses, action_addresses, positions.starts, positions.ahead, positions.has_gaps(obs)),
        (kept, raw_width, plan.obs_tokens, plan.action_tokens, first_target),
        (conventions.reads_final_obs, conventions.knows_previous_action, conventions.short_episodes_have_future),
        tuple(encoder.tiles[layout]),
        (bins.low, bins.high, bins.span, np.float32(bins.last)),
        (plan.has_strays, *encoder.limits[layout], batch["target_mask"]),
        context,
        tuple(batch.get(name, _ABSENT) for name in outputs),
        tuple(batch[name] for name in ("attention_mask", "obs_mask", "next_obs_mask", "delta_mask")),
    )


@compiled
def _take(target: Any, table: Any, rows: Any) -> None:
    for place in range(len(rows)):
        _put(target, place, at(table, rows[place]))
    fence()


def take(table: NDArray[Any], rows: Indices, target: NDArray[Any]) -> None:
    """As `table.take(rows, axis=0, out=target)`."""
    if target.size:
        _take(*(array.reshape(len(array), -1).view(np.uint8) for array in (target, table)), rows)


@compiled_step
def _put(array: Any, place: int, source: int) -> None:
    """A window's part of a batch, from memory that is in the cache."""
    put(at(array, place), source, array.itemsize * (array.size // len(array)), source, len(array))


@compiled_step
def _normalise(target: int, source: int, mean: Any, std: Any, count: int) -> None:
    out, values, centre, scale = floats(target), floats(source), floats(at(mean, 0)), floats(at(std, 0))
    for i in range(count):
        out[i] = (values[i] - centre[i]) / scale[i]


@compiled_step
def _zero(target: int, count: int) -> None:
    out = floats(target)
    for i in range(count):
        out[i] = 0


@compiled_step
def _copy_row(target: int, source: int, count: int) -> None:
    """In overlapping pieces of a fixed size, which need no call."""
    if count < 8:
        out, values = floats(target), floats(source)
        for i in range(count):
            out[i] = values[i]
    else:
        last = 4 * count - 32
        for offset in range(0, last + 31, 32):
            copy(target + min(offset, last), source + min(offset, last), 32)


@compiled
def _mask_missing(obs: Any, observed: int, steps: int, no_future: bool, tokens: int, masks: Any, place: int) -> None:
    """As `Encoder._mask_missing`, for one window."""
    attention, live, has_next, has_delta = masks
    (rows, width), length = obs.shape, has_next.shape[1]
    any_live = False
    for column in range(width):
        may_be_read, live[place, column] = live[place, column], False
        for row in range(steps if may_be_read else 0):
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


@compiled_step
def _is_finite(source: int, count: int) -> bool:
    values, faults = floats(source), 0
    for i in range(count):
        faults |= values[i] - values[i] != 0
    return faults == 0


@compiled_step
def _discretise(target: Any, source: int, count: int, bins: Any) -> None:
    low, high, span, last = floats(at(bins[0], 0)), floats(at(bins[1], 0)), floats(at(bins[2], 0)), bins[3]
    values, out = floats(source), floats(at(target, 0))
    for i in range(count):
        out[i] = np.rint((min(max(values[i], low[i]), high[i]) - low[i]) / span[i] * last)


@compiled_step
def _drop_strays(chosen: Any, has_target: Any, source: int, count: int, limits: Any) -> None:
    least, most, values = floats(at(limits[1], 0)), floats(at(limits[2], 0)), floats(source)
    bins, flags = floats(at(chosen, 0)), floats(at(has_target, 0))
    for i in range(count):
        is_inside = (values[i] >= least[i]) & (values[i] <= most[i])
        bins[i], flags[i] = bins[i] if is_inside else np.float32(NO_TARGET), np.float32(is_inside)


@compiled_step
def _write_labels(labels: Any, chosen: Any, steps: int, first: int, count: int) -> None:
    if count == labels.shape[1] == chosen.shape[1]:
        out, bins = labels.flat, floats(at(chosen, 0))
        for i in range(steps * count):
            out[i] = np.int32(bins[i])
    else:
        for row in range(steps):
            for column in range(count):
                labels[row, np.uint64(first + column)] = np.int32(chosen[row, column])


@compiled
def _encode(
    windows: Any, layout: Any, rules: Any, scales: Any, bins: Any, limits: Any, context: Any, outputs: Any, masks: Any
) -> None:
    """`write` names the arguments. Outputs that the batch does not have are empty."""
    places, obs_addresses, action_addresses, starts, aheads, may_have_gaps = windows
    kept, raw_width, obs_tokens, action_tokens, first_target = layout
    reads_final_obs, knows_previous_action, short_episodes_have_future = rules
    obs_mean, obs_std, action_mean, action_std = scales
    values, targets, next_obs, delta, future, cut = outputs
    (rows, width), (length, actions), tokens = obs_mean.shape, action_mean.shape, values.shape[2]
    horizon, max_obs = rows - length, masks[1].shape[1]
    obs, previous = np.zeros((rows, width), np.float32), np.zeros((length, actions), np.float32)
    chosen, has_target = np.zeros((length, actions), np.float32), np.zeros((length, actions), np.float32)
    has_strays, target_mask = limits[0], limits[3]
    wide, zeros = np.zeros((rows, max_obs), np.float32), np.zeros(tokens, np.float32)
    staged, changes = np.empty((length, tokens), np.float32), np.empty((length, max_obs), np.float32)
    labels, used = np.full(targets.shape[1:], NO_TARGET, targets.dtype), obs_tokens + action_tokens
    earlier = 4 * raw_width * max(context[0] - 1, 0)  # The bytes before a window that its context reads.
    obs_share, action_share = (earlier + 4 * raw_width * rows) // length + 1, 4 * actions
    for index in range(len(places)):
        place, source, acted, ahead = places[index], obs_addresses[index], action_addresses[index], aheads[index]
        steps, observed = min(ahead, length), min(ahead + reads_final_obs, rows + 1)
        known = min(observed, rows)
        if width == raw_width:
            _normalise(at(obs, 0), source, obs_mean, obs_std, known * width)
        else:
            raw = floats(source)
            for row in range(known):
                for column in range(width):
                    obs[row, column] = (raw[row * raw_width + kept[column]] - obs_mean[0, column]) / obs_std[0, column]
        summarise(context, place, source, raw_width, starts[index], ahead, may_have_gaps)
        if observed <= rows or (may_have_gaps and not _is_finite(at(obs, 0), rows * width)):
            no_future = not short_episodes_have_future and starts[index] == 0 and steps < length
            _mask_missing(obs, observed, steps, no_future, obs_tokens, masks, place)

        skipped = 0 if knows_previous_action and starts[index] > 0 else 1
        _zero(at(previous, 0), actions)
        before = acted + 4 * (skipped - 1) * actions
        _normalise(at(previous, skipped), before, action_mean, action_std, (steps - skipped) * actions)
        following = min(index + 1, len(places) - 1)
        for row in range(length):
            line = at(staged, row)
            _copy_row(line, at(obs, row), obs_tokens)
            _copy_row(line + 4 * obs_tokens, at(previous, row), action_tokens)
            _copy_row(line + 4 * used, at(zeros, 0), tokens - used)
            # The next window's rows arrive meanwhile.
            for offset in range(0, obs_share, 64):
                prefetch(obs_addresses[following] - earlier + row * obs_share + offset)
            prefetch(action_addresses[following] + row * action_share)
        _put(values, place, at(staged, 0))
        _discretise(chosen, acted, steps * actions, bins)
        if has_strays:
            _drop_strays(chosen, has_target, acted, steps * actions, limits)
            _write_labels(target_mask[place], has_target, steps, first_target, action_tokens)
        _write_labels(labels, chosen, steps, first_target, action_tokens)
        _put(targets, place, at(labels, 0))

        padded = at(obs, 0)
        if width < max_obs:
            for row in range(rows):
                _copy_row(at(wide, row), at(obs, row), width)
            padded = at(wide, 0)
        if len(future):
            _put(future, place, padded + 4 * steps * max_obs)
            if len(cut):
                _put(cut, place, padded)
            continue
        _put(next_obs, place, padded + 4 * max_obs)
        now, later, change = floats(padded), floats(padded + 4 * horizon * max_obs), floats(at(changes, 0))
        for i in range(length * max_obs):
            change[i] = later[i] - now[i]
        _put(delta, place, at(changes, 0))
        for row in range(length):
            if not masks[2][place, row]:
                _zero(at(next_obs, place) + 4 * row * max_obs, max_obs)
            if not masks[3][place, row]:
                _zero(at(delta, place) + 4 * row * max_obs, max_obs)
    fence()
