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
from filelock import FileLock, Timeout

from ..arrow import parquet_options
from ..storage import Store
from .manifest import STAGING, DataFile

# A lock cannot be trusted across machines, so their writers count as dead only after this long a silence.
_ABANDONED_SECONDS = 7 * 24 * 3600


def _this_machine() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Stage:
    """Where one writer puts new files. It can be pickled and sent to that writer's tasks."""

    store: Store
    writer: str

    def new_key(self, suffix: str = "parquet") -> str:
        return f"{STAGING}/{self.writer}-{secrets.token_hex(6)}.{suffix}"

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
    """A lock that the operating system releases however its process ends."""

    def __init__(self, store: Store) -> None:
        self.writer = _this_machine() + secrets.token_hex(5)
        self._lock = _lock_of(store, self.writer)
        self._lock.acquire()

    def release(self) -> None:
        self._lock.release()


def _lock_of(store: Store, writer: str) -> FileLock:
    return FileLock(store.draft(f"{STAGING}/{writer}-lease"), thread_local=False)


def _writer_of(name: str) -> str:
    return name.rpartition("/")[2].partition("-")[0]


def dead_writers(store: Store) -> set[str]:
    """Writers that left files behind and can no longer commit them."""
    last_seen = {_writer_of(path.name): 0.0 for path in store.draft(f"{STAGING}/any").parent.iterdir()}
    for entry in store.entries(STAGING):
        writer = _writer_of(entry.key)
        last_seen[writer] = max(entry.modified, last_seen.get(writer, 0.0))
    dead = set()
    for writer, seen in last_seen.items():
        if writer.startswith(_this_machine()):
            with contextlib.suppress(Timeout, PermissionError), _lock_of(store, writer).acquire(blocking=False):
                dead.add(writer)
        elif 0 < seen < time.time() - _ABANDONED_SECONDS:
            dead.add(writer)
    return dead


def discard(store: Store, writers: set[str]) -> None:
    """Delete what these writers staged. Their commits must have been finished first."""
    for entry in store.entries(STAGING):
        if _writer_of(entry.key) in writers:
            store.delete(entry.key)
    for path in store.draft(f"{STAGING}/any").parent.iterdir():
        if _writer_of(path.name) in writers:
            path.unlink(missing_ok=True)
