"""Running a parser in a process of its own, because a damaged file can crash it or make it take all memory."""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

from ..options import Limits

_WORKER = Path(__file__).with_name("isolated_worker.py")
_own = threading.local()


class _Worker:
    """Kept for its thread's next file, since importing SciPy costs more than most files do."""

    def __init__(self) -> None:
        self.parent = os.getpid()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )
        self.end = weakref.finalize(self, _end, self.process, self.parent)


def _end(process: Any, parent: int) -> None:
    if os.getpid() == parent:
        process.kill()
        process.communicate()


def parse_apart(function: str, path: Path, limits: Limits) -> Any:
    """The result of a function of isolated_worker.py."""
    worker = getattr(_own, "worker", None)
    if worker is None or worker.parent != os.getpid() or worker.process.poll() is not None:
        worker = _Worker()
    # It is put back only after a good answer: a parser that failed may have harmed its process.
    _own.worker = None
    try:
        pickle.dump((function, os.path.abspath(path), limits.decoded_bytes), worker.process.stdin)
        worker.process.stdin.flush()
        status, result = pickle.load(worker.process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        status, result = "failed", "its parser crashed"
    if status == "read":
        _own.worker = worker
        return result
    worker.end()
    if status == "too large":
        limits.check_bytes(int(result))
    raise MemoryError if status == "out of memory" else ValueError(result)
