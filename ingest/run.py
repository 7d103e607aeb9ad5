"""`ingest`: find the sources, have tasks stage their episodes, and commit those through a `Writer`."""

import contextlib
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

from ..schema.errors import DataError, counted, listing, unknown_name
from ..schema.format.index import EpisodeIndex
from ..schema.format.manifest import FORMAT_KEY, Manifest, load_manifest
from ..schema.format.segments import Staged
from ..schema.format.staging import Stage
from ..schema.format.transaction import check_partitions
from ..schema.ids import content_keys
from ..schema.storage import Location, open_store
from .cluster import run_tasks
from .detect.alignment import TERMINALS_FORMATS
from .detect.names import check_keys
from .formats import known_formats
from .options import Keys, Limits, Options
from .report import IngestReport, Outcome
from .sources import Source, find_sources
from .tasks import Job, run_task
from .writer import Writer

_COMMIT_SECONDS = 10.0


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
    action_row: str | None = None,
    values: Mapping[str, float | None] | None = None,
    encoding: str | None = None,
    recipe: Location | None = None,
    timezone: str | None = None,
    day_first: bool | None = None,
    max_gap: str | None = None,
    every: str | None = None,
    hold: str | Mapping[str, str] | None = None,
    how: Mapping[str, str] | None = None,
) -> IngestReport:
    """Add trajectory files to the lake `into`, making it if need be. docs/ingest.md describes the options.

    Good files are always committed. If any is bad, `DataError` then lists them, unless `skip_bad`.
    """
    options = Options.of(locals())
    check_keys(options.keys)
    if options.format not in (None, *(formats := [*known_formats(), *TERMINALS_FORMATS])):
        raise ValueError(unknown_name("format", options.format, formats))
    store = open_store(into)
    locations = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    found = find_sources(locations, store, options.format)
    report = IngestReport(store.root, options.dry_run, passed_over=found.passed_over)
    exists = store.exists(FORMAT_KEY)
    if options.dry_run or not found.sources:
        manifest = load_manifest(store) if exists else Manifest(options.partition_by)
        check_partitions(store, manifest, options.partition_by)
        _Run(None, manifest, EpisodeIndex(store), options, report).add(found.sources, executor)
    else:
        if not exists:
            _check_partition_labels(found.sources, options)
        with Writer(into, partition_by=options.partition_by) as writer:
            _Run(writer, writer._transaction.manifest, writer._index, options, report).add(found.sources, executor)
    for text in report.warnings:
        warnings.warn(text, stacklevel=2)
    return _concluded(report, locations, options)


def _job(stage: Stage | None, manifest: Manifest, places: Mapping[str, str], options: Options) -> Job:
    known = frozenset(places), frozenset(places.values())
    return Job(stage, manifest.partition_by, manifest.labels, options, known_formats(), *known)


class _Run:
    """Commits from time to time what the tasks stage, and keeps the report true to what was committed."""

    def __init__(
        self, writer: Writer | None, manifest: Manifest, index: EpisodeIndex, options: Options, report: IngestReport
    ) -> None:
        self._writer, self._index, self._options, self._report = writer, index, options, report
        self._places = index.places(manifest)
        self._job = _job(writer and writer._transaction.stage, manifest, self._places, options)

    def add(self, sources: list[Source], executor: Executor | None) -> None:
        staged, outcomes, since = Staged(), list[Outcome](), time.monotonic()
        with contextlib.closing(run_tasks(self._job, sources, executor)) as results:
            for more, their_outcomes in results:
                staged.extend(more)
                outcomes += their_outcomes
                # What is replaced depends on all the files, since old content may turn up under another name.
                if not self._options.replace and time.monotonic() - since > _COMMIT_SECONDS:
                    self._commit(staged, outcomes)
                    staged, outcomes, since = Staged(), [], time.monotonic()
        self._commit(staged, outcomes)
        self._report._conclude()

    def _commit(self, staged: Staged, outcomes: list[Outcome]) -> None:
        report, index = self._report, self._index
        sound = [outcome for outcome in outcomes if outcome.status in ("read", "known")]

        def outdated(manifest: Manifest) -> set[str]:
            visited, current = {outcome.place for outcome in sound}, {outcome.content for outcome in sound}
            old = {content for content, place in index.places(manifest).items() if place in visited}
            return index.of_contents(manifest, old - current)

        if self._writer:
            replacing = outdated if self._options.replace else None
            added, removed = self._writer._commit_staged(staged, replacing, force=self._options.force)
            report.added += sum(segment.episode_count for segment in added)
            report.steps += sum(segment.step_count for segment in added)
            report.replaced += len(removed)
            new = set(content_keys(index.ids(added)).unique().to_pylist())
        else:
            new = {outcome.content for outcome in sound} - self._places.keys()
        for outcome in outcomes:
            if outcome.status == "read" and outcome.content not in new:
                outcome.status = "known"
            elif outcome.status == "read":
                self._places.setdefault(outcome.content, outcome.place)
                if outcome.format != "lake" or not self._writer:
                    new.remove(outcome.content)
            report._count(outcome, is_moved=self._places.get(outcome.content, outcome.place) != outcome.place)


def _check_partition_labels(sources: list[Source], options: Options) -> None:
    """A lake's partition labels never change, so none is made with labels that no file has."""
    if set(options.partition_by) <= set(options.pattern.names if options.pattern else ()):
        return
    job, outcomes = _job(None, Manifest(options.partition_by), {}, options), []
    for source in sources:
        outcomes += run_task(job, [source])[1]
        if outcomes[-1].status == "read":
            return
    if rejected := [outcome for outcome in outcomes if outcome.status == "rejected"]:
        raise DataError(f"No lake was made. {rejected[0].path}: {rejected[0].cause}")


def _concluded(report: IngestReport, locations: Sequence[Location], options: Options) -> IngestReport:
    if report.rejected and not options.skip_bad:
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
