"""Keeping the cache folder within its limit, across processes.

A process says which files it needs, built or not, in a `Hold`: a small file that counts while its process has a lock
on another. So a hold takes no descriptor, and ends with a process that is killed. What nobody holds may be evicted.
"""

import contextlib
import errno
import fcntl
import functools
import gc
import itertools
import json
import os
import re
import secrets
import time
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import ROUND_CEILING, Context, Decimal
from pathlib import Path
from typing import Self

LIMIT_VARIABLE = "TRAJLAKE_CACHE_LIMIT"
FINISHED = (".arrow", ".json", ".npz")
"""The cache's other files are drafts."""

_OURS = re.compile(r"[0-9a-f]{32,40}\.(arrow|json|partial|download|stamp)|views/[0-9a-f]{56}\.(npz|partial)")
_HOLD = re.compile(r"[0-9a-f]{16}(-\d+)?")
_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e\d\d?)?) *(?:([kmgtp])(i?))?b?")
_PATIENCE_SECONDS = 30.0
_FEWER_FILES = "use fewer files at a time: select less, lower block_files, or give each block more windows than a batch"
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)

Sizes = Mapping[str, int]
"""The most bytes that each file takes, with its draft and its stamp, by its path in the cache folder."""


class OverLimitError(OSError):
    """The files that are needed at one time do not fit within the limit."""


def cache_limit() -> int | None:
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    if not text:
        return None
    if found := _SIZE.fullmatch(text.lower()):
        number, prefix, is_binary = found.groups()
        if limit := int(Decimal(number) * (1024 if is_binary else 1000) ** " kmgtp".index(prefix or " ")):
            return limit
    raise ValueError(
        f"{LIMIT_VARIABLE}={text!r} is not a size above zero. Write it as 200GB, 1.5TB or 512MiB, or unset it for no "
        "limit."
    )


def spelled(size: int) -> str:
    """Rounded up, so that it will do as a limit."""
    rounded = int(Context(3, ROUND_CEILING).create_decimal(size))
    power = min(max((len(str(rounded)) - 1) // 3, 1), 4)
    return f"{rounded / 1000**power:g} {' kMGT'[power]}B"


def check_limit(folder: Path, needed: int, purpose: str, advice: str) -> None:
    if (limit := cache_limit()) and needed > limit:
        raise OverLimitError(
            errno.EDQUOT,
            f"The cache in {folder} needs {spelled(needed)} {purpose}, and {LIMIT_VARIABLE} is "
            f"{os.environ[LIMIT_VARIABLE]}. Raise the limit, or {advice}.",
        )


def is_unwritable(error: OSError) -> bool:
    return error.errno in _UNWRITABLE and not isinstance(error, OverLimitError)


@contextlib.contextmanager
def locked(folder: Path, name: str) -> Iterator[int]:
    """The descriptor of a lock file, once no other thread or process has it."""
    if not os.path.isdir(f"{folder}/locks"):
        os.makedirs(f"{folder}/locks", exist_ok=True)
    descriptor = os.open(f"{folder}/locks/{name}", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        # Closing alone would leave the lock with a child that was forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def cached_names(folder: Path) -> list[str]:
    """Only files that the cache made: the folder may hold others."""
    inner = (
        below + name for below in ("", "views/") if (folder / below).is_dir() for name in os.listdir(folder / below)
    )
    return list(filter(_OURS.fullmatch, inner))


def mark_used(path: str) -> None:
    """In the time of access. An Arrow file's stamp takes the mark, since any change to the file has it checked."""
    path = path.removesuffix("arrow") + "json" if path.endswith(".arrow") else path
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns))


class Hold:
    """Until this is released or collected, no process evicts these files, and there is room for those yet to be built.

    A `brief` hold is one that others may wait for. Where the folder cannot be written, it holds nothing.
    """

    def __init__(self, folder: Path, sizes: Sizes, *, brief: bool = False, wait: bool = True) -> None:
        path, self._holder = None, None
        try:
            path = self._take(folder, sizes, brief, wait) if sizes else None
        except OSError as error:
            if not is_unwritable(error):
                raise
        self.release = weakref.finalize(self, _release, path, [f"{folder}/{name}" for name in sizes], os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _take(self, folder: Path, sizes: Sizes, brief: bool, wait: bool) -> str:
        began, limit = time.time(), cache_limit()
        for attempt in itertools.count():
            with locked(folder, "room") as ledger:
                if not os.fstat((holder := _holder(folder, os.getpid())).descriptor).st_nlink:
                    _holder.cache_clear()  # The folder was deleted.
                    holder = _holder(folder, os.getpid())
                needed, lasting = holder.make_room(ledger, sizes, limit)
                if limit is None or needed <= limit:
                    self._holder = holder
                    return holder.write(sizes, brief)
            # While files are being built, those who hold the room are moving on.
            is_stuck = time.time() - max(began, folder.stat().st_mtime) > _PATIENCE_SECONDS
            if not wait or (attempt and (lasting > limit or is_stuck)):
                own = sum(sizes.values())
                others = f", {spelled(needed - own)} of it for other loaders and views" * (needed > own)
                check_limit(folder, needed, f"at once{others}", _FEWER_FILES)
            if attempt:
                time.sleep(0.02)
            else:
                gc.collect()  # A loader that is no longer used may be part of a cycle.
        raise AssertionError


def _release(path: str | None, files: list[str], process: int) -> None:
    """It takes no lock, since the garbage collector may call it at any time."""
    if path and process == os.getpid():
        for file in files:
            mark_used(file)
        _unlink(path)


class _Holder:
    """One process in one folder. It is made and used under the folder's lock."""

    def __init__(self, folder: Path, process: int) -> None:
        (folder / "holds").mkdir(exist_ok=True)
        _live_holds(folder)
        self._folder, self._path = folder, f"{folder}/holds/{secrets.token_hex(8)}"
        self._numbers, self._has_counted = itertools.count(), False
        self.descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        weakref.finalize(self, os.close, self.descriptor)
        weakref.finalize(self, _release, self._path, [], process)

    def write(self, sizes: Sizes, brief: bool) -> str:
        path = f"{self._path}-{next(self._numbers)}"
        with open(path, "w") as file:
            file.write(json.dumps([brief, sizes], separators=(",", ":")))
        for name in sizes:
            mark_used(f"{self._folder}/{name}")
        return path

    def make_room(self, ledger: int, sizes: Sizes, limit: int | None) -> tuple[int, int]:
        """As `_evict`. The ledger has a bound on the folder's bytes, or nothing, and mostly saves counting them."""
        known = os.pread(ledger, 20, 0)
        if limit is None:
            if known:
                os.ftruncate(ledger, 0)
            return 0, 0
        used, needed = None, (0, 0)
        if known.isdigit() and self._has_counted:
            used = int(known) + sum(max(0, size - _size(f"{self._folder}/{name}")) for name, size in sizes.items())
        if used is None or used > limit:
            used, needed = _evict(self._folder, sizes, limit)
            self._has_counted = True
        os.pwrite(ledger, b"%020d" % used, 0)
        return needed


_holder = functools.lru_cache(4)(_Holder)


def _live_holds(folder: Path) -> list[str]:
    """The paths of the holds that count. What dead processes left is deleted, their drafts too."""
    live, dead, is_alive = [], [], functools.cache(_is_locked)
    for name in filter(_HOLD.fullmatch, os.listdir(folder / "holds")):
        (live if is_alive(f"{folder}/holds/{name.partition('-')[0]}") else dead).append(f"{folder}/holds/{name}")
    if dead:
        held = _held(live)[0]
        for name in cached_names(folder):
            if not name.endswith(FINISHED) and _entry(name) not in held:
                _unlink(f"{folder}/{name}")
        for path in dead:
            _unlink(path)
    return live


def _is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _held(paths: list[str]) -> tuple[Counter[str], Counter[str]]:
    """The bytes of each entry that is held, and of those whose holds are not brief."""
    held, lasting = Counter(), Counter()
    for path in paths:
        # Released meanwhile, cut short by a full disk, or a holder's own empty file.
        with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
            brief, sizes = json.load(file)
            for name, size in sizes.items():
                entry = _entry(name)
                held[entry] = max(size, held[entry])
                if not brief:
                    lasting[entry] = held[entry]
    return held, lasting


def _evict(folder: Path, wanted: Sizes, limit: int) -> tuple[int, tuple[int, int]]:
    """Make room for `wanted`, if that can be done. It gives the bytes then used; and those that are needed, with and
    without the brief holds of others."""
    holds = _live_holds(folder)
    own = Counter({_entry(name): size for name, size in wanted.items()})
    held, lasting = (sizes | own for sizes in _held(holds))
    sizes, last_used, names = Counter(), Counter(), {}
    for name in cached_names(folder):
        with contextlib.suppress(FileNotFoundError):
            status, entry = os.stat(f"{folder}/{name}"), _entry(name)
            sizes[entry] += status.st_size
            last_used[entry] = max(last_used[entry], status.st_atime_ns * name.endswith((".json", ".npz")))
            names.setdefault(entry, []).append(name)
    used = (sizes | held).total() + sum(map(_size, holds))
    if held.total() <= limit:
        # Counting a large cache is slow, so a little more of it goes than must.
        spare = max(0, len(sizes) - 512) // 16 if used > limit else 0
        for entry in sorted(sizes.keys() - held.keys(), key=last_used.__getitem__):
            if used <= limit and (spare := spare - 1) < 0:
                break
            if all([_unlink(f"{folder}/{name}") for name in names[entry]]):  # noqa: C419
                used -= sizes[entry]
    return used, (held.total(), lasting.total())


def remove(folder: Path, stems: tuple[str, ...]) -> int:
    """Delete the files whose names begin so, but for drafts that are being written. It gives the bytes freed."""
    if not cached_names(folder):
        return 0
    freed = 0
    with locked(folder, "room"):
        held = _held(_live_holds(folder))[0] if (folder / "holds").is_dir() else {}
        for name in cached_names(folder):
            if name.removeprefix("views/").startswith(stems) and (name.endswith(FINISHED) or _entry(name) not in held):
                freed += _size(f"{folder}/{name}")
                (folder / name).unlink(missing_ok=True)
    return freed


def _entry(name: str) -> str:
    """A file, its draft and its stamp are one entry."""
    return name.rpartition(".")[0]


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def _unlink(path: str) -> bool:
    """Whether it is gone. It may be another user's."""
    with contextlib.suppress(OSError):
        os.unlink(path)
    return not os.path.exists(path)
