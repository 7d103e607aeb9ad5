"""A sum tree that is wide and shallow, so that NumPy walks it in a few calls."""

import numpy as np

from ...schema.arrays import Floats, Indices
from ..compiling import KernelChoice, compiled

_WIDTH = 16
_TOP = 4096
_kernel = KernelChoice()


class SumTree:
    """Sums are recomputed from their children, never adjusted, so rounding does not build up."""

    def __init__(self, leaves: Floats) -> None:
        self._levels = [leaves.astype(np.float64)]
        while len(self._levels[-1]) > _TOP:
            self._levels[-1] = np.pad(self._levels[-1], (0, -len(self._levels[-1]) % _WIDTH))
            self._levels.append(self._levels[-1].reshape(-1, _WIDTH).sum(axis=1))

    @property
    def leaves(self) -> Floats:
        return self._levels[0]

    @property
    def has_mass(self) -> bool:
        return bool(self._levels[-1][0] or self._levels[-1].any())

    def set(self, index: Indices, values: Floats | float) -> None:
        if _kernel.use_compiled(len(index)):
            return compiled("replay.compiled").update(
                tuple(self._levels), index, values if isinstance(values, np.ndarray) else np.full(len(index), values)
            )
        self.leaves[index] = values
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            index = index // _WIDTH
            if len(index) > _TOP:
                index = np.unique(index)
            parents[index] = np.einsum("ij->i", children.reshape(-1, _WIDTH).take(index, axis=0))

    def find(self, draws: Floats) -> Indices:
        """A leaf for each column of `draws` [depth, n], in [0, 1), with odds by its value."""
        if _kernel.use_compiled(draws.shape[1]):
            return compiled("replay.compiled").find(tuple(self._levels), draws)
        cumulative = self._levels[-1].cumsum()
        index = cumulative.searchsorted(draws[0] * cumulative[-1], side="right")
        for level, fresh in zip(self._levels[-2::-1], draws[1:], strict=True):
            cumulative = level.reshape(-1, _WIDTH).take(index, axis=0).cumsum(axis=1)
            # A fresh draw against this node's own total can never land on a child of zero.
            index = index * _WIDTH + (cumulative > (fresh * cumulative[:, -1])[:, None]).argmax(axis=1)
        return index

    @property
    def depth(self) -> int:
        return len(self._levels)
