"""What views have computed, kept in the cache folder for any process to use."""

import contextlib
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Columns
from ...schema.errors import DataError
from ...schema.format.manifest import Segment
from ...schema.patience import meets_use, patiently
from .folder import cache_folder, locked, mark_used, publish, writing_to
from .holds import Hold

_VERSION = 1
# zipfile takes a damaged header for an unknown compression or for encryption: NotImplementedError, RuntimeError.
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile)
_MEMBER_BYTES = 400  # What an npz file adds to each array, at most.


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


@dataclass(frozen=True)
class Result:
    """Named arrays, computed when they are first read, and again if their file is evicted or damaged."""

    path: Path
    compute: Callable[[], Columns] | None
    process: int
    _holds: list[Hold] = field(default_factory=list, compare=False)

    @staticmethod
    def of(segment: Segment, key: str | None, compute: Callable[[], Columns]) -> "Result":
        """`key` stands for all that the arrays depend on. Where nothing can, they are computed now."""
        folder, stem = cache_folder() / "views", stem_of(segment)
        if key is not None:
            return Result(folder / f"{stem}{key}.npz", compute, os.getpid())
        arrays = compute()
        path = folder / f"{stem}{key_of(*arrays.values(), [array.dtype.str for array in arrays.values()])}.npz"

        def again() -> Columns:
            if (anew := Result.of(segment, None, compute)).path.name != path.name:
                raise DataError(
                    "The cache was cleared, and a function of this view now gives other values. Make it again."
                )
            return anew._read(())

        result = Result(path, again, os.getpid())
        result._write(arrays)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.path, None, 0)

    def read(self, *names: str) -> list[NDArray[Any]]:
        try:
            arrays = self._read(names)
            mark_used(str(self.path))
        except _UNREADABLE:
            # Polars hangs in a forked process.
            if self.compute is None or self.process != os.getpid():
                raise DataError(
                    f"{self.path} has left the cache, and only the process that made the view can compute it. Make "
                    "the view again."
                ) from None
            self._write(arrays := self.compute())
        return [arrays[name] for name in names]

    def keep(self) -> None:
        """Save the file from eviction while this object lives: a worker could not compute it again."""
        if not self._holds:
            with contextlib.suppress(FileNotFoundError):
                self._hold(self.path.stat().st_size + _MEMBER_BYTES)
            if not self.path.exists():
                self.read()

    def _hold(self, size: int) -> None:
        self._holds[:] = [Hold(self.path.parents[1], {f"views/{self.path.name}": size})]

    def _read(self, names: tuple[str, ...]) -> Columns:
        """A member is read whole before it is parsed, so that its checksum is known to hold."""
        with patiently(zipfile.ZipFile, self.path) as file:
            return {n: np.load(io.BytesIO(file.read(f"{n}.npy"))) for n in names or [m[:-4] for m in file.namelist()]}

    def _write(self, arrays: Columns) -> None:
        folder, draft = self.path.parents[1], self.path.with_suffix(".partial")
        self._hold(size := sum(array.nbytes + _MEMBER_BYTES for array in arrays.values()))
        with writing_to(folder, size), locked(folder, f"view-{self.path.stem[-2:]}"):
            with contextlib.suppress(*_UNREADABLE):  # Another process may have written it.
                self._read(())
                return
            self.path.parent.mkdir(exist_ok=True)
            try:
                meets_use(self.path.unlink, True)
                draft.unlink(missing_ok=True)
                with draft.open("wb") as file:
                    np.savez(file, **arrays)  # pyright: ignore[reportArgumentType]
                publish(draft, self.path)
            finally:
                draft.unlink(missing_ok=True)
