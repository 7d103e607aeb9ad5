"""What the format needs from storage."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    modified: float


class Store(ABC):
    """Files below one root, named by keys with forward slashes. A missing key raises `FileNotFoundError`."""

    root: str

    def address(self, key: str) -> str:
        """The path or URL by which people and other programs find a key."""
        return f"{self.root.rstrip('/')}/{key}"

    def absent_folders(self, folder: str) -> list[Path]:
        """The local folders that writing into `folder` would make, the deepest first."""
        return []

    def write(self, key: str, content: bytes) -> None:
        self.draft(key).write_bytes(content)
        self.seal(key)

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def open(self, key: str) -> Any:
        """A seekable binary file."""

    @abstractmethod
    def size(self, key: str) -> int: ...

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """Every file below `folder`, at any depth."""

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
        """Write a whole file only if the key is free, and say whether it was. `via` is a key to use on the way."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Does nothing where `source` is gone, since another writer may have moved it first."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Does nothing where the key is gone."""

    @abstractmethod
    def sync(self) -> None:
        """Make earlier changes to folders survive a power cut."""
