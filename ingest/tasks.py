"""One task of an ingest: read some sources and stage their episodes. It may run on another machine."""

import contextlib
import hashlib
import os
import posixpath
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..schema.block import Block, repeated
from ..schema.errors import DataError, listing
from ..schema.format.index import StoredSource
from ..schema.format.logs import Version
from ..schema.format.segments import ORIGIN, SegmentPool, Staged, partitions, step_cost, stored_block
from ..schema.format.staging import Stage, file_sha256
from ..schema.ids import content_key, episode_id, split_id
from ..schema.storage import Store
from .arrays import NotTrajectoriesError, as_text
from .episodes import blocks_of, new_reading
from .formats import BUILT_IN, Format
from .formats.blame import blaming_the_file
from .formats.signatures import confirmed_format
from .logs.from_tables import sheets_of
from .logs.settings import file_options
from .logs.sheets import Known, LogFile
from .options import Options
from .questions import Question
from .reading import Evidence, Reading
from .report import Outcome
from .rereading import have_like_steps, is_worth_a_look, reread
from .sources import Source
from .vocabulary import Vocabulary

# A source up to this size is checked whole and shares segments with others. A larger one streams into its own.
_SMALL_FILE_BYTES = 32 << 20
_BUILT_IN = {format.name for format in BUILT_IN}


@dataclass(frozen=True)
class Job:
    """What every task is told. `stage` is None in a dry run."""

    store: Store
    stage: Stage | None
    partition_by: tuple[str, ...]
    vocabulary: Vocabulary
    options: Options
    formats: dict[str, Format]
    known: dict[str, StoredSource]
    """The sources that the lake has, by content key."""
    is_alone: bool = False
    """The call has one source, so there is no other evidence to wait for."""
    logged: Collection[str] = ()
    """The places and content keys of the files that the lake has as part of a log."""
    log: Known | None = None
    """Set if the sources are the files of a log. They then give readings, and nothing is staged."""


class Result(NamedTuple):
    """`assuming` has the episodes of the sources that assumed something of their kind, which is yet to be checked."""

    staged: Staged
    assuming: Staged
    outcomes: list[Outcome]


def run_task(job: Job, sources: list[Source], tick: Callable[[], object] | None = None) -> Result:
    with SegmentPool(job.stage, job.partition_by) as pool, SegmentPool(job.stage, job.partition_by) as second_pool:
        task, outcomes = _Task(job, (pool, second_pool)), []
        for source in sources:
            outcomes.append(task.ingest(source))
            if tick:
                tick()
        return Result(*task.finish(), outcomes)


class _Task:
    def __init__(self, job: Job, pools: tuple[SegmentPool, SegmentPool]) -> None:
        self._job, self._pools, self._staged = job, pools, (Staged(), Staged())
        self._vocabulary, self._evidence = job.vocabulary, Evidence()
        self._places = {source.place for source in job.known.values()}
        self._seen: set[str] = set()

    def finish(self) -> tuple[Staged, Staged]:
        for staged, pool in zip(self._staged, self._pools, strict=True):
            staged.extend(pool.finish())
        return self._staged

    def ingest(self, source: Source) -> Outcome:
        outcome, options = Outcome(source.path), self._job.options.for_file(source.path)
        try:
            if source.stored and self._job.log:
                raise NotTrajectoriesError("it is a lake, which has no readings to give. Ingest it without --every.")
            if source.stored:
                block = stored_block(source.store, *source.stored)
                outcome.format, outcome.content = "lake", split_id(block.about["episode_id"][0])[0]
                self._stage([block.with_about(**dict.fromkeys(ORIGIN, repeated("", len(block))))], outcome)
            else:
                with source.fetched() as root:
                    self._ingest_files(source, root, options, outcome)
        except DataError as error:
            _fail(outcome, error, source, options)
        if outcome.reading.is_doubtful:
            outcome.status = "doubtful"
        outcome.reading.so_far = None
        self._evidence.add(outcome.content, outcome.format, outcome.reading)
        return outcome

    def _ingest_files(self, source: Source, root: Path, options: Options, outcome: Outcome) -> None:
        job, paths = self._job, [root / key for key in source.files]
        with blaming_the_file("readable"):
            before = _versions(paths)
            outcome.content, outcome.place = _content_key(paths), source.place

        def check_unchanged() -> None:
            if _versions(paths) != before:
                raise DataError("it changed while it was being read. Ingest it again once it is complete.")

        if job.log:
            self._read_log_file(source, root, options, outcome, job.log)
            with blaming_the_file("readable"):
                return check_unchanged()
        if outcome.content in job.logged or outcome.place in job.logged:
            raise DataError(
                "it is part of a log in the lake, so give --every (every=...). To read it as a table of steps, first "
                "take it out: trajlake remove LAKE --source FILE"
            )
        stored = job.known.get(outcome.content)
        if outcome.content in self._seen or (stored and not (source.is_witness or is_worth_a_look(stored, options))):
            outcome.status = "known"
            return
        if outcome.place in self._places and not stored and not options.replace:
            raise DataError(
                "it has changed since it was ingested. To swap in the new content: --replace (replace=True)"
            )
        format = self._format(source, root, options)
        outcome.format = format.name

        def blocks(key: str) -> Generator[Block]:
            outcome.reading = self._reading(source, format, options)
            with blaming_the_file(format.name):
                found = _blocks(format, root / source.key, options, outcome.reading)
                yield from _identified(found, key, source, outcome, options)
                check_unchanged()

        if source.original and not stored and self._is_copy(blocks(outcome.content), source.original, source):
            raise NotTrajectoriesError(f"it is a copy of {source.original.name}. To read it too, name it outright.")
        if stored and not source.is_witness:
            read = reread(stored, job.store, blocks, self._vocabulary, options, outcome)
        else:
            read = blocks(outcome.content)
        with contextlib.closing(read) as closing:
            self._stage(closing, outcome)

    def _read_log_file(self, source: Source, root: Path, options: Options, outcome: Outcome, known: Known) -> None:
        version = Version(as_text(source.name), outcome.place, outcome.content, file_options(options))
        if known.has_as_read(version) and not source.is_witness:
            outcome.status = "known"
            return
        if not source.size:  # The export of a point that did not change must not hold back its log.
            outcome.log_file = LogFile(version, [])
            return
        format = self._format(source, root, options)
        reading = outcome.reading = self._reading(source, format, options)
        # It tells a format to leave a table's cells as they are. A dry run may have none yet.
        options, outcome.format = replace(options, every=options.every or "1h"), format.name
        try:
            with blaming_the_file(format.name):
                contents = format.contents(root / source.key, options, reading)
                sheets = sheets_of(contents, posixpath.basename(version.name), options, reading)
        finally:
            reading.conclude()
        outcome.log_file = None if reading.is_doubtful else LogFile(version, sheets)

    def _reading(self, source: Source, format: Format, options: Options) -> Reading:
        reading = new_reading(options, source.totals, is_alone=self._job.is_alone)
        reading.so_far, reading.is_witness = self._evidence.of_format(format.name), source.is_witness
        return reading

    def _format(self, source: Source, root: Path, options: Options) -> Format:
        if source.format and source.is_dataset:
            return source.format
        with blaming_the_file("readable"):
            return confirmed_format(
                root / source.key, source.format, self._job.formats, options.format, source.is_named
            )

    def _is_copy(self, blocks: Iterable[Block], original: Source, source: Source) -> bool:
        """Reading both would double the episodes. While the original cannot be read, it may be one."""
        own = [block.loaded() for block in blocks]
        options = self._job.options.for_file(original.path)
        try:
            with original.fetched() as root, blaming_the_file("readable"):
                reading = new_reading(options, source.totals, is_alone=True)
                found = _blocks(self._format(original, root, options), root / original.key, options, reading)
                return have_like_steps(own, [block.loaded() for block in found])
        except DataError as error:
            return not isinstance(error, NotTrajectoriesError)

    def _stage(self, blocks: Iterable[Block], outcome: Outcome) -> None:
        """All of a source's episodes are staged, or none."""
        job, vocabulary, held, size = self._job, self._vocabulary, list[Block](), 0
        with SegmentPool(job.stage, job.partition_by) as own:
            for block in filter(len, blocks):
                block, vocabulary = vocabulary.fit(block, outcome.reading)
                partitions(block, job.partition_by)
                outcome.episodes, outcome.steps = outcome.episodes + len(block), outcome.steps + block.step_count
                size += block.step_count * step_cost(block.layout)
                if size <= _SMALL_FILE_BYTES:
                    held.append(block.loaded())
                else:
                    own.append(*held, block)
                    held.clear()
            if outcome.reading.is_doubtful:
                return
            is_assuming = bool(outcome.reading.assumed)
            self._staged[is_assuming].extend(own.finish())
        self._pools[is_assuming].append(*held)
        self._vocabulary = vocabulary
        self._seen.update([] if is_assuming else [outcome.content])


def _fail(outcome: Outcome, error: DataError, source: Source, options: Options) -> None:
    if outcome.reading.flaws and isinstance(error, NotTrajectoriesError):
        error = DataError(" ".join(outcome.reading.flaws))
    # A folder that a format claims only in part may have been named for its other files.
    is_partial = source.key not in source.files and source.format and source.format.companions
    passes = isinstance(error, NotTrajectoriesError) and bool(is_partial or not source.is_named)
    if isinstance(error, Question):
        error = Question(error.text, [answer.after(options.given) for answer in error.answers])
    outcome.fail(error, passes=passes)


def _blocks(format: Format, path: Path, options: Options, reading: Reading) -> Iterator[Block]:
    found = blocks_of(format.contents(path, options, reading), options, reading)
    # Rows wait for their segment while the reader goes on, and one from outside may reuse its arrays.
    return found if format.name in _BUILT_IN else map(_copying, found)


def _identified(
    blocks: Iterable[Block], key: str, source: Source, outcome: Outcome, options: Options
) -> Iterator[Block]:
    """The blocks with their ids, source and path labels."""
    name, position = as_text(source.name), 0
    content = "" if key == outcome.content else outcome.content
    origin = {"source": name, "place": outcome.place, "content": content, "options": options.as_json}
    for block in blocks:
        # Only now, so that a file which holds no trajectories need not match.
        from_path = source.labels(options.pattern)
        # The path has the say over an attribute of the same name.
        overruled = {n for n in outcome.reading.attributes if n.casefold() in map(str.casefold, from_path)}
        labels = {label: values for label, values in block.labels.items() if label not in overruled}
        outcome.reading.attributes -= overruled
        outcome.reading.notes.update(f"left out: the attribute {n!r}, as the path gives that label" for n in overruled)
        for label, value in from_path.items():
            if label in labels and (labels[label] != value).any():
                raise DataError(f"its path and its content disagree on the label {label!r}. Rename it in --labels.")
        if not position:
            outcome.reading.roles["labels"] = listing(
                from_path | labels, len(from_path | labels) if options.dry_run else 6
            )
        count = len(block)
        ids = np.array([episode_id(key, position + index) for index in range(count)], object)
        position += count
        yield replace(
            block.with_about(episode_id=ids, **{column: repeated(text, count) for column, text in origin.items()}),
            labels={label: repeated(value, count) for label, value in from_path.items()} | labels,
            read=blaming_the_file(outcome.format)(block.read),
            read_final=blaming_the_file(outcome.format)(block.read_final),
        )


def _copying(block: Block) -> Block:
    return replace(block, read=lambda steps: {name: rows.copy() for name, rows in block.read(steps).items()})


def _content_key(paths: list[Path]) -> str:
    hashes = [file_sha256(path) for path in paths]
    return content_key(hashes[0] if len(hashes) == 1 else hashlib.sha256(" ".join(hashes).encode()).hexdigest())


def _versions(paths: list[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)]
