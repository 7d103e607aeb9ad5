"""Stand-ins for calls of Windows that Wine 8 lacks, in the tests and in every process that they start."""

import _winapi
import ntpath
import os

_MORE_DATA = 234


def _final_path(path, ask=ntpath._getfinalpathname):
    try:
        return ask(path)
    except OSError as error:
        if error.winerror != _MORE_DATA:
            raise
        return path


def _parent_id():
    import multiprocessing

    return multiprocessing.parent_process().pid


os.environ.setdefault("KMP_AFFINITY", "disabled")  # torch's OpenMP would ask how the cores are laid out.
os.getppid, ntpath._getfinalpathname = _parent_id, _final_path
vars(_winapi).pop("CopyFile2", None)
