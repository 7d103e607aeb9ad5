"""`ingest`: find the sources, have tasks stage their episodes, and commit those through a `Writer`."""

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

from ..schema.errors import DataError, counted, listing, unknown_name
from ..schema.format.history import manifest_or_empty
from ..schema.format.index import EpisodeIndex
from ..schema.format.manifest import Manifest
from ..schema.format.segments import Staged
from ..schema.format.transaction import check_partitions
from ..schema.storage import Location, open_store
from .formats import known_formats
from .logs.features import check_log_options
from .logs.hint import Hint, log_hint
from .logs.run import ingest_logs
from .logs.sheets import Known
from .logs.upkeep import logged
from .options import Limits, Options
from .passes import read_sources
from .recipe_text import Recipe
from .report import IngestReport, Outcome
from .roles import Keys
from .sources import Source, find_sources
from .tasks import Job
from .vocabulary import Vocabulary
from .writer import IngestWriter, Writer

_COMMIT_SECONDS = 10.0
_ROW_FORMATS = ("ogbench", "autoreset", "flat")
"""Values of `format` that say which rows are steps, whatever the kind of file."""


def ingest(
    sources: Location | Sequence[Location],
    into: Location,
    *,
    labels: str | None = None,
    partition_by: Sequence[str] = (),
    keys: Keys | None = None,
    format: str | None = None,
    time_axis: int | None = None,
    skip_bad: bool | None = None,
    replace: bool | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    force: bool | None = None,
    rescan: bool | None = None,
    dry_run: bool | None = None,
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
    rules: Mapping[str, bool | float | str] | None = None,
) -> IngestReport:
    """Add trajectory files to a lake, making it if need be. docs/ingest.md shows it in use.

    Good files are always committed, each one whole. A long ingest commits about every 10 seconds, and files that need
    the others' evidence come last. With `replace`, it commits once. An ingest that adds nothing leaves no new lake
    behind. Memory follows the largest file, except for formats that are read in pieces.

    Args:
        sources: Files, folders, globs or URLs. Another lake is a source too, and keeps its ids and labels.
        into: The lake's folder or URL.
        labels: A pattern on the path below the source folder. `{name}` takes a label, as text. `*` stays within a name,
            and `**` crosses folders. For a file named outright, the pattern matches the end of the path.
        partition_by: Labels that become folders. They are chosen when the lake is made, and never change.
        keys: Which array, column or point has which role, as in `{"obs": "s"}`. docs/inference.md lists the roles.
        format: The kind of file, if its name misleads. Or "flat", "autoreset" or "ogbench", which say which rows are
            steps.
        time_axis: For a batch: 0 if it is [steps, environments], and 1 if it is [episodes, steps].
        skip_bad: Return normally although some files were rejected.
        replace: Always read a file again, and swap in what differs. Use it for new content at a path that was ingested,
            for other options, and after a reader was mended. Episodes with other steps get new ids, and those that only
            get other labels keep theirs. Saved selections keep their episodes.
        workers: How many threads to use. By default there is one for each core.
        executor: Any `concurrent.futures` executor, or a `RayExecutor`. A process pool is faster for very many tiny
            files.
        force: Let a log go on without readings that the lake lacks and that you cannot give again.
        rescan: Read known files again, and add those of their episodes that the lake lacks. A lake of format 1 has no
            options stored, so only this and `replace` read its files again.
        dry_run: Check every file and fill in the report, but write nothing.
        decimal: The decimal mark of text files.
        limits: Bounds on one file.
        action_row: "next" if the action taken from an observation, and its reward, lie in the following row. "same" if
            they lie in its own.
        values: What words and sentinels stand for, as in `{"Occ": 1, "-999": None}`. None is a gap.
        encoding: That of text files, such as "cp1252".
        recipe: A TOML file of these options. An option that you pass overrides it.
        timezone: Where local times were taken, and where instants are shown. See docs/clocks.md.
        day_first: Whether 01/02 is 1 February.
        max_gap: A longer jump of the clock ends an episode. In a log, a longer silence of all points is an outage. A
            duration is written as in polars: "30s", "15m", "1h30m", "1d", "1w", "1mo".
        every: The time between rows. It makes the files a log. See docs/readings.md.
        hold: How long a log's reading stays good: one duration, or a dict of them by point or glob.
        how: How a point's readings become a row's value, by point or glob, as in `{"meter*": "difference"}`.
        rules: The finer rules of a plan, as in `{"padding": False}`. docs/inference.md lists them.

    Raises:
        DataError: Files were bad, or could be read in several ways. Its `report` lists them, with the questions.
    """
    try:
        report = ingest_with(sources, into, Options.of(locals()), executor)
    except DataError as error:
        _warn(error.report)
        raise
    _warn(report)
    return report


def _warn(report: IngestReport | None) -> None:
    for text in report.warnings if report else ():
        warnings.warn(text, stacklevel=3)


def ingest_with(
    sources: Location | Sequence[Location], into: Location, options: Options, executor: Executor | None
) -> IngestReport:
    if options.format not in (None, *(formats := [*known_formats(), *_ROW_FORMATS])):
        raise ValueError(unknown_name("format", options.format, formats))
    store = open_store(into)
    locations = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    check_log_options(options, has_sources=bool(locations))
    found = find_sources(locations, store, options.format)
    report = IngestReport(store.root, options.dry_run, rejected=[*found.missing.items()], passed_over=found.passed_over)

    def read_log(files: list[Source], options: Options, known: Known) -> list[Outcome]:
        job = Job(store, None, (), Vocabulary(), options, known_formats(), {}, log=known)
        return [outcome for _, outcomes in read_sources(job, files, executor) for outcome in outcomes]

    if not locations or (options.every is not None and found.sources):
        ingest_logs(found.sources, read_log, store, options, report)
    elif options.dry_run or not found.sources:
        manifest = (index := EpisodeIndex(store)).latest(lambda: manifest_or_empty(store, options.partition_by))
        check_partitions(store, manifest, options.partition_by)
        _Run(None, manifest, index, options, report).add(found.sources, executor)
    else:
        with IngestWriter(into, partition_by=options.partition_by) as writer:
            _Run(writer, writer._latest(), writer._index, options, report).add(found.sources, executor)
    hint = None if report.files or report.known or options.every else log_hint(found.sources, read_log, options)
    if hint and hint.is_sure and options.dry_run:
        report = IngestReport(store.root, dry_run=True)
        ingest_logs(found.sources, read_log, store, options, report)
    return _concluded(report, locations, options, None if report.logs else hint)


class _Run:
    """Commits from time to time what the tasks stage, and keeps the report true to what was committed."""

    def __init__(
        self, writer: Writer | None, manifest: Manifest, index: EpisodeIndex, options: Options, report: IngestReport
    ) -> None:
        self._writer, self._index, self._options, self._report = writer, index, options, report
        known, stage = index.sources(manifest), writer and writer._transaction.stage
        self._places = {content: source.place for content, source in known.items()}
        vocabulary = Vocabulary(index.label_kinds(manifest), manifest.layouts)
        job = Job(index.store, stage, manifest.partition_by, vocabulary, options, known_formats(), known)
        self._job = dataclasses.replace(job, logged=logged(manifest, index))
        self._recipe = Recipe(options)

    def add(self, sources: list[Source], executor: Executor | None) -> None:
        staged, outcomes, since = Staged(), list[Outcome](), time.monotonic()
        with contextlib.closing(read_sources(self._job, sources, executor)) as results:
            for more, their_outcomes in results:
                staged.extend(more)
                outcomes += their_outcomes
                # What is replaced depends on all the files, since old content may turn up under another name.
                if not self._options.replace and time.monotonic() - since > _COMMIT_SECONDS:
                    self._commit(staged, outcomes)
                    staged, outcomes, since = Staged(), [], time.monotonic()
        self._commit(staged, outcomes)
        self._report._conclude()
        self._report.recipe = self._recipe.text(self._report.questions)

    def _commit(self, staged: Staged, outcomes: list[Outcome]) -> None:
        report, index = self._report, self._index
        sound = [outcome for outcome in outcomes if outcome.status in ("read", "known")]
        reread = {outcome.content for outcome in sound if outcome.replaces}

        def outdated(manifest: Manifest) -> set[str]:
            visited, current = {outcome.place for outcome in sound}, {outcome.content for outcome in sound}
            old = {content for content, source in index.sources(manifest).items() if source.place in visited}
            return index.of_contents(manifest, (old - current) | reread)

        if self._writer:
            replacing = outdated if self._options.replace else None
            added, new, removed = self._writer._commit_staged(staged, replacing)
            report.added += sum(segment.episode_count for segment in added)
            report.steps += sum(segment.step_count for segment in added)
            report.replaced += len(removed)
        else:
            new = {outcome.content for outcome in sound} - self._places.keys() | reread
        for outcome in outcomes:
            if outcome.status == "read" and outcome.content not in new:
                outcome.status = "known"
            elif outcome.status == "read":
                self._places.setdefault(outcome.content, outcome.place)
                if outcome.format != "lake" or not self._writer:
                    new.remove(outcome.content)
            self._recipe.add(outcome)
            report._count(outcome, is_moved=self._places.get(outcome.content, outcome.place) != outcome.place)


def _concluded(
    report: IngestReport, locations: Sequence[Location], options: Options, hint: Hint | None
) -> IngestReport:
    asked = {path for question in report.questions for path in question.files}
    questions = [question.with_files() for question in report.questions]
    if report.rejected and not options.skip_bad:
        lines = [*(f"{path}: {cause}" for path, cause in report.rejected if path not in asked), *questions]
        others = f"; {counted(report.files, 'good file')} went in" if report.files and not report.dry_run else ""
        if (count := len(report.rejected)) > report._failed_logs:
            lines.append(f"{counted(count, 'file')} rejected{others}. To accept that: --skip-bad (skip_bad=True)")
    elif not (report.files or report.known or report.rejected or report.logs):
        lines = [
            f"No trajectories found in {listing(locations)}."
            if locations
            else f"{report.lake} has no log. Name the files to ingest."
        ]
        telling = sorted(
            (item for item in report.passed_over if item[0] not in asked), key=lambda item: "--" not in item[1]
        )
        lines += [] if hint and not hint.is_wide else [*questions, *(f"{path}: {cause}" for path, cause in telling)][:5]
    else:
        return report
    error = DataError("\n".join([*lines, hint.text] if hint else lines))
    error.report = report
    raise error
