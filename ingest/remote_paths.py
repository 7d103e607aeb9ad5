"""What a format may ask of a path in object storage before anything is downloaded."""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import Any

from ..schema.storage import Store


class RemotePath:
    """Stands in for `pathlib.Path`. The keys in `listed` are known to be files, which saves a request for each."""

    def __init__(self, store: Store, listed: Collection[str], key: str | PurePosixPath) -> None:
        self._store, self._listed, self._path = store, listed, PurePosixPath("/", key)
        self._key = str(self._path)[1:]

    def __eq__(self, other: object) -> bool:
        """Only within one listing, so that what is remembered of a path does not outlast an ingest."""
        return isinstance(other, RemotePath) and other._listed is self._listed and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._path, name)

    def __truediv__(self, name: str | PurePosixPath) -> "RemotePath":
        return RemotePath(self._store, self._listed, self._path / name)

    @property
    def parent(self) -> "RemotePath":
        return self / self._path.parent

    def with_name(self, name: str) -> "RemotePath":
        return self.parent / name

    def is_file(self) -> bool:
        return self._key in self._listed or (bool(self._key) and self._store.exists(self._key))

    def is_dir(self) -> bool:
        return self._key not in self._listed and next(self.iterdir(), None) is not None

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator["RemotePath"]:
        prefix = f"{self._key}/".lstrip("/")
        names = {key.removeprefix(prefix).partition("/")[0] for key in self._listed if key.startswith(prefix)}
        return (self / name for name in sorted(names))

    def open(self, mode: str = "rb") -> Any:
        return self._store.open(self._key)

    def read_bytes(self) -> bytes:
        return self._store.read(self._key)
