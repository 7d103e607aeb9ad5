"""`Mix`: several replay sources at fixed shares of each batch."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from ...schema.errors import DataError, listing
from ..processes import distributed_rank
from ..sampling.state import STATE_VERSION, check_state
from .fragments import FragmentBuffer
from .source import ReplaySource, check_sample

if TYPE_CHECKING:
    from ..pytorch.tensors import Tensors


class Mix(ReplaySource):
    """Fills each batch from several sources, at fixed shares. `sources` has a pair (source, share) for each.

    What a share leaves over after whole rows is carried to the next batch, so shares are exact over time. While a
    source is empty, the others take its share. Floats get the first source's dtype.

    If any source is prioritized, batches have `index` and `weight`, which are -1 and 1 for the other sources' rows.
    They also have `source`, the position of each row's source, which tells whose `index` it holds. Where that source is
    itself a Mix, `leaf_source` is the position among all sources that are no Mix, depth first.
    """

    def __init__(self, sources: Sequence[tuple[ReplaySource, float]], seed: int = 0) -> None:
        sources = list(sources)
        _check_sources(sources)
        self.sources = [source for source, _ in sources]
        shares = [share for _, share in sources]
        if not all(0 <= share < math.inf for share in shares) or not any(shares):
            raise ValueError(f"Shares must be finite, not negative and not all zero; they are {shares}.")
        # As written, since 0.29 * 100 falls short of 29 in floats.
        self._shares = [Fraction(str(share)) for share in shares]
        self._owed = [Fraction(0)] * len(shares)
        self._live: list[int] = []
        self._rng = np.random.default_rng(seed)
        inner = [isinstance(source, Mix) and source._is_prioritized for source in self.sources]
        self._is_prioritized: bool = any(inner) or any(getattr(s, "alpha", None) is not None for s in self.sources)
        self._names_leaves = any(inner)
        self._first_leaves = np.cumsum([0, *(s._first_leaves[-1] if isinstance(s, Mix) else 1 for s in self.sources)])
        self._ours = [source for source in self.sources if isinstance(source, ReplaySource)]
        self._can_change = any(getattr(source, "_can_change", True) for source in self.sources)

    def __len__(self) -> int:
        return sum(map(len, self.sources))

    def __repr__(self) -> str:
        parts = (f"{float(share):g} of {source!r}" for source, share in zip(self.sources, self._shares, strict=True))
        return f"Mix({', '.join(parts)})"

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values: where its own draws and those of its sources stand. Save a buffer's rows with `save`."""
        self._check_no_worker_drew()
        return self._state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state_dict` was taken."""
        before = self._state()
        try:
            self._restore(state)
        except DataError:
            self._restore(before)
            raise
        self._forget_workers()

    def _settings(self) -> dict[str, Any]:
        return {"shares": list(map(str, self._shares)), "kinds": [type(source).__name__ for source in self.sources]}

    def _state(self) -> dict[str, Any]:
        own = {
            "owed": list(map(str, self._owed)),
            "live": list(self._live),
            "sources": [s._state() for s in self._ours],
        }
        return {"format": STATE_VERSION, **self._settings(), **super()._state(), **own}

    def _restore(self, state: Mapping[str, Any]) -> None:
        check_state(state, "Mix", self._settings())
        for source, inner in zip(self._ours, state["sources"], strict=True):
            source._restore(inner)
        super()._restore(state)
        self._owed, self._live = list(map(Fraction, state["owed"])), list(state["live"])

    def _follow_rank(self) -> None:
        if ranks := distributed_rank():
            self._move_to_rank(ranks[0])

    def _move_to_rank(self, rank: int) -> None:
        """Its own draws only order the rows, and stay the same on all ranks."""
        for source in self._ours:
            if isinstance(source, Mix) or source._rank != rank:
                source._move_to_rank(rank)

    def _reseed(self, seed: int) -> None:
        super()._reseed(seed)
        for number, source in enumerate(self._ours):
            source._reseed(seed + (number + 1 << 32))

    def sample(self, n: int, *, replace: bool = True) -> "Tensors":
        """A dict of tensors with `n` rows."""
        from ..pytorch.tensors import shuffled_together

        self._follow_rank()
        live = [number for number, source in enumerate(self.sources) if self._shares[number] and len(source)]
        if not live:
            raise ValueError("Cannot sample from this Mix: every source that has a share is empty.")
        check_sample(self, n, len(self), True)
        total = sum(self._shares[number] for number in live)
        owed = {i: (self._owed[i] if live == self._live else 0) + int(n) * self._shares[i] / total for i in live}
        counts = _whole_rows(owed, int(n))
        parts = [self._sample_one(number, count, replace) for number, count in counts.items() if count]
        _check_alike(parts)
        batch = shuffled_together(parts, self._rng.permutation(n))
        self._live, self._owed = live, [Fraction(owed.get(i, 0) - counts.get(i, 0)) for i in range(len(self.sources))]
        return batch

    def _sample_one(self, number: int, count: int, replace: bool) -> "Tensors":
        part = self.sources[number].sample(count, replace=replace)
        if not self._is_prioritized:
            return part
        neutral = self._tensors({"index": np.full(count, -1), "weight": np.ones(count, np.float32)})
        placed = self._tensors({"source": np.full(count, number)})
        if self._names_leaves:
            inner = part.get("leaf_source", part.get("source")) if isinstance(self.sources[number], Mix) else None
            placed["leaf_source"] = (placed["source"] * 0 if inner is None else inner) + int(self._first_leaves[number])
        return neutral | part | placed


def _check_sources(pairs: list[Any]) -> None:
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"A Mix takes pairs, as in [(offline, 0.75), (online, 0.25)], not a {type(pair).__name__}.")
        if isinstance(pair[0], FragmentBuffer) or not hasattr(pair[0], "sample"):
            raise TypeError(
                f"A Mix draws from Transitions, ReplayBuffers and Mixes, not from a {type(pair[0]).__name__}. To set "
                "the shares of windows or samples, give the episodes weights with lake.boost."
            )
    for name in ("obs_keys", "action_keys"):
        orders = {tuple(getattr(source, name, ())) for source, _ in pairs}
        if len(orders) > len(set(map(frozenset, orders))):
            raise DataError(
                f"These sources have the same {name} in different orders, so a batch would mix up their columns. Put "
                "their episodes in one lake, where columns are united by name, and set the shares with lake.boost."
            )


def _whole_rows(owed: dict[int, Fraction], n: int) -> dict[int, int]:
    """Counts that add up to `n`. The rows left over go to the sources that are owed most."""
    counts = {number: max(0, math.floor(amount)) for number, amount in owed.items()}
    while (excess := sum(counts.values()) - n) != 0:
        if excess < 0:
            counts[max(counts, key=lambda i: owed[i] - counts[i])] += 1
        else:
            counts[min((i for i in counts if counts[i]), key=lambda i: owed[i] - counts[i])] -= 1
    return counts


def _check_alike(parts: "list[Tensors]") -> None:
    for part in parts[1:]:
        if differing := part.keys() ^ parts[0].keys():
            raise ValueError(
                f"The sources of a Mix need the same fields, but only some have {listing(sorted(differing))}."
            )
        for name, values in part.items():
            if len(shapes := {tuple(values.shape[1:]), tuple(parts[0][name].shape[1:])}) > 1:
                raise ValueError(f"The sources of a Mix disagree on the shape of {name!r}: {listing(sorted(shapes))}.")
