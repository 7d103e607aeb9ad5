"""Random numbers as a pure function of a key and a counter.

Saved loader states rely on these exact values, and NumPy's generators may change between versions.
"""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Floats

Keys = NDArray[np.uint64]

_FEISTEL_ROUNDS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(values: Keys) -> Keys:
    """SplitMix64's finalizer."""
    values = values ^ (values >> np.uint64(30))
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def keys_for(purpose: str, seed: int, epoch: int, indices: NDArray[np.int64]) -> Keys:
    """A key per index. Seed and index are hashed apart, so that neighbouring seeds share nothing."""
    stream = int.from_bytes(hashlib.sha256(f"{purpose} {seed} {epoch}".encode()).digest()[:8], "little")
    return _mix(_mix(indices.astype(np.uint64) + _GOLDEN) ^ np.uint64(stream))


def uniform(keys: Keys, count: int, first: int = 0) -> Floats:
    """[keys, count] in (0, 1): each key's numbers from `first` on."""
    # Stored with the keys as the fast axis, since NumPy is slow over a short one.
    bits = _mix(keys + np.arange(first + 1, first + count + 1, dtype=np.uint64)[:, None] * _GOLDEN).T
    bits >>= np.uint64(12)
    return (bits.view(np.int64).astype(np.float64) + 0.5) * 2.0**-52


def normal(keys: Keys, count: int) -> NDArray[np.float32]:
    """[keys, count], by the Box-Muller transform."""
    pairs = (count + 1) // 2
    draws = uniform(keys, 2 * pairs).astype(np.float32)
    radius, angle = np.sqrt(-2 * np.log(draws[:, :pairs])), np.float32(2 * np.pi) * draws[:, pairs:]
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], axis=1)[:, :count]


def permuted(numbers: NDArray[np.int64], size: int, purpose: str, seed: int, epoch: int) -> NDArray[np.int64]:
    """Where a seeded permutation of range(size) sends each number. It is a Feistel network, so nothing is stored."""
    keys, rows = keys_for(purpose, seed, epoch, np.arange(_FEISTEL_ROUNDS)), math.isqrt(size - 1) + 1
    sides = np.array([rows, -(-size // rows)], np.uint64)
    result, waiting = numbers.astype(np.uint64), np.arange(len(numbers))
    while len(waiting):  # The rectangle is a little larger than `size`; what lands in the rest goes round again.
        halves = list(np.divmod(result[waiting], sides[1]))
        for turn, key in enumerate(keys):
            halves[turn % 2] = (halves[turn % 2] + (_mix(halves[1 - turn % 2] + key) >> np.uint64(1))) % sides[turn % 2]
        result[waiting] = halves[0] * sides[1] + halves[1]
        waiting = waiting[result[waiting] >= size]
    return result.astype(np.int64)


def beta(keys: Keys, a: float, b: float) -> Floats:
    """From two Gamma variates, by Marsaglia and Tsang's rejection method. In logs, since small shapes underflow."""
    # Both at once: for one batch, the cost lies in the number of calls.
    count, keys = len(keys), np.concatenate([keys, _mix(keys)])
    sizes = np.array([(shape if shape >= 1 else shape + 1) - 1 / 3 for shape in (a, b)])
    constants = np.array([sizes, np.sqrt(9 * sizes), np.log(sizes)]).repeat(count, axis=1)
    logs, waiting, attempt = np.empty(len(keys)), np.arange(len(keys)), 0
    while len(waiting):
        first, second, test = uniform(keys[waiting], 3, 1 + 3 * attempt).T
        x, (d, spread, log_d) = np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second), constants
        root = np.maximum(1 + x / spread, 1e-100)
        log_v = 3 * np.log(root)
        logs[waiting] = log_d + log_v
        rejected = (np.log(test) >= x * x / 2 + d - d * root * root * root + d * log_v).nonzero()[0]
        waiting, constants, attempt = waiting[rejected], constants[:, rejected], attempt + 1
    for half, shape in ((slice(count), a), (slice(count, None), b)):
        if shape < 1:
            logs[half] += np.log(uniform(keys[half], 1)[:, 0]) / shape
    return 0.5 + 0.5 * np.tanh((logs[:count] - logs[count:]) / 2)
