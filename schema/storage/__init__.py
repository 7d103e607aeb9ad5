"""Where a lake's bytes live: a folder or an object store, behind one small interface."""

import os
import re
from urllib.parse import unquote, urlparse

from .base import Entry, Store
from .local import LocalStore

Location = str | os.PathLike[str]


def is_url(location: Location) -> bool:
    return re.match(r"(?!file:)[A-Za-z][A-Za-z0-9+.-]+://", os.fspath(location)) is not None


def local_path(location: Location) -> str:
    text = os.fspath(location)
    return unquote(urlparse(text).path) if text.startswith("file://") else os.path.expanduser(text)


def open_store(location: Location) -> Store:
    if is_url(location):
        from .remote import RemoteStore

        return RemoteStore(os.fspath(location))
    return LocalStore(local_path(location))


__all__ = ["Entry", "LocalStore", "Location", "Store", "is_url", "local_path", "open_store"]
