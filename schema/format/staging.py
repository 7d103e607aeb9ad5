"""New files before their commit, and the leases that tell a working writer from a dead one."""

import contextlib
import hashlib
import secrets
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..arrow import parquet_options
from ..patience import left_in_use, meets_use, patiently
from ..storage import Entry, Store
from ..system import boot_id, lock, lock_if_free, reachable
from .manifest import STAGING, DataFile

_ABANDONED_SECONDS = 7 * 24 * 3600
_LEASE = "-lease"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Stage:
    """Where one writer puts new files. It can be pickled and sent to that writer's tasks."""

    store: Store
    writer: str

    def new_key(self, suffix: str = "parquet", folder: str = STAGING) -> str:
        return f"{folder}/{self.writer}-{secrets.token_hex(6)}.{suffix}"

    def seal(self, key: str, folder: str) -> DataFile:
        """Finish the draft of `key`, which a commit will publish in `folder`."""
        draft = self.store.draft(key)
        file = DataFile(f"{folder}/{draft.name}", draft.stat().st_size, file_sha256(draft))
        self.store.seal(key)
        return file

    def write(self, table: pa.Table, folder: str) -> DataFile:
        key = self.new_key()
        pq.write_table(table, self.store.draft(key), **parquet_options(table.schema))
        return self.seal(key, folder)


class Lease:
    """A lock beside a writer's drafts, which the operating system releases however its process ends."""

    def __init__(self, store: Store) -> None:
        while not self._take(_drafts(store)):
            self.release()

    def _take(self, folder: Path) -> bool:
        """False if another writer cleared it away in the moment before it was locked."""
        self.writer = _lock_scope(folder) + secrets.token_hex(5)
        self._path = folder / f"{self.writer}{_LEASE}"
        self._file = self._path.open("xb")
        try:
            lock(self._file.fileno())
        except OSError:
            # No locks here, so only silence can tell.
            self.release()
            return True
        return self._path.exists()

    def release(self) -> None:
        self._file.close()
        with contextlib.suppress(OSError):
            patiently(self._path.unlink)


def _drafts(store: Store) -> Path:
    """In a folder, the lake's own staging. For object storage, a temporary folder of this user's."""
    return Path(reachable(str(store.draft(f"{STAGING}/any").parent), deep=True))


def _lock_scope(folder: Path) -> str:
    """Locks hold within one running kernel and one mount. A host name alone may be that of many machines."""
    return hashlib.sha256(f"{socket.gethostname()} {boot_id()} {folder.stat().st_dev}".encode()).hexdigest()[:6]


def _writer_of(name: str) -> str:
    return name.rpartition("/")[2].partition("-")[0]


def abandoned(stage: Stage) -> list[Entry]:
    """The staged files of other writers that have ended. Their drafts outside the lake are deleted.

    The evidence lies in the lake: a free lease among its files, or a week's silence by the storage's own clock.
    """
    store, folder, found, alive = stage.store, _drafts(stage.store), list[Entry](), {stage.writer}
    for lease in folder.glob(f"{_lock_scope(folder)}*{_LEASE}"):
        if (writer := _writer_of(lease.name)) == stage.writer:
            continue
        try:
            with lease.open("rb") as file:
                # A writer that has only just made its lease waits for this lock, and then sees that the lease is gone.
                if not lock_if_free(file.fileno()):
                    alive.add(writer)
                    continue
                own = [] if store.is_remote else [e for e in store.entries(STAGING) if _writer_of(e.key) == writer]
                if any(map(is_committable, own)):
                    found += own
                    continue
                is_left = not _delete_drafts(store, writer) or meets_use(lease.unlink)
            # Where an open file cannot be deleted, that protects a lease that was only just made.
            if is_left and _delete_drafts(store, writer):
                lease.unlink()
        except OSError:
            alive.add(writer)
    others = [entry for entry in store.entries(STAGING) if _writer_of(entry.key) not in alive and entry not in found]
    last_seen = {_writer_of(entry.key): entry.modified for entry in sorted(others, key=lambda entry: entry.modified)}
    if last_seen and min(last_seen.values()) < time.time() - _ABANDONED_SECONDS:
        store.write(probe := stage.new_key("now"), b"")
        now = max((entry.modified for entry in store.entries(STAGING) if entry.key == probe), default=0)
        store.delete(probe)
        found += [entry for entry in others if last_seen[_writer_of(entry.key)] < now - _ABANDONED_SECONDS]
    return found


def is_committable(entry: Entry) -> bool:
    return not entry.key.endswith(_LEASE)


def discard(stage: Stage) -> None:
    """Delete what this writer staged. Its commits must have been finished first."""
    own = (e.key for e in stage.store.entries(STAGING) if _writer_of(e.key) == stage.writer and is_committable(e))
    left_in_use(stage.store.delete, own, wait=False)
    _delete_drafts(stage.store, stage.writer)


def _delete_drafts(store: Store, writer: str) -> bool:
    """Whether all are gone. The lease stays, so that they can still be found after a kill."""
    drafts = (path for path in _drafts(store).glob(f"{writer}-*") if not path.name.endswith(_LEASE))
    return not left_in_use(lambda path: path.unlink(missing_ok=True), drafts)
