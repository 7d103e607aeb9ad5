"""What the format needs from storage."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    modified: float

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


class Store(ABC):
    """Files below one root, named by keys with forward slashes. A missing key raises `FileNotFoundError`."""

    root: str
    is_remote = False

    def address(self, key: str) -> str:
        """The path or URL by which people and other programs find a key."""
        return f"{self.root.rstrip('/')}/{key}"

    def absent_folders(self, folder: str) -> list[Path]:
        """The local folders that writing into `folder` would make, the deepest first.

        Like `delete`, it does not wait for a file that is in use.
        """
        return []

    def check_create(self, probe: str) -> None:
        """Refuse a server on which `create` would overwrite. `probe` is a free key to try it on."""
        return None

    @abstractmethod
    def write(self, key: str, content: bytes, *, via: str | None = None) -> None:
        """With `via`, a key to use on the way, the file is replaced whole or not at all."""

    @abstractmethod
    def read(self, key: str, start: int = 0, end: int | None = None) -> bytes: ...

    @abstractmethod
    def open(self, key: str, later: Sequence[str] = ()) -> Any:
        """A seekable binary file. It stays readable when it moves to one of the `later` keys."""

    @abstractmethod
    def size(self, key: str) -> int: ...

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """Every file below `folder`, at any depth."""

    @abstractmethod
    def names(self, folder: str, after: str = "") -> list[str]:
        """The names in a folder without subfolders that sort after `after`. The others cost next to nothing."""

    @abstractmethod
    def download(self, key: str, scratch: Path) -> Path:
        """A local path with the key's content: the file itself, or a copy made at `scratch`."""

    @abstractmethod
    def draft(self, key: str) -> Path:
        """The local path at which to write a new file. `seal` then makes it the key's content."""

    @abstractmethod
    def seal(self, key: str) -> None: ...

    @abstractmethod
    def create(self, key: str, content: bytes, *, via: str) -> bool:
        """Write a whole file only if the key is free, and say whether the key now has this content."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Does nothing where `source` is gone, since another writer may have moved it first.

        Like `delete`, it does not wait for a file that is in use.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Does nothing where the key is gone."""

    @abstractmethod
    def sync(self) -> None:
        """Make earlier changes to folders survive a power cut."""
