"""Where a lake's bytes live: a folder or an object store, behind one small interface."""

import os
import re
from urllib.parse import unquote, urlparse

from ..system import path_of_url
from .base import Entry, Store
from .local import LocalStore

Location = str | os.PathLike[str]


def is_url(location: Location) -> bool:
    return re.match(r"(?!file:)[A-Za-z][A-Za-z0-9+.-]+://", os.fspath(location)) is not None


def local_path(location: Location) -> str:
    text = os.fspath(location)
    if text.startswith("file://"):
        return path_of_url(*map(unquote, urlparse(text)[1:3]))
    return os.path.expanduser(text)


def holder_of(location: Location) -> tuple[Store, str]:
    """The store of the folder that holds a file, and the file's key in it."""
    text = os.fspath(location)
    folder, key = text.rstrip("/").rsplit("/", 1) if is_url(text) else os.path.split(os.path.abspath(local_path(text)))
    return open_store(folder), key


def open_store(location: Location) -> Store:
    if is_url(location):
        from .remote import RemoteStore

        return RemoteStore(os.fspath(location))
    return LocalStore(local_path(location))


__all__ = ["Entry", "LocalStore", "Location", "Store", "holder_of", "is_url", "local_path", "open_store"]
