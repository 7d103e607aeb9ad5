"""The cache on disk: building each file once, noticing damage, and clearing it."""

import contextlib
import errno
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout
from isal.isal_zlib import crc32
from tqdm import tqdm

from ...query.cache import WAY_OUT, result_paths, writing_to
from .build import build
from .groups import CacheFile

_OURS = re.compile(r"[0-9a-f]{32,40}\.(arrow|json|partial|download|stamp)")


def path_of(folder: Path, file: CacheFile) -> Path:
    return folder / f"{file.name}.arrow"


def is_sound(folder: Path, file: CacheFile) -> bool:
    """An untouched file is trusted. Any write moves its change time, and it is then checked against its checksum."""
    path = path_of(folder, file)
    try:
        stamp, version = json.loads(path.with_suffix(".json").read_bytes()), _version(path)
        if stamp["version"] == version:
            return True
        if stamp["version"][0] != version[0] or stamp["crc32"] != _checksum(path):
            return False
    except (OSError, ValueError, KeyError, TypeError):
        return False
    # Copied or touched, but whole.
    with contextlib.suppress(OSError):
        _stamp(path, stamp["crc32"])
    return True


def ensure(folder: Path, files: Iterable[CacheFile]) -> dict[CacheFile, Path]:
    """The paths of one part's files, once they are built. Other processes that want them wait, not build them too."""
    paths = {file: path_of(folder, file) for file in files}
    if all(is_sound(folder, file) for file in paths):
        return paths
    with _writable(folder), _lock(folder, next(iter(paths)).stem):
        drafts = {file: path.with_suffix(".partial") for file, path in paths.items() if not is_sound(folder, file)}
        _check_space(folder, sum(file.size for file in drafts))
        try:
            if drafts:
                build(drafts, next(iter(drafts.values())).with_suffix(".download"))
            for file, draft in drafts.items():
                with draft.open("rb") as written:
                    os.fsync(written.fileno())
                checksum = _checksum(draft)
                # Never written in place: a running loader may have the old file mapped.
                _stamp(draft.replace(paths[file]), checksum)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
    return paths


def ensure_all(folder: Path, parts: Iterable[Iterable[CacheFile]]) -> None:
    missing = [files for part in parts if (files := {file for file in part if not is_sound(folder, file)})]
    if not missing:
        return
    total = sum(file.size for files in missing for file in files)
    with _writable(folder):
        _remove(folder, [path for path in cached_paths(folder) if path.suffix not in (".arrow", ".json")])
        _check_space(folder, total)
    # Each process starts elsewhere, so that the ranks on one machine share the work.
    first = os.getpid() % len(missing)
    with tqdm(total=total, unit="B", unit_scale=True, desc="Building the cache", disable=None, leave=False) as bar:
        for files in missing[first:] + missing[:first]:
            ensure(folder, files)
            bar.update(sum(file.size for file in files))


def cached_paths(folder: Path) -> list[Path]:
    """Only files that the cache made: the folder may hold others."""
    return [path for path in folder.iterdir() if _OURS.fullmatch(path.name)] if folder.is_dir() else []


def usage(folder: Path) -> tuple[int, int]:
    """The number of cache files, and their bytes."""
    sizes = []
    for path in cached_paths(folder) + result_paths(folder):
        with contextlib.suppress(FileNotFoundError):
            sizes += [path.stat().st_size] if path.suffix in (".arrow", ".npz") else []
    return len(sizes), sum(sizes)


def clear(folder: Path, files: Sequence[CacheFile] | None = None) -> int:
    """Delete all cache files, or those of the same segments as `files`, and return the bytes freed.

    Running loaders keep their maps, and rebuild whatever else they need.
    """
    stems = ("",) if files is None else tuple(file.stem for file in files)
    return _remove(
        folder, [path for path in cached_paths(folder) + result_paths(folder) if path.name.startswith(stems)]
    )


def _remove(folder: Path, paths: list[Path]) -> int:
    freed = 0
    for path in paths:
        with contextlib.suppress(Timeout, FileNotFoundError), _lock(folder, path.stem).acquire(blocking=False):
            size = path.stat().st_size
            path.unlink()
            freed += size
    return freed


def _lock(folder: Path, name: str) -> FileLock:
    # Lock files cannot safely be deleted, so a fixed number of them is shared.
    return FileLock(folder / "locks" / name[:3])


@contextlib.contextmanager
def _writable(folder: Path) -> Iterator[None]:
    with writing_to(folder):
        (folder / "locks").mkdir(parents=True, exist_ok=True)
        yield


def _check_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        sizes = f"{needed / 1e6:,.1f} MB of space, and {free / 1e6:,.1f} MB is free"
        raise OSError(errno.ENOSPC, f"The cache in {folder} needs {sizes}. {WAY_OUT}")


def _version(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = crc32(chunk, checksum)
    return checksum


def _stamp(path: Path, checksum: int) -> None:
    draft = path.with_suffix(".stamp")
    draft.write_text(json.dumps({"version": _version(path), "crc32": checksum}))
    draft.replace(path.with_suffix(".json"))
