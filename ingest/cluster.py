"""Running the tasks of an ingest on a Ray cluster."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from ..schema.errors import require

_RETRIES = 5


class RayExecutor(Executor):
    """For `ingest(..., executor=RayExecutor(address))`. A task whose worker dies is run again.

    Every node needs trajlake installed, and must see the sources and the lake at the same paths or URLs.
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
