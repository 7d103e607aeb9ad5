"""The lake that logs go into: what it holds of them, and the commit that swaps one's episodes."""

from collections.abc import Collection

import numpy as np

from ...schema.block import Block
from ...schema.format.history import manifest_or_empty
from ...schema.format.index import EpisodeIndex
from ...schema.format.manifest import Manifest
from ...schema.format.segments import SegmentPool, partitions
from ...schema.format.transaction import check_partitions
from ...schema.storage import Store
from ..options import Options
from ..report import Reading
from ..vocabulary import Vocabulary
from ..writer import IngestWriter
from .records import Held, Part, Record, Records, dropped, stage_record
from .rows import id_start


class OvertakenError(Exception):
    """Another ingest changed the lake's logs meanwhile, so the log has to be worked out again."""


class Destination:
    def __init__(self, store: Store, options: Options) -> None:
        self._store, self._options = store, options
        self._index, self._records = EpisodeIndex(store), Records(store)
        self._manifest = self._index.latest(lambda: manifest_or_empty(store, options.partition_by))
        check_partitions(store, self._manifest, options.partition_by)
        self._writer: IngestWriter | None = None

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def records(self) -> list[Record]:
        if self._writer:
            self._manifest = self._index.latest(self._writer._transaction.refresh)
        return self._records.live(self._manifest, self._index)

    def readings(self, record: Record) -> list[Held]:
        return self._records.readings(self._manifest, record)

    def tables_among(self, parts: Collection[Part]) -> set[str]:
        """The content keys of those files, or of their earlier content, that were ingested as tables of steps."""
        ours = {key for part in parts for key in (part.content, part.place)}
        return {key for key, source in self._index.sources(self._manifest).items() if {key, source.place} & ours}

    def unrecorded_twins(self, ids: list[str]) -> list[str]:
        """Other episodes that begin as these do, and that no record here knows, as in a copy of part of a lake."""
        starts = set(map(id_start, ids))
        known = {*ids, *(name for record in self._records.of(self._manifest) for name in record.ids)}
        stored = self._index.ids(self._manifest).to_pylist()
        return [name for name in stored if id_start(name) in starts and name not in known]

    def swap(
        self, old: list[Record], tables: set[str], record: Record, held: list[Held], block: Block
    ) -> tuple[int, int, int]:
        """Put `record` and its episodes in the place of `old` and of `tables`.

        Returns how many episodes and steps were added, and how many episodes went.
        """
        manifest, index, options = self._manifest, self._index, self._options
        partitions(block, manifest.partition_by)
        block, _ = Vocabulary(index.label_kinds(manifest), manifest.layouts).fit(block, Reading())
        before = {name for earlier in old for name in earlier.ids}
        outdated = before - set(record.ids)
        # One that the log gave before and the lake lacks was removed on purpose.
        skipped = index.present(manifest, record.ids) | (set() if options.rescan else before)
        new = np.flatnonzero([name not in skipped for name in record.ids])

        def leaving(now: Manifest) -> set[str]:
            if now.logs != manifest.logs:
                raise OvertakenError
            return index.present(now, outdated) | index.of_contents(now, tables)

        if options.dry_run or (old == [record] and not len(new) and not tables):
            return len(new), int(block.lengths[new].sum()), len(leaving(manifest))
        self._writer = self._writer or IngestWriter(self._store.root, partition_by=options.partition_by)
        stage = self._writer._transaction.stage
        with SegmentPool(stage, self._writer._transaction.manifest.partition_by) as pool:
            if len(new):
                pool.append(block.take(new))
            staged = pool.finish()
        logs = self._records.dead_entries(manifest, index) | dropped(old) | stage_record(stage, record, held)
        added, _, removed = self._writer._commit_staged(staged, leaving, force=options.force, logs=logs)
        return sum(s.episode_count for s in added), sum(s.step_count for s in added), len(removed)
