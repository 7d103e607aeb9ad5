"""A store in a folder."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from .base import Entry, Store


class LocalStore(Store):
    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)
        self._unsynced: set[str] = set()

    def absent_folders(self, folder: str) -> list[Path]:
        path = Path(self.root, folder)
        return [absent for absent in (path, *path.parents) if not absent.exists()]

    def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        try:
            with open(os.path.join(self.root, key), "rb") as file:
                file.seek(start)
                return file.read(-1 if end is None else end - start)
        except NotADirectoryError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.address(key)) from None

    def write(self, key: str, content: bytes, *, via: str | None = None) -> None:
        self.draft(via or key).write_bytes(content)
        if content:
            self.seal(via or key)
        if via:
            os.replace(self.address(via), self.draft(key))

    def open(self, key: str, later: Sequence[str] = ()) -> Any:
        return pa.OSFile(self.address(key))

    def size(self, key: str) -> int:
        return os.path.getsize(self.address(key))

    def exists(self, key: str) -> bool:
        return os.path.isfile(self.address(key))

    def entries(self, folder: str) -> list[Entry]:
        found = []
        for parent, _, names in os.walk(self.address(folder)):
            prefix = Path(parent).relative_to(self.root).as_posix()
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(os.path.join(parent, name))
                    found.append(Entry(f"{prefix}/{name}".removeprefix("./"), status.st_size, status.st_mtime))
        return found

    def names(self, folder: str, after: str = "") -> list[str]:
        try:
            return [name for name in os.listdir(self.address(folder)) if name > after]
        except FileNotFoundError:
            return []

    def download(self, key: str, scratch: Path) -> Path:
        path = Path(self.root, key)
        path.stat()
        return path

    def draft(self, key: str) -> Path:
        path = Path(self.root, key)
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._unsynced.update(str(folder) for folder in path.parents if folder.is_relative_to(self.root))
        self._unsynced.add(str(path.parent))
        return path

    def seal(self, key: str) -> None:
        _flush(self.address(key))

    def create(self, key: str, content: bytes, *, via: str) -> bool:
        temporary, target = self.draft(via), self.draft(key)
        try:
            self.write(via, content)
            _link_exclusively(temporary, target)
        except OSError as error:
            # NFS sends a request again if the answer is lost, and then reports a fault for a link that it made.
            with contextlib.suppress(FileNotFoundError):
                if self.read(key) == content:
                    return True
            if isinstance(error, FileExistsError):
                return False
            raise
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
        return True

    def move(self, source: str, target: str) -> None:
        if self.exists(source):
            with contextlib.suppress(FileNotFoundError):
                os.rename(self.address(source), self.draft(target))

    def delete(self, key: str) -> None:
        Path(self.root, key).unlink(missing_ok=True)

    def sync(self) -> None:
        while self._unsynced:
            # Some file systems cannot flush a folder.
            with contextlib.suppress(OSError, KeyError):
                _flush(self._unsynced.pop())


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _link_exclusively(source: Path, target: Path) -> None:
    """A hard link appears whole or not at all, and never replaces a file."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        # No hard links here (exFAT, some network mounts): take turns instead.
        from filelock import FileLock

        with FileLock(target.parent / ".lock"):
            if target.exists():
                raise FileExistsError(target) from None
            os.rename(source, target)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is complete."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(4)}-{target.name}")
    try:
        yield draft
        _flush(str(draft))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
