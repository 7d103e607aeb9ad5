"""Sharing the sources of an ingest among threads, processes or a Ray cluster."""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

from tqdm import tqdm

from ..schema.errors import require
from ..schema.system import core_count
from .options import Options
from .sources import Source
from .tasks import Job, Result, run_task

_TASK_BYTES = 128 << 20
_SMALLEST_TASK_BYTES = 1 << 20  # Below this, more workers would only make more small files.
_TASK_FILES = 2_000
_RETRIES = 5


def worker_count(options: Options, executor: Executor | None) -> int:
    return options.workers or getattr(executor, "_max_workers", core_count())


def run_tasks(job: Job, sources: list[Source], executor: Executor | None) -> Generator[Result]:
    """Each task's result, in the order of the files. No task is still running when this generator is closed."""
    workers = worker_count(job.options, executor)
    stopping, pending = threading.Event(), deque[Future[Result]]()
    with tqdm(total=len(sources), unit="file", desc="Ingesting", disable=None, leave=False) as bar:

        def tick() -> None:
            if stopping.is_set():
                raise CancelledError
            bar.update()

        batches = _batches(sources, workers)
        if executor is None and (workers == 1 or len(batches) <= 1):
            yield from (run_task(job, batch, tick) for batch in batches)
            return
        # Threads suffice: decompressing, hashing and encoding all release the GIL.
        with contextlib.nullcontext(executor) if executor else ThreadPoolExecutor(workers) as pool:
            try:
                # A few at a time, since a task that a cluster has taken cannot be called back.
                submitted = (pool.submit(run_task, job, batch, None if executor else tick) for batch in batches)
                pending.extend(itertools.islice(submitted, 4 * workers))
                while pending:
                    result = pending[0].result()
                    pending.popleft()
                    pending.extend(itertools.islice(submitted, 1))
                    bar.update(len(result.outcomes) if executor else 0)
                    yield result
            finally:
                stopping.set()
                wait([future for future in pending if not future.cancel()])


def _batches(sources: list[Source], workers: int) -> list[list[Source]]:
    """Runs of neighbouring files, which tend to share a layout and a partition."""
    share = min(max(sum(source.size for source in sources) // workers + 1, _SMALLEST_TASK_BYTES), _TASK_BYTES)
    batches: list[list[Source]] = []
    size = share
    for source in sources:
        if size >= share or len(batches[-1]) == _TASK_FILES:
            batches.append([])
            size = 0
        batches[-1].append(source)
        size += source.size
    return batches


class RayExecutor(Executor):
    """Reads files on a Ray cluster, as in `ingest(..., executor=RayExecutor(address))`.

    Every node needs trajlake installed, and must see the sources and the lake at the same paths or URLs. A task whose
    worker dies is run again.
    """

    def __init__(self, address: str = "auto") -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = require("ray", "ray", "Ingesting on Ray")
        self._connected_here = not self._ray.is_initialized()
        if self._connected_here:
            self._ray.init(address=address, logging_level="error", log_to_driver=False)
        self._max_workers = max(1, int(self._ray.cluster_resources().get("CPU", 1)))
        self._call = self._ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_call)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        result: Future[Any] = Future()
        # Marked as running, so that a caller who gives up waits for the task rather than leave it staging files.
        result.set_running_or_notify_cancel()

        def pass_on(finished: Future[Any]) -> None:
            if (error := finished.exception()) is None:
                result.set_result(finished.result())
            else:
                lost = ConnectionError(f"Ray could not finish a task: {error}. What was committed stays; run again.")
                result.set_exception(getattr(error, "cause", None) or lost)

        self._call.remote(fn, args, kwargs).future().add_done_callback(pass_on)
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._connected_here:
            self._ray.shutdown()


def _call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fn(*args, **kwargs)
