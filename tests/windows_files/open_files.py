"""Windows' rule on Linux: a file that any process has open or mapped cannot be renamed, replaced or deleted.

Nor can a folder that holds one be renamed. The error is EBUSY, which Linux gives on a Windows share.
"""

import errno
import fcntl
import os
import signal
import stat


def is_open(path, folder=None):
    """The kernel grants a write lease only on a file that nobody else has open or mapped."""
    try:
        mode = os.stat(path, dir_fd=folder, follow_symlinks=False).st_mode
        if not stat.S_ISREG(mode):
            return False
        descriptor = os.open(path, os.O_RDONLY, dir_fd=folder)
    except OSError:
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # Harmless, if the file is opened just now.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def refuse_if_open(path, folder):
    if is_open(path, folder):
        raise PermissionError(errno.EBUSY, "The file is being used by another process", os.fspath(path))


def deleting(call):
    def delete(path, *, dir_fd=None):
        refuse_if_open(path, dir_fd)
        call(path, dir_fd=dir_fd)

    return delete


def renaming(call):
    def rename(source, target, *, src_dir_fd=None, dst_dir_fd=None):
        refuse_if_open(source, src_dir_fd)
        refuse_if_open(target, dst_dir_fd)
        for parent, _, names in os.walk(source):
            for name in names:
                refuse_if_open(os.path.join(parent, name), None)
        call(source, target, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)

    return rename


def impose(patch):
    for name, guarded in {"unlink": deleting, "remove": deleting, "rename": renaming, "replace": renaming}.items():
        patch(os, name, guarded(getattr(os, name)))
