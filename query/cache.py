"""What views have computed, kept in the cache folder for any process to use. No polars, so a worker may read it."""

import contextlib
import errno
import hashlib
import io
import json
import os
import re
import secrets
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Columns
from ..schema.errors import DataError
from ..schema.format.manifest import Segment

FOLDER_VARIABLE = "TRAJLAKE_CACHE"
WAY_OUT = f"Set {FOLDER_VARIABLE} to a folder with room, or free some: trajlake cache --clear"

_VERSION = 1
_OURS = re.compile(r"[0-9a-f]{56}\.(npz|[0-9a-f]{8})")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "trajlake")
    return Path(os.environ.get(FOLDER_VARIABLE) or default).expanduser().absolute()


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Explain the errors that mean that the cache has no room, or may not be written."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR):
            raise
        if FOLDER_VARIABLE in str(error):
            raise
        cause = os.strerror(error.errno)
        raise OSError(error.errno, f"Cannot write the cache in {folder}: {cause}. {WAY_OUT}") from None


def key_of(*items: Any) -> str:
    """A digest of arrays, bytes and whatever JSON can hold."""
    digest = hashlib.sha256()
    for item in (_VERSION, *items):
        raw = item.tobytes() if isinstance(item, np.ndarray) else item
        digest.update(hashlib.sha256(raw if isinstance(raw, bytes) else json.dumps(raw).encode()).digest())
    return digest.hexdigest()[:32]


def stem_of(segment: Segment) -> str:
    """How the names of a segment's files begin. By content, so that copies of a lake share them."""
    return hashlib.sha256(json.dumps([1, segment.steps.sha256, segment.details.sha256]).encode()).hexdigest()[:24]


def result_paths(folder: Path) -> list[Path]:
    return [path for path in (folder / "views").glob("*") if _OURS.fullmatch(path.name)]


@dataclass(frozen=True)
class Result:
    """Named arrays, computed when they are first read, and again if their file is cleared or damaged."""

    path: Path
    compute: Callable[[], Columns] | None
    process: int

    @staticmethod
    def of(segment: Segment, key: str | None, compute: Callable[[], Columns]) -> "Result":
        """`key` stands for all that the arrays depend on. Where nothing can, they are computed now."""
        folder, stem = cache_folder() / "views", stem_of(segment)
        if key is not None:
            return Result(folder / f"{stem}{key}.npz", compute, os.getpid())
        arrays = compute()
        content = key_of(*arrays.values(), [array.dtype.str for array in arrays.values()])

        def again() -> Columns:
            if Result.of(segment, None, compute).path.name != result.path.name:
                raise DataError(
                    "The cache was cleared, and a function of this view now gives other values. Make it again."
                )
            return result._read(())

        result = Result(folder / f"{stem}{content}.npz", again, os.getpid())
        result._write(arrays)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.path, None, 0)

    def read(self, *names: str) -> list[NDArray[Any]]:
        try:
            arrays = self._read(names)
        except (OSError, ValueError, KeyError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile):
            # Polars hangs in a forked process.
            if self.compute is None or self.process != os.getpid():
                raise DataError(
                    f"{self.path} has left the cache, and only the process that made the view can compute it. Make "
                    "the view again."
                ) from None
            self._write(arrays := self.compute())
        return [arrays[name] for name in names]

    def _read(self, names: tuple[str, ...]) -> Columns:
        """A member is read whole before it is parsed, so that its checksum is known to hold."""
        with zipfile.ZipFile(self.path) as file:
            return {n: np.load(io.BytesIO(file.read(f"{n}.npy"))) for n in names or [m[:-4] for m in file.namelist()]}

    def _write(self, arrays: Columns) -> None:
        draft = self.path.with_suffix(f".{secrets.token_hex(4)}")
        with writing_to(self.path.parents[1]):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("wb") as file:
                    np.savez(file, **arrays)  # pyright: ignore[reportArgumentType]
                with contextlib.suppress(FileNotFoundError):  # The cache was cleared meanwhile.
                    draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)
