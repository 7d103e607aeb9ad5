"""All that differs between Linux, macOS and Windows. No other module asks which of them it runs on."""

import contextlib
import errno
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

if sys.platform == "win32":
    import _winapi
    import msvcrt
else:
    import fcntl

AnyPath = str | os.PathLike[str]

CAN_SEND_DESCRIPTORS = sys.platform != "win32"
"""To a process that is already running. On Windows a child can be given one only as it starts."""
IS_WINDOWS_SHELL = sys.platform == "win32"
"""cmd or PowerShell, which quote in their own way, and leave wildcards to the program."""
_LONGEST_PATH = 240  # Windows allows 259 letters, and 247 for a folder.
_LIMITS = {"Max address space": "VmSize", "Max data size": "VmData"}


# Processes and memory


def at_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def is_alive(process: int) -> bool:
    try:
        if sys.platform == "win32":  # There, signal 0 is Ctrl-C.
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, process)
            state = _winapi.WaitForSingleObject(handle, 0)
            _winapi.CloseHandle(handle)
            return state == _winapi.WAIT_TIMEOUT
        os.kill(process, 0)
    except OSError:
        return False
    return True


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def boot_id() -> str:
    """What tells this running kernel from others with the same host name. Only Linux says."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text("ascii") if sys.platform == "linux" and path.exists() else ""


def free_memory() -> int:
    """In bytes: the least that the machine, a container and `ulimit` leave. Vast where that is not known."""
    found = [sys.maxsize]
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            text = "".join(
                Path("/proc", name).read_text("latin-1") for name in ("meminfo", "self/status", "self/limits")
            )
            sizes = {name: int(count) << 10 for name, count in re.findall(r"^(\w+):\s+(\d+) kB", text, re.M)}
            found.append(sizes.get("MemAvailable", sys.maxsize) + sizes.get("SwapFree", 0))
            limits = re.findall(rf"^({'|'.join(_LIMITS)})\s+(\d+)", text, re.M)
            found += [int(most) - sizes.get(_LIMITS[name], 0) for name, most in limits]
            if (most := Path("/sys/fs/cgroup/memory.max").read_text("ascii").strip()).isdecimal():
                found.append(int(most) - sizes.get("RssAnon", 0))
    return max(min(found), 0)


def blank_pages(size: int) -> mmap.mmap:
    """Zeros, which take no memory until they are read."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size, access=mmap.ACCESS_READ)
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)


# Descriptors


def anonymous_file() -> IO[bytes]:
    """Nothing of it is left behind, and on Linux it does not count against a small /dev/shm."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return open(os.memfd_create("trajlake"), "r+b")
    return tempfile.TemporaryFile()


def for_child(descriptor: int) -> Any:
    """What to pickle in its place while a child is being spawned. There, `.detach()` gives the descriptor."""
    from multiprocessing import reduction
    from multiprocessing.context import get_spawning_popen

    if sys.platform == "win32":
        child: Any = get_spawning_popen()
        return _Handle(child.duplicate_for_child(msvcrt.get_osfhandle(descriptor)))
    return reduction.DupFd(descriptor)


if sys.platform == "win32":

    class _Handle(int):
        def detach(self) -> int:
            return msvcrt.open_osfhandle(self, os.O_RDWR | os.O_NOINHERIT)


def open_to_update(path: AnyPath) -> int:
    """A descriptor for reading and writing bytes. The file is made if need be, and never emptied."""
    return os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)


def read_at(descriptor: int, size: int, position: int) -> bytes:
    """As `os.pread`, for a caller who has the file's lock."""
    if sys.platform == "win32":
        os.lseek(descriptor, position, os.SEEK_SET)
        return os.read(descriptor, size)
    return os.pread(descriptor, size, position)


def write_at(descriptor: int, content: bytes, position: int) -> None:
    """As `os.pwrite`, for a caller who has the file's lock."""
    if sys.platform == "win32":
        os.lseek(descriptor, position, os.SEEK_SET)
        os.write(descriptor, content)
    else:
        os.pwrite(descriptor, content, position)


def reserve(descriptor: int, size: int) -> None:
    """Claim a file's room now, where the system can."""
    if sys.platform == "linux":
        os.posix_fallocate(descriptor, 0, size)


# Locks, which end with their process. filelock waits by polling, so it is used only where there is no flock.
# It is imported late, since a live policy runs without it.


def lock(descriptor: int) -> None:
    """Wait until no other opening of the file has its lock."""
    if sys.platform == "win32":
        from filelock import lock_descriptor

        lock_descriptor(descriptor, poll_interval=0.002)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def lock_if_free(descriptor: int) -> bool:
    """For a look at whether a lock's owner lives. The file may be open only for reading."""
    if sys.platform == "win32":
        from filelock import lock_descriptor

        return lock_descriptor(descriptor, blocking=False)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    if sys.platform == "win32":
        from filelock import unlock_descriptor

        unlock_descriptor(descriptor)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextlib.contextmanager
def process_lock(descriptor: int) -> Iterator[None]:
    """Keeps apart processes that share one opening of a file, as a parent and its children do. Not threads."""
    lock(descriptor) if sys.platform == "win32" else fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        unlock(descriptor) if sys.platform == "win32" else fcntl.lockf(descriptor, fcntl.LOCK_UN)


# Files


def flush(descriptor: int) -> None:
    """Make what was written survive a power cut."""
    if sys.platform == "darwin":
        # There, fsync leaves it in the drive's cache. Network drives lack this call.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def flush_path(path: AnyPath) -> None:
    """Of a file or a folder. Windows cannot open a folder, and flushes only what is open for writing."""
    if sys.platform == "win32" and os.path.isdir(path):
        return
    # Opened as text, a file would lose a last byte of 0x1A.
    descriptor = os.open(path, os.O_RDWR | os.O_BINARY if sys.platform == "win32" else os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def is_in_use(error: OSError) -> bool:
    """Windows neither renames nor deletes a file that is open or mapped, and nor does a share mounted from it.

    It gives no error of its own for that, so there a lack of rights looks the same.
    """
    return error.errno == (errno.EACCES if sys.platform == "win32" else errno.EBUSY)


def is_broken_pipe(error: OSError, pipe: IO[Any]) -> bool:
    """Windows calls it an invalid argument."""
    if sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename:
        try:
            _winapi.WriteFile(msvcrt.get_osfhandle(pipe.fileno()), b"")
        except OSError as again:
            error = again
    return isinstance(error, BrokenPipeError)


def write_protect(path: Path) -> None:
    """Not on Windows, which could then not delete the file, and lets nobody cut a mapped one short anyway."""
    if sys.platform != "win32":
        path.chmod(path.stat().st_mode & 0o444)


# Paths


def slashed(path: str) -> str:
    """With forward slashes, which Windows takes too. Elsewhere a backslash is part of a name."""
    return path.replace(os.sep, "/")


def split_root(path: str) -> tuple[str, str]:
    """An absolute path's root, such as /, C:/ or //server/share/, and the rest with forward slashes."""
    drive, rest = os.path.splitdrive(path)
    return f"{slashed(drive)}/", slashed(rest).lstrip("/")


def reachable(path: str, *, deep: bool = False) -> str:
    """An absolute path, in the form that lifts Windows' limit on its length if it comes near that.

    With `deep` always, for the sake of the paths below it.
    """
    if sys.platform != "win32" or (len(path) < _LONGEST_PATH and not deep):
        return path
    if (path := os.path.normpath(path)).startswith("\\\\?"):
        return path
    return "\\\\?\\" + (f"UNC{path[1:]}" if path.startswith("\\\\") else path)


def path_of_url(host: str, path: str) -> str:
    """From the decoded parts of a file: URL, such as file:///C:/runs or file://server/share/runs."""
    if sys.platform != "win32":
        return path
    if host in ("", "localhost"):
        return re.sub(r"^/(?=[A-Za-z]:)", "", path)
    return host + path if host[1:2] == ":" else f"//{host}{path}"


def user_cache_folder() -> Path:
    """Of all programs. On Windows it is the one that does not roam with the user's profile."""
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or "~/AppData/Local")
    return Path("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
