"""Keeping the cache folder within its limit, across processes.

A process says which files it needs, built or not, in a `Hold`: a small file that counts while its process has a lock
on another. So a hold takes no descriptor, and ends with a process that is killed. What nobody holds may be evicted.
"""

import contextlib
import functools
import gc
import itertools
import json
import os
import re
import secrets
import shutil
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

from ...schema.patience import meets_use, patiently
from ...schema.sizes import size_text
from ...schema.system import lock, lock_if_free, open_to_update, read_at, write_at
from .folder import FINISHED, cached_names, is_unwritable, locked, mark_used, size_of
from .limit import check_limit, default_limit, given_limit

_HOLD = re.compile(r"[0-9a-f]{16}(-\d+)?")
_PATIENCE_SECONDS = 30.0
_FEWER_FILES = "use fewer files at a time: select less, lower block_files, or give each block more windows than a batch"

Kind = Literal["lasting", "brief", "wish"]
Sizes = Mapping[str, int]
"""The most bytes that each file takes, with its draft and its stamp, by its path in the cache folder."""


class Hold:
    """Until this is released or collected, no process evicts these files, and there is room for those yet to be built.

    A "brief" hold is one that others may wait for. A "wish" makes no room, and holds only against the default limit.
    Where the folder cannot be written, it holds nothing.
    """

    def __init__(self, folder: Path, sizes: Sizes, kind: Kind = "lasting", *, wait: bool = True) -> None:
        path, presence = None, None
        try:
            if sizes:
                path, presence = self._take(folder, sizes, kind, wait)
        except OSError as error:
            if not is_unwritable(error):
                raise
        files = [f"{folder}/{name}" for name in sizes]
        self.release = weakref.finalize(self, _release, path, files, os.getpid(), presence)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _take(self, folder: Path, sizes: Sizes, kind: Kind, wait: bool) -> "tuple[str, _Presence]":
        began, limit, needed, lasting = time.time(), given_limit(), 0, 0
        for attempt in itertools.count():
            with locked(folder, "room") as ledger:
                holder = _holder(folder, os.getpid())
                presence = holder.presence()
                if limit:
                    needed, lasting = holder.make_room(ledger, sizes, limit)
                elif kind != "wish":
                    holder.trim(ledger, sizes)
                if limit is None or needed <= limit:
                    return presence.write(sizes, kind), presence
            # While files are being built, those who hold the room are moving on.
            is_stuck = time.time() - max(began, folder.stat().st_mtime) > _PATIENCE_SECONDS
            if not wait or (attempt and (lasting > limit or is_stuck)):
                own = sum(sizes.values())
                others = (
                    f", {size_text(needed - own, up=True)} of it for other loaders and views" if needed > own else ""
                )
                check_limit(folder, needed, f"at once{others}", _FEWER_FILES)
            if attempt:
                time.sleep(0.02)
            else:
                gc.collect()  # A loader or a view that is no longer used may be part of a cycle.
        raise AssertionError


def _release(path: str | None, files: list[str], process: int, _: "_Presence | None") -> None:
    """It takes no lock, since the garbage collector may call it at any time."""
    if path and process == os.getpid():
        for file in files:
            mark_used(file)
        _unlink(path)


class _Presence:
    """The locked file by which a process's holds count. It ends with the last of them, so that on Windows too the
    folder can then be deleted."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path, self._numbers = folder, f"{folder}/holds/{secrets.token_hex(8)}", itertools.count()
        self.descriptor = open_to_update(self._path)
        weakref.finalize(self, _leave, self.descriptor, self._path, os.getpid())
        lock(self.descriptor)

    def write(self, sizes: Sizes, kind: Kind) -> str:
        path = f"{self._path}-{next(self._numbers)}"
        with open(path, "wb") as file:
            file.write(json.dumps([kind, sizes], separators=(",", ":")).encode())
        for name in sizes:
            mark_used(f"{self._folder}/{name}")
        return path


def _leave(descriptor: int, path: str, process: int) -> None:
    os.close(descriptor)
    if process == os.getpid():
        _unlink(path)


class _Holder:
    """One process in one folder. It is made and used under the folder's lock."""

    def __init__(self, folder: Path, process: int) -> None:
        (folder / "holds").mkdir(exist_ok=True)
        _live_holds(folder)
        self._folder = folder
        self._presence: Callable[[], _Presence | None] = lambda: None
        self._counted: int | None = None
        """The folder's bytes when this process last counted them."""

    def presence(self) -> _Presence:
        found = self._presence()
        if found is None or not os.fstat(found.descriptor).st_nlink:  # The folder may have been deleted.
            with contextlib.suppress(FileExistsError):
                os.mkdir(f"{self._folder}/holds")
            self._presence = weakref.ref(found := _Presence(self._folder))
        return found

    def make_room(self, ledger: int, sizes: Sizes, limit: int) -> tuple[int, int]:
        """Within a given limit, if that can be done. It gives the bytes that are needed, with and without the brief
        holds of others; or zeros, if there is room anyway."""
        added = sum(max(0, size - size_of(f"{self._folder}/{name}")) for name, size in sizes.items())
        used, needed = self._bound(ledger, added), (0, 0)
        if used is None or used > limit:
            census = _Census(self._folder, sizes)
            needed = census.held.total(), census.lasting.total()
            if needed[0] <= limit:
                census.evict(limit)
                needed = needed[0] + (census.in_use if census.used > limit else 0), needed[1]
            used = self._counted = census.used
        write_at(ledger, b"%020d" % used, 0)
        return needed

    def trim(self, ledger: int, sizes: Sizes) -> None:
        """Towards the default limit, as far as that costs running jobs nothing."""
        missing = {name: size for name, size in sizes.items() if not os.path.exists(f"{self._folder}/{name}")}
        if not any(name.endswith(FINISHED) for name in missing):
            return
        added, limit, counted = sum(missing.values()), default_limit(self._folder), self._counted
        used, lacking = self._bound(ledger, added), added - shutil.disk_usage(self._folder).free
        # While the files in use are over the limit, counting again for each new one would be slow.
        allowed = counted + limit // 16 if counted and counted > limit else limit
        if used is None or used > allowed or lacking > 0:
            census = _Census(self._folder, sizes)
            fits = census.used - lacking
            # Only twice what is added: the rest may be what this job, or its next run, is about to read.
            grown = max(added, census.used - counted) if counted else added
            census.evict(max(limit, census.used - 2 * grown), keep_wishes=True)
            if lacking > 0 and census.held.total() <= fits:
                census.evict(fits - limit // 16)
            used = self._counted = census.used
        write_at(ledger, b"%020d" % used, 0)

    def _bound(self, ledger: int, added: int) -> int | None:
        """The ledger has a bound on the folder's bytes, which mostly saves counting them."""
        known = read_at(ledger, 20, 0)
        return int(known) + added if known.isdigit() and self._counted is not None else None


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
            return not lock_if_free(file.fileno())
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def _held(paths: list[str]) -> tuple[Counter[str], Counter[str], set[str]]:
    """The bytes of each entry that is held, and of those whose holds are lasting; and the entries wished for."""
    held, lasting, wished = Counter(), Counter(), set()
    for path in paths:
        # Released meanwhile, cut short by a full disk, or a holder's own empty file.
        with contextlib.suppress(FileNotFoundError, ValueError), patiently(open, path, "rb") as file:
            kind, sizes = json.load(file)
            if kind == "wish":
                wished.update(map(_entry, sizes))
                continue
            for name, size in sizes.items():
                entry = _entry(name)
                held[entry] = max(size, held[entry])
                if kind != "brief":
                    lasting[entry] = held[entry]
    return held, lasting, wished


class _Census:
    """The folder as it will be with `wanted`. `used` counts its files, and the room that is held for more."""

    def __init__(self, folder: Path, wanted: Sizes) -> None:
        holds, own = _live_holds(folder), Counter({_entry(name): size for name, size in wanted.items()})
        held, lasting, self._wished = _held(holds)
        self.held, self.lasting = held | own, lasting | own
        self._sizes, self._last_used = Counter[str](), Counter[str]()
        self._paths: dict[str, list[str]] = {}
        self.in_use = 0
        """The bytes that nobody holds, but that could not be evicted since a program has them open."""
        for name in cached_names(folder):
            with contextlib.suppress(FileNotFoundError):
                status, entry = os.stat(path := f"{folder}/{name}"), _entry(name)
                self._sizes[entry] += status.st_size
                if name.endswith((".json", ".npz")):
                    self._last_used[entry] = status.st_atime_ns
                self._paths.setdefault(entry, []).append(path)
        self.used = (self._sizes | self.held).total() + sum(map(size_of, holds))

    def evict(self, target: int, *, keep_wishes: bool = False) -> None:
        """What was used longest ago goes first."""
        free = self._paths.keys() - self.held.keys() - (self._wished if keep_wishes else set())
        # Counting a large cache is slow, so a little more of it goes than must.
        spare = max(0, len(self._paths) - 512) // 16 if self.used > target else 0
        for entry in sorted(free, key=self._last_used.__getitem__):
            if self.used <= target and (spare := spare - 1) < 0:
                break
            with contextlib.suppress(OSError):  # It may be another user's.
                if meets_use(_delete_entry, self._paths.pop(entry)):
                    self.in_use += self._sizes[entry]
                else:
                    self.used -= self._sizes[entry]


def clear(folder: Path, stems: tuple[str, ...] = ("",)) -> int:
    """Delete the files whose names begin so, but for drafts that are being written. It gives the bytes freed.

    Running loaders keep their maps, and rebuild whatever else they need. On Windows, what they have mapped stays.
    """
    if not cached_names(folder):
        return 0
    freed = 0
    with locked(folder, "room"):
        held = _held(_live_holds(folder))[0] if (folder / "holds").is_dir() else {}
        doomed: dict[str, list[str]] = {}
        for name in cached_names(folder):
            if name.removeprefix("views/").startswith(stems) and (name.endswith(FINISHED) or _entry(name) not in held):
                doomed.setdefault(_entry(name), []).append(f"{folder}/{name}")
        for paths in doomed.values():
            size = sum(map(size_of, paths))
            freed += 0 if meets_use(_delete_entry, paths) else size
    return freed


def _delete_entry(paths: list[str]) -> None:
    """The rows first, so that they keep their stamp if they must stay."""
    for path in sorted(paths):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _entry(name: str) -> str:
    """A file, its draft and its stamp are one entry."""
    return name.rpartition(".")[0]


def _unlink(path: str) -> None:
    """It may be another user's."""
    with contextlib.suppress(OSError):
        patiently(os.unlink, path)
