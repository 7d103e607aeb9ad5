"""A store in a folder."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..patience import patiently
from ..system import flush_path, is_in_use, reachable, slashed
from .base import Entry, Store

_NO_LINKS = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


class LocalStore(Store):
    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)
        self._unsynced: set[str] = set()

    def address(self, key: str) -> str:
        return f"{self.root.rstrip(os.sep)}{os.sep}{key.replace('/', os.sep)}"

    def _path(self, key: str) -> str:
        return reachable(self.address(key))

    def absent_folders(self, folder: str) -> list[Path]:
        path = Path(self._path(folder))
        return [absent for absent in (path, *path.parents) if not absent.exists()]

    def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        try:
            with patiently(lambda: open(self._path(key), "rb")) as file:
                file.seek(start)
                return file.read(-1 if end is None else end - start)
        except NotADirectoryError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.address(key)) from None

    def write(self, key: str, content: bytes, *, via: str | None = None) -> None:
        self.draft(via or key).write_bytes(content)
        if content:
            self.seal(via or key)
        if via:
            patiently(os.replace, self._path(via), self.draft(key))

    def open(self, key: str, later: Sequence[str] = ()) -> Any:
        return patiently(pa.OSFile, self._path(key))

    def size(self, key: str) -> int:
        return os.path.getsize(self._path(key))

    def exists(self, key: str) -> bool:
        return os.path.isfile(self._path(key))

    def entries(self, folder: str) -> list[Entry]:
        found, top = [], reachable(self.address(folder), deep=True).rstrip(os.sep)
        for parent, _, names in os.walk(top):
            prefix = folder + slashed(parent.removeprefix(top))
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    status = patiently(os.stat, f"{parent}{os.sep}{name}")
                    found.append(Entry(f"{prefix}/{name}".lstrip("/"), status.st_size, status.st_mtime))
        return found

    def names(self, folder: str, after: str = "") -> list[str]:
        try:
            return [name for name in os.listdir(self._path(folder)) if name > after]
        except FileNotFoundError:
            return []

    def download(self, key: str, scratch: Path) -> Path:
        path = Path(self._path(key))
        path.stat()
        return path

    def draft(self, key: str) -> Path:
        path = Path(self._path(key))
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._unsynced.update(str(folder) for folder in path.parents if folder.is_relative_to(self.root))
        self._unsynced.add(str(path.parent))
        return path

    def seal(self, key: str) -> None:
        patiently(flush_path, self._path(key))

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
                patiently(temporary.unlink)
        return True

    def move(self, source: str, target: str) -> None:
        if self.exists(source):
            with contextlib.suppress(FileNotFoundError):
                os.replace(self._path(source), self.draft(target))

    def delete(self, key: str) -> None:
        Path(self._path(key)).unlink(missing_ok=True)

    def sync(self) -> None:
        while self._unsynced:
            # Some file systems cannot flush a folder.
            with contextlib.suppress(OSError, KeyError):
                flush_path(self._unsynced.pop())


def _link_exclusively(source: Path, target: Path) -> None:
    """A hard link appears whole or not at all, and never replaces a file."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        # No hard links here (exFAT, some network mounts): take turns instead.
        from filelock import FileLock

        with FileLock(target.parent / ".lock"):
            if target.exists():
                raise FileExistsError(target) from None
            patiently(os.rename, source, target)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is complete."""
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(4)}-{target.name}")
    try:
        yield draft
        patiently(flush_path, draft)
        patiently(draft.replace, target)
    except OSError as error:
        if is_in_use(error) and target.is_file():
            cause = "it is open in another program, or read-only. Close it there, or choose another name"
            raise OSError(error.errno, cause, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
