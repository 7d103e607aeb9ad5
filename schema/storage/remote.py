"""A store in S3, Google Cloud Storage or Azure, through obstore."""

import contextlib
import getpass
import hashlib
import io
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, TypeVar

from ..errors import DataError, require
from .aws import profile_options
from .base import Entry, Store
from .forks import fork_safe

T = TypeVar("T")

RETRY_VARIABLE = "TRAJLAKE_RETRY_SECONDS"
_RETRY_SECONDS = 60.0
_CHUNK_BYTES = 64 << 10  # What a broken download may have to fetch again.
# obstore's limit of 30 seconds covers a request's whole body. A download goes on from there, but an upload cannot.
_LARGE_UPLOAD_BYTES, _LARGE_UPLOAD_TIMEOUT = 1 << 20, "20m"
_CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "user_agent"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)


class RemoteStore(Store):
    """Credentials and endpoints come from the provider's usual environment variables, or from an AWS profile."""

    is_remote = True
    _has_conditional_writes = False

    def __init__(self, url: str) -> None:
        self.root = url.rstrip("/")
        self._clients: dict[bool, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"root": self.root, "_clients": {}}

    def _connect(self, is_large: bool) -> Any:
        if is_large not in self._clients:
            obstore = require("obstore", "s3", "Object storage")
            # obstore's own retries miss a response that breaks off midway, so `_call` does the waiting.
            options: dict[str, Any] = {"retry_config": {"max_retries": 1, "retry_timeout": timedelta(seconds=5)}}
            options |= {"client_options": _patient_client(self.root)} if is_large else {}
            options |= profile_options(self.root)
            try:
                self._clients[is_large] = obstore.store.from_url(self.root, **options)
            except (ValueError, obstore.exceptions.BaseError) as error:
                raise DataError(f"{self.root}: {_cause(error)}. Use a path, or an s3://, gs:// or az:// URL.") from None
        return self._clients[is_large]

    def _call(
        self, key: str, action: Callable[[Any], T], *, upload: int = 0, progress: Callable[[], int] = lambda: 0
    ) -> T:
        """Run `action`, trying again after a fault that may pass, until `progress` has stood still for a while."""
        faults = require("obstore", "s3", "Object storage").exceptions
        patience = _patience()
        deadline, pause = time.monotonic() + patience, 0.1
        while True:
            done = progress()
            try:
                return action(self._connect(upload > _LARGE_UPLOAD_BYTES))
            except FileNotFoundError:
                raise FileNotFoundError(2, "No such object", self.address(key)) from None
            except (faults.AlreadyExistsError, faults.PreconditionError):
                raise FileExistsError(self.address(key)) from None
            except (faults.PermissionDeniedError, faults.UnauthenticatedError) as error:
                raise PermissionError(f"{self.address(key)}: {_cause(error)}. Check the credentials.") from None
            except faults.BaseError as error:
                if progress() > done:
                    deadline, pause = time.monotonic() + patience, 0.1
                    continue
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

    def _fetch(self, key: str, sink: IO[bytes], start: int = 0, end: int | None = None) -> None:
        """A download that breaks off goes on from where it was, provided that the object is still the same."""
        options: dict[str, Any] = {}

        def fetch(store: Any) -> None:
            nonlocal end
            if start + sink.tell() == end:
                return
            answer = store.get(key, options=options | ({} if end is None else {"range": (start + sink.tell(), end)}))
            options.update({"if_match": tag} if (tag := answer.meta["e_tag"]) else {})
            end = answer.meta["size"] if end is None else end
            for chunk in answer.stream(_CHUNK_BYTES):
                sink.write(chunk)

        try:
            self._call(key, fetch, progress=sink.tell)
        except FileExistsError:
            raise ConnectionError(f"{self.address(key)} changed while it was being read. Run again.") from None

    @fork_safe
    def read(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        self._fetch(key, sink := io.BytesIO(), start, end)
        return sink.getvalue()

    @fork_safe
    def write(self, key: str, content: bytes, *, via: str | None = None) -> None:
        self._call(key, lambda store: store.put(key, content), upload=len(content))

    def open(self, key: str, later: Sequence[str] = ()) -> Any:
        return _RangeReader(self, [key, *later], self.size(key))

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
    def names(self, folder: str, after: str = "") -> list[str]:
        offset = f"{folder}/{after}" if after else None
        found = self._call(folder, lambda store: store.list(folder, offset=offset).collect())
        return [item["path"].rpartition("/")[2] for item in found]

    @fork_safe
    def download(self, key: str, scratch: Path) -> Path:
        with scratch.open("wb") as file:
            self._fetch(key, file)
        return scratch

    def draft(self, key: str) -> Path:
        lake = hashlib.sha256(self.root.encode()).hexdigest()[:16]
        folder = Path(tempfile.gettempdir(), f"trajlake-{getpass.getuser()}-{lake}")
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder / key.rpartition("/")[2]

    @fork_safe
    def seal(self, key: str) -> None:
        path = self.draft(key)
        self._call(key, lambda store: store.put(key, path), upload=path.stat().st_size)
        path.unlink()

    def check_create(self, probe: str) -> None:
        if self._has_conditional_writes:
            return
        try:
            self.create(probe, b"first", via=probe)
            is_overwritten = self.create(probe, b"second", via=probe)
        finally:
            self.delete(probe)
        if is_overwritten:
            raise DataError(
                f"{self.root}: this server ignores conditional writes (If-None-Match), so one commit could overwrite "
                "another, and nothing was written. Upgrade the server, or write the lake to a folder and copy it there."
            )
        self._has_conditional_writes = True

    @fork_safe
    def create(self, key: str, content: bytes, *, via: str) -> bool:
        def put(store: Any) -> None:
            store.put(key, content, mode="create", use_multipart=False)

        while True:
            try:
                self._call(key, put, upload=len(content))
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
        try:
            size = self.size(source)
            self._call(source, lambda store: store.copy(source, target))
            self._await_copy(source, target, size)
        except FileNotFoundError:
            return
        except ConnectionError:
            # Some servers answer 400, not 404, when a rival has just moved the source.
            if self.exists(source):
                raise
        self.delete(source)

    def _await_copy(self, source: str, target: str, size: int) -> None:
        """Azure may answer a copy with "pending". Its target is then empty, and it still needs the source."""
        deadline = time.monotonic() + _patience()
        while True:
            with contextlib.suppress(FileNotFoundError):
                if self.size(target) == size:
                    return
            self.size(source)  # Gone if another writer has finished the move.
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"{self.address(target)}: the server has not finished copying it. Run again. {RETRY_VARIABLE} sets "
                    "how long to wait."
                )
            time.sleep(0.2)

    @fork_safe
    def delete(self, key: str) -> None:
        try:
            self._call(key, lambda store: store.delete(key))
        except FileNotFoundError:
            return

    def sync(self) -> None:
        """Objects are durable once written."""


def _patience() -> float:
    return float(os.environ.get(RETRY_VARIABLE, _RETRY_SECONDS))


def _patient_client(url: str) -> dict[str, str]:
    """Client options take the place of all those in the environment, so these are passed on."""
    prefix = {"s3": "AWS_", "gs": "GOOGLE_"}.get(url[:2], "AZURE_")
    given = {name: os.environ.get(prefix + name.upper()) for name in _CLIENT_OPTIONS}
    return {name: value for name, value in given.items() if value} | {"timeout": _LARGE_UPLOAD_TIMEOUT}


def _cause(error: Exception) -> str:
    return " ".join(str(error).partition("\n\nDebug source")[0].split())[:400]


class _RangeReader(io.RawIOBase):
    """A seekable object, so that one episode can be read without fetching its whole file."""

    def __init__(self, store: RemoteStore, keys: list[str], size: int) -> None:
        self._store, self._keys, self._size, self._position = store, keys, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self._size)
        self._position = self._size if size < 0 else min(start + size, self._size)
        while len(self._keys) > 1:
            with contextlib.suppress(FileNotFoundError):
                return self._store.read(self._keys[0], start, self._position)
            del self._keys[0]
        return self._store.read(self._keys[0], start, self._position)
