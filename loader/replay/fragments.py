"""Holding rollout fragments for on-policy learning."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...schema.errors import optional_number, whole_number
from ...schema.fragments import FragmentIndex, FragmentMetadata, SampleFragment
from ...schema.trees import map_leaves
from .source import check_sample

if TYPE_CHECKING:
    from ..pytorch.tensors import Device


@dataclass
class _Held:
    fragment: SampleFragment
    model_version: int
    uses: int = 0


class FragmentBuffer:
    """The newest `capacity` fragments of the present session. It takes no fragment twice.

    A fragment leaves when it has been sampled `max_reuse` times, or is more than `max_staleness` versions behind the
    newest that `add` or `set_model_version` has told of. A new session evicts everything, and late fragments of an old
    one are refused.
    """

    def __init__(
        self, capacity: int, *, max_staleness: int | None = None, max_reuse: int | None = None, seed: int = 0
    ) -> None:
        self.capacity = whole_number("capacity", capacity)
        self.max_staleness = optional_number("max_staleness", max_staleness, 0)
        self.max_reuse = optional_number("max_reuse", max_reuse)
        self.session_id: str | None = None
        self.model_version: int | None = None
        self._rng = np.random.default_rng(seed)
        self._lock = threading.Lock()
        self._held: dict[FragmentIndex, _Held] = {}
        self._ended_sessions: set[str] = set()
        # By worker: every id below the count has been seen, and those in the set.
        self._seen: dict[str, tuple[int, set[int]]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def add(self, fragment: SampleFragment, metadata: FragmentMetadata) -> bool:
        """Add a fragment, unless it is stale, of an ended session, or was seen before. Returns whether it was taken."""
        if fragment.index != FragmentIndex(metadata.worker_uuid, metadata.fid_in_worker):
            raise ValueError(f"This metadata is not that of fragment {fragment.index}: {metadata}.")
        with self._lock:
            if metadata.session_id in self._ended_sessions:
                return False
            self._advance(metadata.model_version, metadata.session_id)
            if not self._is_new(fragment.index) or self._is_stale(metadata.model_version):
                return False
            self._held[fragment.index] = _Held(fragment, metadata.model_version)
            if len(self._held) > self.capacity:
                del self._held[next(iter(self._held))]
            return True

    def set_model_version(self, model_version: int, session_id: str | None = None) -> None:
        """Tell of the learner's progress. A new session id evicts everything."""
        with self._lock:
            if session_id in self._ended_sessions:
                raise ValueError(f"The session {session_id!r} has ended. Use a new session id.")
            self._advance(model_version, self.session_id if session_id is None else session_id)

    def sample(self, n: int) -> list[SampleFragment]:
        """`n` different fragments."""
        with self._lock:
            check_sample(self, n, len(self._held), False)
            held = list(self._held.values())
            chosen = [held[number] for number in self._rng.choice(len(held), n, replace=False)]
            for item in chosen:
                item.uses += 1
                if item.uses == self.max_reuse:
                    del self._held[item.fragment.index]
            return [item.fragment for item in chosen]

    def _advance(self, model_version: int, session_id: str | None) -> None:
        if self.session_id not in (None, session_id):
            self._ended_sessions.add(self.session_id or "")
            self._held, self._seen, self.model_version = {}, {}, None
        self.session_id = session_id
        if self.model_version is None or model_version > self.model_version:
            self.model_version = model_version
            self._held = {index: item for index, item in self._held.items() if not self._is_stale(item.model_version)}

    def _is_stale(self, model_version: int) -> bool:
        return self.max_staleness is not None and (self.model_version or 0) - model_version > self.max_staleness

    def _is_new(self, index: FragmentIndex) -> bool:
        count, others = self._seen.get(index.worker_uuid, (0, set[int]()))
        if index.fid_in_worker < count or index.fid_in_worker in others:
            return False
        others.add(index.fid_in_worker)
        while count in others:
            others.remove(count)
            count += 1
        self._seen[index.worker_uuid] = count, others
        return True


class FragmentDataDict(dict[FragmentIndex, Any]):
    """Data of one's own for each fragment, such as advantages: arrays, tensors, or nested dicts and lists of them."""

    def format_batch(self, fragments: Sequence[SampleFragment], device: "Device") -> Any:
        """The fragments' data in the same nesting, each leaf stacked along a new first axis on `device`."""
        if not fragments:
            raise ValueError("format_batch needs at least one fragment.")

        from ..pytorch.tensors import stacked

        def joined(*leaves: Any) -> Any:
            return list(leaves) if leaves[0] is None or isinstance(leaves[0], str) else stacked(leaves, device)

        return map_leaves(joined, *(self[fragment.index] for fragment in fragments))
