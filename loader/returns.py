"""Return-to-go."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

_LONG = 256  # Steps, from which an episode is summed faster on its own.
_PIECE = 1 << 15


def returns_to_go(
    rewards: NDArray[np.generic], lengths: NDArray[np.int64], gamma: float = 1.0, horizon: int | None = None
) -> NDArray[np.float64]:
    """Each step's discounted sum of the rewards from it on. `rewards` is [steps], episodes laid end to end.

    No sum runs across episodes, so the result for an episode does not depend on its neighbours.
    """
    if gamma == 1 and horizon is None and (is_long := lengths >= _LONG).any():
        total = rewards.astype(np.float64)
        if not is_long.all():
            in_short = np.repeat(~is_long, lengths)
            total[in_short] = returns_to_go(rewards[in_short], lengths[~is_long])
        for stop, length in zip(np.cumsum(lengths)[is_long].tolist(), lengths[is_long].tolist(), strict=True):
            backwards = total[stop - length : stop][::-1]
            np.cumsum(backwards, out=backwards)
        return total
    ahead = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(rewards))
    longest = int(lengths.max(initial=0))
    span_sum, span = rewards.astype(np.float64), 1
    if horizon is None or horizon >= longest:
        while span < longest:
            span_sum += _later(span_sum, span, ahead, gamma)
            span *= 2
        return span_sum
    total, covered = np.zeros(len(rewards)), 0
    while covered < horizon:
        if horizon & span:
            total += _later(span_sum, covered, ahead, gamma)
            covered += span
        span_sum += _later(span_sum, span, ahead, gamma)
        span *= 2
    return total


def returns_in_pieces(
    read: Callable[[int, int], NDArray[np.float64]], bounds: NDArray[np.int64], gamma: float, horizon: int | None
) -> Iterator[tuple[int, NDArray[np.float64]]]:
    """`returns_to_go` in bounded memory: each piece's first step and its returns, the last piece first.

    Episodes lie between `bounds`. `read(start, stop)` gives these steps' rewards afresh, as [objectives, steps].
    """
    stop, later = int(bounds[-1]), 0.0
    while stop:
        last = bounds.searchsorted(stop)
        # A horizon that no step of this episode reaches is none.
        reach = horizon if horizon and horizon < bounds[last] - bounds[last - 1] else 0
        start = max(stop - max(_PIECE, reach), 0)
        # An episode is cut only if it must be.
        start = int(whole) if (whole := bounds[bounds.searchsorted(start)]) < stop else start
        end = min(stop + reach, int(bounds[last]))
        rewards = read(start, end)
        if not reach and stop < bounds[last]:
            rewards[:, -1] += gamma * later
        lengths = np.diff(bounds[bounds.searchsorted(start, "right") : last], prepend=start, append=end)
        to_go = np.array([returns_to_go(row, lengths, gamma, horizon)[: stop - start] for row in rewards])
        yield start, to_go
        stop, later = start, to_go[:, 0]


def _later(values: NDArray[np.float64], steps: int, ahead: NDArray[np.int64], gamma: float) -> NDArray[np.float64]:
    """The value `steps` later in the same episode, discounted; zero past its end."""
    shifted, count = np.zeros(len(values)), max(len(values) - steps, 0)
    np.multiply(values[steps:], gamma**steps, out=shifted[:count], where=ahead[:count] > steps)
    return shifted
