"""`ingest`: share the source files among tasks, and commit what they stage."""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait

from tqdm import tqdm

from ..schema.errors import DataError, counted, listing, unknown_name, whole_number
from ..schema.format.manifest import FORMAT_KEY, Manifest, load_manifest
from ..schema.format.transaction import Transaction, check_partitions
from ..schema.labels import check_label_names
from ..schema.storage import Location, open_store
from .formats import FORMATS
from .keys import check_keys
from .landing import Landing
from .options import Keys, Limits, ReadOptions
from .patterns import LabelPattern
from .registry import Registry
from .report import IngestReport
from .segments import Staged
from .sources import Source, find_sources
from .tasks import Job, Outcome, run_task

_TASK_BYTES = 128 << 20
_SMALLEST_TASK_BYTES = 1 << 20  # Below this, more workers would only make more small files.
_TASK_FILES = 2_000


def ingest(
    sources: Location | Sequence[Location],
    into: Location,
    *,
    labels: str | None = None,
    partition_by: Sequence[str] = (),
    keys: Keys | None = None,
    format: str | None = None,
    time_axis: int | None = None,
    skip_bad: bool = False,
    replace: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    force: bool = False,
    rescan: bool = False,
    dry_run: bool = False,
    decimal: str | None = None,
    limits: Limits | None = None,
) -> IngestReport:
    """Add trajectory files to the lake `into`, making it if need be. docs/ingest.md describes the options.

    Good files are always committed. If any is bad, `DataError` then lists them, unless `skip_bad`.
    """
    options = _checked(ReadOptions(dict(keys or {}), format, time_axis, decimal, limits or Limits()))
    workers = whole_number("workers", getattr(executor, "_max_workers", _cores()) if workers is None else workers)
    partition_by = [partition_by] if isinstance(partition_by, str) else list(partition_by)
    check_label_names(partition_by, partition=True)
    pattern = None if labels is None else LabelPattern(labels)
    store = open_store(into)
    locations = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    found = find_sources(locations, store, format)
    report = IngestReport(store.root, dry_run, passed_over=found.passed_over)
    exists = store.exists(FORMAT_KEY)
    manifest = load_manifest(store) if exists else Manifest(tuple(partition_by))
    check_partitions(store, manifest, partition_by)
    registry = Registry(store)
    places = registry.files(manifest)

    def job(transaction: Transaction | None) -> Job:
        return Job(
            transaction and transaction.stage,
            transaction.manifest.partition_by if transaction else manifest.partition_by,
            manifest.labels,
            options,
            pattern,
            known=frozenset(places),
            guarded_places=frozenset(() if replace else places.values()),
            rescan=rescan,
        )

    if not exists and not dry_run and set(partition_by) - set(pattern.names if pattern else ()):
        _check_partition_labels(job(None), found.sources)
    with contextlib.ExitStack() as stack:
        transaction = None
        if not dry_run and found.sources:
            transaction = stack.enter_context(Transaction(store, partition_by=partition_by))
        landing = Landing(transaction, registry, places, report, replace=replace, force=force)
        results = stack.enter_context(contextlib.closing(_run(job(transaction), found.sources, workers, executor)))
        for staged, outcomes in results:
            landing.add(staged, outcomes)
        landing.commit()
    return _concluded(report, locations, skip_bad)


def _checked(options: ReadOptions) -> ReadOptions:
    check_keys(options.keys)
    if options.format not in (None, *FORMATS):
        raise ValueError(unknown_name("format", options.format, FORMATS))
    if options.time_axis not in (None, 0, 1):
        raise ValueError(f"time_axis must be 0 or 1, not {options.time_axis!r}.")
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {options.decimal!r}.")
    return options


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _check_partition_labels(job: Job, sources: list[Source]) -> None:
    """A lake's partition labels never change, so none is made with labels that no file has."""
    outcomes = []
    for source in sources:
        outcomes += run_task(job, [source])[1]
        if outcomes[-1].status == "read":
            return
    if rejected := [(outcome.path, outcome.cause) for outcome in outcomes if outcome.status == "rejected"]:
        raise DataError(f"No lake was made. {rejected[0][0]}: {rejected[0][1]}")


def _concluded(report: IngestReport, locations: Sequence[Location], skip_bad: bool) -> IngestReport:
    if report.rejected and not skip_bad:
        lines = [f"{path}: {cause}" for path, cause in report.rejected]
        others = f"; {counted(report.files, 'good file')} went in" if report.files and not report.dry_run else ""
        lines.append(f"{counted(len(lines), 'file')} rejected{others}. To accept that: --skip-bad (skip_bad=True)")
    elif not (report.files or report.known or report.rejected):
        lines = [f"No trajectories found in {listing(locations)}."]
        telling = sorted(report.passed_over, key=lambda item: "--" not in item[1])
        lines += [f"{path}: {cause}" for path, cause in telling[:5]]
    else:
        return report
    error = DataError("\n".join(lines))
    error.report = report
    raise error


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


def _run(
    job: Job, sources: list[Source], workers: int, executor: Executor | None
) -> Generator[tuple[Staged, list[Outcome]]]:
    """Each task's result, in the order of the files. No task is still running when this generator is closed."""
    stopping, pending = threading.Event(), deque[Future[tuple[Staged, list[Outcome]]]]()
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
                    bar.update(len(result[1]) if executor else 0)
                    yield result
            finally:
                stopping.set()
                wait([future for future in pending if not future.cancel()])
