"""Changing a lake: stage, claim a commit number, retire, publish."""

import contextlib
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

from ..errors import DataError, counted, listing
from ..labels import check_label_names, stored_kinds
from ..layout import check_distinct
from ..patience import left_in_use, patiently
from ..storage import Store
from .files import at_latest
from .history import (
    catch_up,
    encode_format,
    encode_record,
    last_checkpoint,
    load_manifest,
    number_of,
    numbered,
    read_record,
)
from .manifest import (
    CHECKPOINTS,
    COMMITS,
    FORMAT_KEY,
    STAGING,
    VERSION,
    Change,
    DataFile,
    Manifest,
    data_file,
)
from .partitions import kept_apart
from .selections import with_pins
from .staging import Lease, Stage, abandoned, discard, is_committable
from .summaries import BACKLOG, summarise

_HISTORY_BYTES = 64 << 10  # Less is not worth a checkpoint.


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
        self._lease, self._is_in_doubt = Lease(store), False
        self.lingering: list[DataFile] = []
        """Files that have left the lake, but are in use and cannot be moved yet. The next commit retires them again."""
        self.stage = Stage(store, self._lease.writer)
        try:
            store.check_create(self.stage.new_key("probe"))
            if self._is_unmade and create:
                self._make()
            elif not self._is_unmade:
                self._tidy()
            check_partitions(store, self.manifest, partition_by or ())
        except BaseException:
            with contextlib.suppress(OSError):
                discard(self.stage)
            self._lease.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            # If a claimed commit cannot be finished now, or may yet land, its staged files stay for the next writer.
            with contextlib.suppress(OSError):
                self.refresh()
                if not self._is_in_doubt:
                    discard(self.stage)
        finally:
            self._lease.release()
            for folder in self._absent if self._is_unmade else ():
                with contextlib.suppress(OSError):
                    folder.rmdir()
        if self.lingering:
            warnings.warn(
                f"{self.store.root}: a program has {counted(len(self.lingering), 'old file')} of the lake open, which "
                "could not be moved away. trajlake no longer reads what they hold, but other programs would. Close "
                "it, then run: trajlake vacuum",
                stacklevel=2,
            )

    def _make(self) -> None:
        """Another writer may be first, and its lake is then this one."""
        self._create(FORMAT_KEY, encode_format(self.manifest.partition_by))
        self.manifest, self._is_unmade = load_manifest(self.store), False
        self._tidy()

    def _tidy(self) -> None:
        """Finish the last commit, and clear away what dead writers left.

        Their files are retired by a commit. So a writer that was alive after all either commits first, or finds them
        gone before it claims a number.
        """
        self.refresh()
        # A full disk must not keep a vacuum from starting.
        with contextlib.suppress(OSError):
            entries = abandoned(self.stage)
            if files := [DataFile(entry.key, entry.size, "") for entry in entries if is_committable(entry)]:
                self.commit(lambda _: Change(), retiring=files)
                self.refresh()
            keys = [file.retired for file in files] + [entry.key for entry in entries]
            left_in_use(self.store.delete, keys, wait=False)

    def refresh(self) -> Manifest:
        """Move to the last commit, and finish it if its writer has not."""
        self.manifest = catch_up(self.store, self.manifest)
        self._finish(self.manifest.commit)
        return self.manifest

    def commit(
        self, plan: Callable[[Manifest], Change | None], *, retiring: Sequence[DataFile] = (), only_merges: bool = False
    ) -> None:
        """Apply the change that `plan` makes for the current lake. It is asked again if another writer is faster.

        An error means that nothing was committed, unless it says otherwise. A change that `only_merges` segments harms
        no saved selection, so it pins none.
        """

        def pinning(manifest: Manifest) -> Change | None:
            change = plan(manifest)
            change = change and replace(change, add=kept_apart(self.store, change.add))
            return change if change is None or only_merges else with_pins(self.stage, manifest, change)

        if self._is_unmade:
            assumed = self.manifest.partition_by
            self._make()
            if self.manifest.partition_by != assumed:
                raise DataError(
                    f"{self.store.root} was made meanwhile, partitioned by {listing(self.manifest.partition_by)}, so "
                    "nothing was committed. Run again."
                )
        while True:
            change, before = at_latest(self.refresh, pinning), self.manifest
            if change is None:
                return
            layouts = {name: layout for name, layout in change.layouts.items() if name not in before.layouts}
            change = replace(change, layouts=layouts, labels=stored_kinds(change.labels))
            after = before.after(change, before.commit + 1)
            if before.version < VERSION:
                # Before the claim, so that no release opens a lake whose commits it would misread.
                self.store.write(FORMAT_KEY, encode_format(before.partition_by), via=self.stage.new_key("json"))
                after = replace(after, version=VERSION)
            if self._claim(before, change, retiring):
                break
        self.manifest = after
        # It has landed. A caller who took an error for a failure would add its episodes again.
        try:
            self._finish(after.commit, wait=True)
            if after.backlog >= BACKLOG:
                self.manifest = summarise(self.stage, after)
        except OSError as error:
            warnings.warn(
                f"{self.store.root}: the commit landed, but tidying up after it failed: {str(error).rstrip('.')}. "
                "Do not repeat it. The next writer will finish it.",
                stacklevel=2,
            )

    def _claim(self, before: Manifest, change: Change, retiring: Sequence[DataFile]) -> bool:
        old, new = dict.fromkeys(before.files_leaving(change)), dict.fromkeys(change.files())
        publish, key = [file for file in new if file not in old], numbered(COMMITS, before.commit + 1)
        for file in publish:
            if not self.store.exists(file.staged):
                raise DataError(
                    f"{self.store.address(file.staged)} was staged but is not there, so nothing was committed. "
                    "Every worker must see the same lake, on a shared folder or object storage, and a writer must "
                    "commit within a week."
                )
        record = change.to_json() | {
            "writer": self.stage.writer,
            "time": round(time.time()),
            "retire": [file._asdict() for file in dict.fromkeys((*old, *retiring, *self.lingering)) if file not in new],
            "publish": [file._asdict() for file in publish],
        }
        doubt = f"{self.store.address(key)}: the commit may have landed. Look at the lake before you repeat it."
        self._is_in_doubt = self.store.is_remote
        try:
            is_ours = self._create(key, encode_record(record))
        except ConnectionError as error:
            raise ConnectionError(f"{doubt} {error}") from None
        self._is_in_doubt = False
        # Its answer was lost, another writer finished it, and a vacuum emptied it before it could be read back.
        if not is_ours and publish and not self.store.exists(publish[0].staged) and not self.store.size(key):
            raise DataError(doubt)
        return is_ours

    def _finish(self, commit: int, *, wait: bool = False) -> None:
        """Every step may be repeated, also by several writers at once."""
        marker, self.lingering = numbered(COMMITS, commit, "done"), []
        if commit == 0 or self.store.exists(marker):
            return
        try:
            record = read_record(self.store, numbered(COMMITS, commit))
        except DataError:
            if last_checkpoint(self.store) > commit:
                return
            raise
        store, leaving = self.store, map(data_file, record["retire"])
        self.lingering = left_in_use(lambda file: store.move(file.path, file.retired), leaving, wait=wait)
        for file in map(data_file, record["publish"]):
            patiently(store.move, file.staged, file.path)
        if not self.lingering:
            self._create(marker, b"")

    def checkpoint(self) -> int:
        """Put one file in the place of all earlier commits and checkpoints. Returns the bytes that they took.

        Their names stay, as empty files, so that a writer who is behind cannot claim one again.
        """
        store, newest = self.store, numbered(CHECKPOINTS, last_checkpoint(self.store))
        history = [entry for folder in (COMMITS, CHECKPOINTS) for entry in store.entries(folder)]
        if sum(entry.size for entry in history if entry.key != newest) < _HISTORY_BYTES:
            return 0
        # The last commit is kept, and that of a compaction is large.
        self.commit(lambda _: Change())
        manifest = self.refresh()
        self._create(numbered(CHECKPOINTS, manifest.commit), encode_record(manifest.as_change().to_json()))
        self.manifest = summarise(self.stage, manifest, whole=True)
        for entry in (history := [entry for entry in history if 0 < number_of(entry.key) < manifest.commit]):
            if entry.key != numbered(COMMITS, number_of(entry.key)):
                patiently(store.delete, entry.key)
            elif entry.size:
                store.write(entry.key, b"", via=self.stage.new_key("json"))
        return sum(entry.size for entry in history)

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
