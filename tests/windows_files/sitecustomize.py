"""Windows' rule on Linux: a file that any process has open or mapped cannot be renamed, replaced or deleted.

Nor can a folder that holds one be renamed. `pytest --windows-files` runs this, and so does each Python that it starts.
The error is EBUSY, which Linux gives for such a file on a Windows share.
"""

import errno
import fcntl
import os
import signal
import stat
import sys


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


def refuse_if_open(event, arguments):
    if event == "os.remove":
        places = [arguments]
    elif event == "os.rename":
        source, target, source_folder, target_folder = arguments
        inside = (os.path.join(parent, name) for parent, _, names in os.walk(source) for name in names)
        places = [(source, source_folder), (target, target_folder), *((path, -1) for path in inside)]
    else:
        return
    for path, folder in places:
        if is_open(path, None if folder == -1 else folder):
            raise PermissionError(errno.EBUSY, "The file is being used by another process", os.fspath(path))


if not hasattr(sys, "windows_files"):
    sys.windows_files = True
    sys.addaudithook(refuse_if_open)
