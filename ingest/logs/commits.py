"""The lake that logs go into: what it holds of them, and the commit that swaps their readings and episodes."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from ...schema.block import Block
from ...schema.format.files import MissingError, read_table
from ...schema.format.history import manifest_or_empty
from ...schema.format.index import EpisodeIndex, among
from ...schema.format.logs import READINGS, Log, read_logs, stage_log
from ...schema.format.manifest import DataFile, Manifest
from ...schema.format.segments import END_TIME, START_TIME, SegmentPool, partitions
from ...schema.format.transaction import check_partitions
from ...schema.labels import is_reserved
from ...schema.layout import TIME
from ...schema.storage import Store
from ..reading import Reading
from ..vocabulary import Vocabulary
from ..writer import IngestWriter
from .sheets import LogFile
from .storage import stage_sheets, stored_files

T = TypeVar("T")


class _OvertakenError(Exception):
    """Another writer changed a log meanwhile, so it has to be worked out again."""


@dataclass
class Update:
    """A log as the lake has it, and as it is to be. With no `files`, it goes."""

    before: Log
    after: Log
    files: list[LogFile]
    block: Block | None = None
    """All its episodes."""
    leaving: set[str] = field(default_factory=set)
    """Episodes that it takes the place of, other than its own."""
    added: int = 0
    steps: int = 0
    replaced: int = 0
    nulled: set[str] = field(default_factory=set)
    """Labels that were computed for an episode that has changed."""


class LogLake:
    """Makes the lake only with the first commit."""

    def __init__(self, store: Store, partition_by: tuple[str, ...] = ()) -> None:
        self.store, self.index, self._partition_by = store, EpisodeIndex(store), partition_by
        self._writer: IngestWriter | None = None
        self._records: dict[DataFile, Log] = {}
        self._refresh()
        check_partitions(store, self.manifest, partition_by)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def _refresh(self) -> None:
        def latest() -> Manifest:
            return (
                self._writer._transaction.refresh()
                if self._writer
                else manifest_or_empty(self.store, self._partition_by)
            )

        self.manifest = self.index.latest(latest)

    def attempt(self, work: Callable[[], T]) -> T:
        """What `work` gives. It begins again whenever another writer has got in its way."""
        while True:
            before = self.manifest
            try:
                return work()
            except (_OvertakenError, MissingError) as error:
                self._refresh()
                if isinstance(error, MissingError) and self.manifest.commit == before.commit:
                    raise

    def logs(self) -> list[Log]:
        """One of format 2 is known only while any of its episodes is in the lake."""
        named = {name: file for name, file in self.manifest.logs.items() if not name.endswith(READINGS)}
        unread = {name: file for name, file in named.items() if file not in self._records}
        self._records |= zip(unread.values(), read_logs(self.store, replace(self.manifest, logs=unread)), strict=True)
        return [
            log for log in map(self._records.__getitem__, named.values()) if not log.counts or self.present(log.ids)
        ]

    def present(self, ids: Sequence[str]) -> set[str]:
        return self.index.present(self.manifest, ids)

    def files(self, log: Log) -> list[LogFile]:
        return list(stored_files(self.store, self.manifest, log))

    def commit(self, updates: Sequence[Update], *, rescan: bool = False, dry_run: bool = False) -> None:
        """All of them or none. Each is told its counts."""
        manifest, index = self.manifest, self.index
        outdated = [self.present([*(set(u.before.ids) - set(u.after.ids)), *u.leaving]) for u in updates]
        blocks = [self._arriving(u, set().union(*outdated), rescan=rescan) for u in updates]
        for update, gone, block in zip(updates, outdated, blocks, strict=True):
            update.replaced, update.added = len(gone), len(block or ())
            update.steps = block.step_count if block else 0
        is_same = all(u.after == u.before and all(file.version.key for file in u.files) for u in updates)
        if dry_run or (is_same and not any(blocks) and not any(outdated)):
            return
        writer = self._writer = self._writer or IngestWriter(self.store.root, partition_by=self._partition_by)
        stage, gone = writer._transaction.stage, set[str]().union(*outdated)
        with SegmentPool(stage, writer._transaction.manifest.partition_by) as pool:
            pool.append(*filter(None, blocks))
            staged = pool.finish()
        entries: dict[str, DataFile | None] = {}
        staying = set[str]()
        for update in (update for update in updates if update.files):
            versions = []
            for version, sheets, _ in update.files:
                if not version.key:
                    version = replace(version, key=secrets.token_hex(8) + READINGS)
                    entries[version.key] = stage_sheets(stage, sheets)
                versions.append(version)
            log = replace(update.after, versions=versions)
            entries[log.key] = stage_log(stage, log)
            staying |= log.names()
        entries |= dict.fromkeys({n for u in updates for n in u.before.names() if n in manifest.logs} - staying)
        holders = index.holding(manifest, gone)

        def leaving(now: Manifest) -> set[str]:
            # The labels that new episodes take over may have changed too.
            if now.logs != manifest.logs or index.holding(now, gone) != holders:
                raise _OvertakenError
            return gone

        writer._commit_staged(staged, leaving, logs=entries)
        self._refresh()

    def _arriving(self, update: Update, outdated: set[str], *, rescan: bool) -> Block | None:
        """Its episodes that the lake is to gain, as the lake can take them."""
        if update.block is None:
            return None
        manifest, own = self.manifest, self.present(update.before.ids)
        # One that the log gave before and the lake lacks was removed on purpose, unless all were.
        skipped = self.present(update.after.ids) | set(update.before.ids if own and not rescan else ())
        if not len(new := np.flatnonzero([name not in skipped for name in update.after.ids])):
            return None
        block = self._with_constants(update.block.take(new), outdated & {*update.before.ids, *update.leaving}, update)
        partitions(block, manifest.partition_by)
        # The log's own earlier spellings have no say, or the order of its files would.
        holders = self.index.holding(manifest, own)
        others = {s.layout: manifest.layouts[s.layout] for s in manifest.segments.values() if s not in holders}
        return Vocabulary(self.index.label_kinds(manifest), others).fit(block, Reading())[0]

    def _with_constants(self, block: Block, outdated: set[str], update: Update) -> Block:
        """Each episode keeps the constant labels on which the outdated ones that it overlaps agree."""
        earlier: list[dict[str, Any]] = []
        for segment in self.index.holding(self.manifest, outdated) if self.manifest.labels else ():
            table = read_table(self.store, segment.episodes)
            earlier += table.filter(among(table["episode_id"], outdated)).to_pylist() if segment.clock else []
        names = {name for row in earlier for name, value in row.items() if not is_reserved(name) and value is not None}
        names -= {name for name in update.before.labels if name not in self.manifest.constants}
        if not names:
            return block
        ends = np.cumsum(block.lengths)
        firsts, lasts = (block.read(steps)[TIME].view(np.int64) for steps in (ends - block.lengths, ends - 1))
        starts, stops = (np.array([row[column] for row in earlier]) for column in (START_TIME, END_TIME))
        labels = {name: block.labels.get(name, np.full(len(block), None)).copy() for name in sorted(names)}
        for index, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
            overlapping = [earlier[row] for row in np.flatnonzero((starts <= last) & (first <= stops))]
            for name, column in labels.items():
                values = {row.get(name) for row in overlapping} - {None}
                if len(values) == 1 and self.manifest.constants.get(name):
                    column[index] = values.pop()
                elif values and column[index] is None:
                    update.nulled.add(name)
        return replace(block, labels=block.labels | labels)
