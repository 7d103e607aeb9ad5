"""Changing a lake: stage, claim a commit number, retire, publish."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Self

from ..errors import DataError, listing
from ..labels import check_label_names
from ..layout import check_distinct
from ..storage import Store
from .manifest import (
    CHECKPOINTS,
    CLOCK_VERSION,
    COMMITS,
    FIRST_VERSION,
    FORMAT_KEY,
    STAGING,
    Change,
    Manifest,
    catch_up,
    data_file,
    encode_format,
    encode_record,
    load_manifest,
    numbered,
    read_record,
)
from .staging import Lease, Stage, dead_writers, discard

_CHECKPOINT_EVERY = 100  # So that opening a lake reads at most this many commits.


class Transaction:
    """One writer's hold on a lake. Any number may be open at once, in any processes.

    With `partition_by`, even an empty one, a lake is made where there is none: at once with `create`, and otherwise
    by the first commit.
    """

    def __init__(self, store: Store, *, partition_by: Sequence[str] | None = None, create: bool = True) -> None:
        self.store = store
        self._is_unmade = partition_by is not None and not store.exists(FORMAT_KEY)
        if self._is_unmade:
            _check_new_lake(store, partition_by or ())
            self.manifest, self._absent = Manifest(tuple(partition_by or ())), store.absent_folders(STAGING)
        else:
            self.manifest = load_manifest(store)
        self._lease = Lease(store)
        self.stage = Stage(store, self._lease.writer)
        try:
            if self._is_unmade and create:
                self._make()
            check_partitions(store, self.manifest, partition_by or ())
            # In this order: a writer may have claimed a commit just before it died.
            dead = dead_writers(store) - {self.stage.writer}
            self.refresh()
            discard(store, dead)
        except BaseException:
            self._lease.release()
            with contextlib.suppress(OSError):
                discard(store, {self.stage.writer})
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            # If a claimed commit cannot be finished now, its staged files must stay for the next writer.
            with contextlib.suppress(OSError):
                self.refresh()
                discard(self.store, {self.stage.writer})
        finally:
            self._lease.release()
            for folder in self._absent if self._is_unmade else ():
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def _make(self) -> None:
        """Another writer may be first, and its lake is then this one."""
        self._create(FORMAT_KEY, encode_format(FIRST_VERSION, self.manifest.partition_by))
        self.manifest, self._is_unmade = load_manifest(self.store), False

    def refresh(self) -> Manifest:
        """Move to the last commit, and finish it if its writer has not."""
        self.manifest = catch_up(self.store, self.manifest)
        self._finish(self.manifest.commit)
        return self.manifest

    def commit(self, plan: Callable[[Manifest], Change | None]) -> None:
        """Apply the change that `plan` makes for the current lake. It is asked again if another writer is faster."""
        if self._is_unmade:
            assumed = self.manifest.partition_by
            self._make()
            if self.manifest.partition_by != assumed:
                raise DataError(
                    f"{self.store.root} was made meanwhile, partitioned by {listing(self.manifest.partition_by)}, so "
                    "nothing was committed. Run again."
                )
        while True:
            before = self.refresh()
            change = plan(before)
            if change is None:
                return
            change = replace(change, layouts={k: v for k, v in change.layouts.items() if k not in before.layouts})
            after = before.after(change, before.commit + 1)
            if before.version < CLOCK_VERSION and any(segment.clock for segment in change.add):
                self._raise_version()
                after = replace(after, version=CLOCK_VERSION)
            if self._claim(before, change, after):
                break
        self.manifest = after
        self._finish(after.commit)
        if after.commit % _CHECKPOINT_EVERY == 0:
            self._create(numbered(CHECKPOINTS, after.commit), encode_record(after.as_change().to_json()))

    def _raise_version(self) -> None:
        self.store.write(key := self.stage.new_key("json"), encode_format(CLOCK_VERSION, self.manifest.partition_by))
        self.store.move(key, FORMAT_KEY)

    def _claim(self, before: Manifest, change: Change, after: Manifest) -> bool:
        old, new = ({file.path: file for file in manifest.files()} for manifest in (before, after))
        publish = [file for path, file in new.items() if path not in old]
        for file in publish:
            if not self.store.exists(file.staged):
                raise DataError(
                    f"{self.store.address(file.staged)} was staged but is not there, so nothing was committed. "
                    "Every worker must see the same lake: use a shared folder or object storage."
                )
        record = change.to_json() | {
            "writer": self.stage.writer,
            "time": round(time.time()),
            "retire": [asdict(file) for path, file in old.items() if path not in new],
            "publish": [asdict(file) for file in publish],
        }
        return self._create(numbered(COMMITS, after.commit), encode_record(record))

    def _finish(self, commit: int) -> None:
        """Every step may be repeated, also by several writers at once."""
        marker = numbered(COMMITS, commit, "done")
        if commit == 0 or self.store.exists(marker):
            return
        record = read_record(self.store, numbered(COMMITS, commit))
        for file in map(data_file, record["retire"]):
            self.store.move(file.path, file.retired)
        for file in map(data_file, record["publish"]):
            self.store.move(file.staged, file.path)
        self._create(marker, b"")

    def _create(self, key: str, content: bytes) -> bool:
        self.store.sync()
        created = self.store.create(key, content, via=self.stage.new_key("json"))
        self.store.sync()
        return created


def check_partitions(store: Store, manifest: Manifest, partition_by: Sequence[str]) -> None:
    if partition_by and tuple(partition_by) != manifest.partition_by:
        raise DataError(
            f"{store.root} is partitioned by {listing(manifest.partition_by)}, not {listing(partition_by)}, and that "
            "never changes. Leave out --partition-by (partition_by=), or make a new lake."
        )


def _check_new_lake(store: Store, partition_by: Sequence[str]) -> None:
    check_label_names(partition_by, partition=True)
    check_distinct(list(partition_by))
    taken = [folder for folder in ("steps", "episodes", COMMITS) if store.entries(folder)]
    # Asked again because another writer may have made the lake meanwhile.
    if taken and not store.exists(FORMAT_KEY):
        raise DataError(f"{store.root} is not a lake but has files in {taken[0]}/. Choose another folder.")
