"""The cache's folder: where it is, which files in it are the cache's, and how they are written."""

import contextlib
import errno
import filecmp
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from ...schema.errors import DataError
from ...schema.patience import left_in_use, meets_use, patiently
from ...schema.sizes import size_text
from ...schema.system import lock, open_to_update, unlock, user_cache_folder, write_protect
from .limit import OverLimitError

FOLDER_VARIABLE = "TRAJLAKE_CACHE"
FINISHED = (".arrow", ".json", ".npz")
"""A loader's rows, their stamp, and a view's result. The cache's other files are drafts."""

_WAY_OUT = f"Set {FOLDER_VARIABLE} to a folder with room, or free some: trajlake cache --clear"
_OURS = re.compile(r"[0-9a-f]{32,40}\.(arrow|json|partial|download|stamp)|views/[0-9a-f]{56}\.(npz|partial)")
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)


def cache_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_cache_folder() / "trajlake").expanduser().absolute()


def cached_names(folder: Path) -> list[str]:
    """Only files that the cache made: the folder may hold others."""
    inner = (
        below + name for below in ("", "views/") if (folder / below).is_dir() for name in os.listdir(folder / below)
    )
    return list(filter(_OURS.fullmatch, inner))


def usage(folder: Path) -> tuple[int, int]:
    """The number of cache files, and their bytes."""
    sizes = [size_of(f"{folder}/{name}") for name in cached_names(folder) if name.endswith((".arrow", ".npz"))]
    return len(sizes), sum(sizes)


def size_of(path: str) -> int:
    """Zero if it is not there."""
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def mark_used(path: str) -> None:
    """In the time of access. An Arrow file's stamp takes the mark, since any change to the file has it checked."""
    path = path.removesuffix("arrow") + "json" if path.endswith(".arrow") else path
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns))


@contextlib.contextmanager
def locked(folder: Path, name: str) -> Iterator[int]:
    """The descriptor of a lock file, once no other thread or process has it."""
    if not os.path.isdir(f"{folder}/locks"):
        os.makedirs(f"{folder}/locks", exist_ok=True)
    descriptor = patiently(open_to_update, f"{folder}/locks/{name}")
    try:
        lock(descriptor)
        try:
            yield descriptor
        finally:
            # Closing alone would leave the lock with a child that was forked meanwhile.
            unlock(descriptor)
    finally:
        os.close(descriptor)


def is_unwritable(error: OSError) -> bool:
    return error.errno in _UNWRITABLE and not isinstance(error, OverLimitError)


@contextlib.contextmanager
def writing_to(folder: Path, needed: int) -> Iterator[None]:
    """Explain the errors that mean that the cache has no room for `needed` more bytes, or may not be written."""
    try:
        yield
    except OSError as error:
        if not is_unwritable(error) or FOLDER_VARIABLE in str(error):
            raise
        cause = f"{os.strerror(error.errno or 0)}. It needs {size_text(needed, up=True)} more"
        raise OSError(error.errno, f"Cannot write the cache in {folder}: {cause}. {_WAY_OUT}") from None


def check_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        sizes = f"{size_text(needed, up=True)} more, and {size_text(free)} is free"
        raise OSError(errno.ENOSPC, f"The cache in {folder} needs {sizes}. {_WAY_OUT}")


def publish(draft: Path, path: Path) -> None:
    """Read-only, and never written in place: a running loader may have the old file mapped.

    Where that keeps it from being replaced, it will do if it is the same. The draft is then left.
    """
    write_protect(draft)
    if not meets_use(draft.replace, path) or (path.exists() and filecmp.cmp(draft, path, shallow=False)):
        return
    if left_in_use(draft.replace, [path]):
        raise DataError(f"{path} is damaged, and cannot be replaced while a program uses it. End that, then run again.")
