"""The one way into a lake."""

import contextlib
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.util import Finalize
from typing import NamedTuple, Self

import numpy as np

from ..schema.block import episode_block
from ..schema.episode import Episode, checked_episode, steps_digest
from ..schema.format.changes import removal, rewritten
from ..schema.format.index import EpisodeIndex
from ..schema.format.likeness import distinct_ids
from ..schema.format.manifest import Change, DataFile, Manifest, Segment
from ..schema.format.segments import SegmentPool, Staged, partitions
from ..schema.format.transaction import Transaction
from ..schema.ids import content_key, episode_id, split_id
from ..schema.labels import label_kinds, merge_label_kinds
from ..schema.storage import Location, open_store


class Swap(NamedTuple):
    """What a commit did: the segments that it added, the content keys of their files, and the ids that went."""

    added: list[Segment]
    contents: set[str]
    removed: set[str]


class Writer:
    """Adds episodes to a lake, making it if need be. They land together, at `commit` or when the block ends.

    An exception in the block discards what was added since the last commit. Outside a block, a writer commits when it
    is closed or dropped, or when the program ends, unless an exception ended it. Equal episodes are all kept.

    An episode that was read from a lake keeps its id, and is passed over if this lake has it already. If its steps were
    edited, or a view gave it other columns, it is checked again and gets an id of its own. If its total was the sum of
    its objectives, it is summed again.
    """

    _makes_empty_lake, _is_in_block = True, False
    _waiting: "tuple[int, Finalize] | None" = None
    """While episodes wait for a commit: the process that added them, and what commits them at its end."""

    def __init__(self, into: Location, *, partition_by: Sequence[str] = ()) -> None:
        names = [partition_by] if isinstance(partition_by, str) else list(partition_by)
        self._transaction = Transaction(open_store(into), partition_by=names, create=self._makes_empty_lake)
        self._index = EpisodeIndex(self._transaction.store)
        self._pool = SegmentPool(self._transaction.stage, self._transaction.manifest.partition_by)
        self._label_kinds: dict[str, str] | None = None
        self._numbered: Counter[str] = Counter()
        self._closed = False

    def __del__(self) -> None:
        if self._waiting and self._waiting[0] == os.getpid():
            self.close()

    def __enter__(self) -> Self:
        self._is_in_block = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._release()

    def add(self, episode: Episode) -> None:
        """Add a copy of the episode, so that its arrays may be reused.

        A label that could not be kept exactly is refused, and the other episodes stay. That is a whole number beyond 64
        bits, or one beyond 2**53 in a label that also holds floats.
        """
        self._check_open()
        if not isinstance(episode, Episode):
            raise TypeError(f"Writer.add takes a trajlake.schema.Episode, not a {type(episode).__name__}.")
        self._add_checked([checked_episode(episode)])

    def _add_checked(self, episodes: Sequence[Episode]) -> None:
        """All of them or none. They must fit into one block."""
        numbered, ids = Counter[str](), []
        for episode in episodes:
            content = _content_key(episode) if episode.id is None else ""
            ids.append(episode.id or episode_id(content, self._numbered[content] + numbered[content]))
            numbered.update([content] if content else [])
        block = episode_block(episodes, ids)
        partitions(block, self._transaction.manifest.partition_by)
        known = self._index.label_kinds(self._latest()) if self._label_kinds is None else self._label_kinds
        self._label_kinds = merge_label_kinds(known, label_kinds(block.labels))
        self._numbered.update(numbered)
        with self._releasing_on_error():
            self._pool.append(block)
        # Unlike atexit, this also runs in a child of multiprocessing, and never in a fork.
        self._waiting = self._waiting or (os.getpid(), Finalize(None, _at_exit, [weakref.ref(self)], exitpriority=-1))

    def commit(self) -> None:
        """Make all that was added visible to readers, and safe from a crash.

        If this raises, nothing was committed. There is one exception, which the error names: when object storage stops
        answering at that very moment, the commit may have landed. If the disk fills after the commit has landed, you
        get a warning and no error, and the next writer finishes the work.
        """
        self._check_open()
        with self._releasing_on_error():
            if (staged := self._pool.finish()).segments:
                self._commit_staged(staged)
        self._numbered.clear()
        self._stop_waiting()

    def close(self) -> None:
        """Commit, and let go of the lake."""
        if not self._closed:
            self.commit()
            self._release()

    def _latest(self) -> Manifest:
        return self._index.latest(self._transaction.refresh)

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("This Writer is closed. Open a new one.")

    @contextlib.contextmanager
    def _releasing_on_error(self) -> Iterator[None]:
        """Rows may be half written, so nothing more may be committed."""
        try:
            yield
        except BaseException:
            self._release()
            raise

    def _stop_waiting(self) -> None:
        if self._waiting:
            self._waiting[1].cancel()
            self._waiting = None

    def _release(self) -> None:
        self._stop_waiting()
        if not self._closed:
            self._closed = True
            self._pool.close()
            self._transaction.close()

    def _commit_staged(
        self,
        staged: Staged,
        outdated: Callable[[Manifest], set[str]] | None = None,
        *,
        logs: dict[str, DataFile | None] | None = None,
    ) -> Swap:
        """Swap the episodes that `outdated` names for the staged ones that the lake lacks.

        `ingest` calls this with what its tasks have staged.
        """
        stage, index = self._transaction.stage, self._index
        if not (staged.segments or logs or self._transaction.manifest.segments):
            return Swap([], set(), set())
        swap, staged_ids = Swap([], set(), set()), [index.ids_in(segment) for segment in staged.segments]

        def plan(manifest: Manifest) -> Change | None:
            nonlocal swap
            added, leaving = list[Segment](), outdated(manifest) if outdated else set[str]()
            taken = index.present(manifest, (name for ids in staged_ids for name in ids)) - leaving
            renamed = self._numbered_after(manifest, taken)
            numbered = [[renamed.get(name) or name for name in own] for own in staged_ids]
            distinct = distinct_ids(index, manifest, staged.segments, numbered, taken)
            if distinct != numbered:
                taken |= index.present(manifest, (name for ids in distinct for name in ids)) - leaving
            for segment, own, ids in zip(staged.segments, staged_ids, distinct, strict=True):
                kept = np.array([not (name in taken or taken.add(name)) for name in ids])
                layout = staged.layouts[segment.layout]
                added += rewritten(stage, manifest, segment, layout, kept, None if ids == own else ids)
            change = removal(stage, manifest, index, leaving)
            # Read now: once committed, these files may be compacted and vacuumed at any moment.
            swap = Swap(added, set() if self._numbered else index.contents(added), leaving)
            if not (added or change.drop or logs):
                return None
            merge_label_kinds(index.label_kinds(manifest), staged.labels)
            return replace(
                change, add=(*change.add, *added), layouts=staged.layouts, labels=staged.labels, logs=logs or {}
            )

        self._transaction.commit(plan)
        return swap

    def _numbered_after(self, manifest: Manifest, taken: set[str]) -> dict[str, str]:
        """New ids for the episodes that were numbered here, where the lake has equal ones already."""
        ours = [(content, number) for content, count in self._numbered.items() for number in range(count)]
        if taken.isdisjoint(episode_id(*parts) for parts in ours):
            return {}
        highest = dict(sorted(map(split_id, self._index.of_contents(manifest, self._numbered))))
        return {episode_id(key, n): episode_id(key, n + highest.get(key, -1) + 1) for key, n in ours}


class IngestWriter(Writer):
    """Makes its lake only with the first commit, so that an ingest which fails leaves none."""

    _makes_empty_lake = False


def _at_exit(reference: "weakref.ref[Writer]") -> None:
    """A program that failed will be run again, and would then double the episodes that it had got to."""
    # In a child of multiprocessing the exception is still under way. A prompt outlives the one that it last showed.
    error = sys.exception() or (None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
    if (writer := reference()) is not None and not writer._is_in_block:
        writer.__exit__(None if error is None or isinstance(error, SystemExit) else type(error))
    elif writer is not None:  # A daemon thread may be in the middle of an `add`.
        writer._stop_waiting()


def _content_key(episode: Episode) -> str:
    described = [episode.layout.id, len(episode), episode.source, episode.terminated, episode.truncated, episode.labels]
    return content_key(steps_digest(episode, described))
