"""A store in S3, Google Cloud Storage or Azure, through obstore."""

import getpass
import hashlib
import io
import os
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from ..errors import DataError, require
from .base import Entry, Store
from .forks import fork_safe

T = TypeVar("T")

RETRY_VARIABLE = "TRAJLAKE_RETRY_SECONDS"
_RETRY_SECONDS = 60.0


class RemoteStore(Store):
    """Credentials and endpoints come from the provider's usual environment variables."""

    def __init__(self, url: str) -> None:
        self.root = url.rstrip("/")
        self._connected: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {"root": self.root, "_connected": None}

    def _connect(self) -> Any:
        if self._connected is None:
            obstore = require("obstore", "s3", "Object storage")
            # obstore's own retries miss a response that breaks off midway, so `_call` does the waiting.
            brief = {"max_retries": 1, "retry_timeout": timedelta(seconds=5)}
            try:
                self._connected = obstore.store.from_url(self.root, retry_config=brief)
            except (ValueError, obstore.exceptions.BaseError) as error:
                raise DataError(f"{self.root}: {_cause(error)}. Use a path, or an s3://, gs:// or az:// URL.") from None
        return self._connected

    def _call(self, key: str, action: Callable[[Any], T]) -> T:
        """Run `action`, trying again for a while after a fault that may pass."""
        faults = require("obstore", "s3", "Object storage").exceptions
        patience = float(os.environ.get(RETRY_VARIABLE, _RETRY_SECONDS))
        deadline, pause = time.monotonic() + patience, 0.1
        while True:
            try:
                return action(self._connect())
            except FileNotFoundError:
                raise FileNotFoundError(2, "No such object", self.address(key)) from None
            except (faults.AlreadyExistsError, faults.PreconditionError):
                raise FileExistsError(self.address(key)) from None
            except (faults.PermissionDeniedError, faults.UnauthenticatedError) as error:
                raise PermissionError(f"{self.address(key)}: {_cause(error)}. Check the credentials.") from None
            except faults.BaseError as error:
                lasting = not isinstance(error, faults.GenericError) or any(
                    sign in str(error) for sign in ("NoSuchBucket", "403 Forbidden", "400 Bad Request", "BadScheme")
                )
                if lasting or time.monotonic() + pause > deadline:
                    raise ConnectionError(
                        f"{self.address(key)}: {_cause(error)}. Check the bucket, endpoint and credentials, then run "
                        f"again. {RETRY_VARIABLE} sets how long to keep trying."
                    ) from None
            time.sleep(pause)
            pause = min(2 * pause, 5.0)

    @fork_safe
    def read(self, key: str) -> bytes:
        return self._call(key, lambda store: bytes(store.get(key).bytes()))

    @fork_safe
    def read_range(self, key: str, start: int, end: int) -> bytes:
        return self._call(key, lambda store: bytes(store.get_range(key, start=start, end=end)))

    def open(self, key: str) -> Any:
        return _RangeReader(self, key, self.size(key))

    @fork_safe
    def size(self, key: str) -> int:
        return self._call(key, lambda store: store.head(key))["size"]

    def exists(self, key: str) -> bool:
        try:
            self.size(key)
        except FileNotFoundError:
            return False
        return True

    @fork_safe
    def entries(self, folder: str) -> list[Entry]:
        found = self._call(folder, lambda store: store.list(folder or None).collect())
        return [Entry(item["path"], item["size"], item["last_modified"].timestamp()) for item in found]

    @fork_safe
    def download(self, key: str, scratch: Path) -> Path:
        def fetch(store: Any) -> None:
            with scratch.open("wb") as file:
                for chunk in store.get(key).stream():
                    file.write(chunk)

        self._call(key, fetch)
        return scratch

    def draft(self, key: str) -> Path:
        lake = hashlib.sha256(self.root.encode()).hexdigest()[:16]
        folder = Path(tempfile.gettempdir(), f"trajlake-{getpass.getuser()}-{lake}")
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder / key.rpartition("/")[2]

    @fork_safe
    def seal(self, key: str) -> None:
        path = self.draft(key)
        self._call(key, lambda store: store.put(key, path))
        path.unlink()

    @fork_safe
    def create(self, key: str, content: bytes, *, via: str) -> bool:
        while True:
            try:
                self._call(key, lambda store: store.put(key, content, mode="create", use_multipart=False))
            except FileExistsError:
                try:
                    # The first attempt may have landed although its answer was lost.
                    return self.read(key) == content
                except FileNotFoundError:
                    # S3 also refuses while a rival's write is under way, and that one may yet fail.
                    time.sleep(0.1)
                    continue
            return True

    @fork_safe
    def move(self, source: str, target: str) -> None:
        def copy(store: Any) -> None:
            store.head(source)
            store.copy(source, target)

        try:
            self._call(source, copy)
        except FileNotFoundError:
            return
        except ConnectionError:
            # Some servers answer 400, not 404, when a rival has just moved the source.
            if self.exists(source):
                raise
        self.delete(source)

    @fork_safe
    def delete(self, key: str) -> None:
        try:
            self._call(key, lambda store: store.delete(key))
        except FileNotFoundError:
            return

    def sync(self) -> None:
        """Objects are durable once written."""


def _cause(error: Exception) -> str:
    return " ".join(str(error).partition("\n\nDebug source")[0].split())[:400]


class _RangeReader(io.RawIOBase):
    """A seekable object, so that one episode can be read without fetching its whole file."""

    def __init__(self, store: RemoteStore, key: str, size: int) -> None:
        self._store, self._key, self._size, self._position = store, key, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._size if size < 0 else min(start + size, self._size)
        return self._store.read_range(self._key, start, self._position) if self._position > start else b""
