"""Adding `Episode` objects to a lake."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from ..schema.episode import Episode
from ..schema.format.manifest import Change, Manifest
from ..schema.format.transaction import Transaction
from ..schema.labels import label_kind, merge_label_kinds
from ..schema.storage import Location, open_store
from .block import episode_block, episode_id, stored_block
from .changes import addition, restage, without_duplicates
from .registry import Registry, among, contents, shared
from .segments import SegmentPool, Staged, partitions


class Writer:
    """Adds episodes to a lake, making it if need be. They land together, at `commit` or when the block ends.

    An exception in the block discards what was added since the last commit. Equal episodes are all kept. An episode
    that was read from a lake keeps its id, and is passed over if this lake has that id.
    """

    def __init__(self, into: Location, *, partition_by: Sequence[str] = ()) -> None:
        names = [partition_by] if isinstance(partition_by, str) else list(partition_by)
        self._transaction = Transaction(open_store(into), partition_by=names)
        self._registry = Registry(self._transaction.store)
        self._pool = SegmentPool(self._transaction.stage, self._transaction.manifest.partition_by)
        self._label_kinds = self._transaction.manifest.labels
        self._numbered: Counter[str] = Counter()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._release()

    def add(self, episode: Episode) -> None:
        """The episode is copied, so its arrays may be reused."""
        if self._closed:
            raise ValueError("This Writer is closed. Open a new one.")
        if not isinstance(episode, Episode):
            raise TypeError(f"Writer.add takes a trajlake.schema.Episode, not a {type(episode).__name__}.")
        kinds = merge_label_kinds(self._label_kinds, {name: label_kind(v) for name, v in episode.labels.items()})
        content = _content_hash(episode) if episode.id is None else ""
        block = episode_block(episode, episode.id or episode_id(content, self._numbered[content]))
        partitions(block, self._transaction.manifest.partition_by)
        self._label_kinds = kinds
        if content:
            self._numbered[content] += 1
        try:
            self._pool.append(block)
        except BaseException:
            # Rows may be half written, so nothing more may be committed.
            self._release()
            raise

    def commit(self) -> None:
        """Make all that was added visible to readers, and safe from a crash."""
        if self._closed:
            raise ValueError("This Writer is closed. Open a new one.")
        try:
            staged = self._pool.finish()
            if staged.segments:
                self._transaction.commit(lambda manifest: self._plan(manifest, staged))
        except BaseException:
            self._release()
            raise
        self._numbered.clear()

    def close(self) -> None:
        """Commit, and let go of the lake."""
        if not self._closed:
            self.commit()
            self._release()

    def _release(self) -> None:
        if not self._closed:
            self._closed = True
            self._pool.close()
            self._transaction.close()

    def _plan(self, manifest: Manifest, staged: Staged) -> Change | None:
        stored = self._registry.ids(manifest.segments.values())
        present = shared(stored, self._registry.ids(staged.segments).to_pylist())
        fresh = [episode_id(content, n) for content, count in self._numbered.items() for n in range(count)]
        if not present.isdisjoint(fresh):
            # The lake has equal episodes already: number ours after them.
            stems = {identity.rpartition("-")[0] for identity in fresh}
            taken = sorted(stored.filter(among(contents(stored), stems)).to_pylist())
            next_free = {stem: int(number) + 1 for stem, _, number in (name.rpartition("-") for name in taken)}
            renamed = {name: _shifted(name, next_free) for name in fresh}
            present -= set(fresh)
            blocks = (stored_block(self._transaction.store, s, staged.layouts[s.layout]) for s in staged.segments)
            blocks = (
                block.with_about(episode_id=np.array([renamed.get(n, n) for n in block.about["episode_id"]], object))
                for block in blocks
            )
            staged = restage(self._transaction.stage, manifest, blocks)
        unique = without_duplicates(self._transaction.stage, manifest, self._registry, staged, present)
        return addition(manifest, unique)


def _shifted(identity: str, next_free: dict[str, int]) -> str:
    stem, _, number = identity.rpartition("-")
    return episode_id(stem[1:], int(number) + next_free.get(stem, 0))


def _content_hash(episode: Episode) -> str:
    described = [episode.layout.id, len(episode), episode.source, episode.terminated, episode.truncated, episode.labels]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for array in (*episode.columns.values(), *episode.final_columns.values()):
        digest.update(json.dumps(array.tolist()).encode() if array.dtype.kind in "UO" else array.tobytes())
    return digest.hexdigest()
