"""One task of an ingest: read some sources and stage their episodes. It may run on another machine."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..schema.block import Block, repeated
from ..schema.errors import DataError, listing
from ..schema.format.index import StoredSource
from ..schema.format.segments import ORIGIN, SegmentPool, Staged, partitions, step_cost, stored_block
from ..schema.format.staging import Stage, file_sha256
from ..schema.ids import content_key, episode_id, split_id
from ..schema.storage import Store
from .arrays import NotTrajectoriesError, UnopenedError, as_text
from .detect import detect
from .formats import BUILT_IN, Format
from .formats.blame import blaming_the_file
from .formats.signatures import confirmed_format
from .infer.naming import UsualNaming
from .options import Options
from .reading import Reading
from .report import Outcome
from .rereading import is_worth_a_look, reread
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


def run_task(job: Job, sources: list[Source], tick: Callable[[], object] | None = None) -> tuple[Staged, list[Outcome]]:
    with SegmentPool(job.stage, job.partition_by) as pool:
        task, outcomes = _Task(job, pool), []
        for source in sources:
            outcomes.append(task.ingest(source))
            if tick:
                tick()
        task.staged.extend(pool.finish())
        return task.staged, outcomes


class _Task:
    def __init__(self, job: Job, pool: SegmentPool) -> None:
        self._job, self._pool = job, pool
        self.staged, self._vocabulary = Staged(), job.vocabulary
        self._places = {source.place for source in job.known.values()}
        self._seen: set[str] = set()

    def ingest(self, source: Source) -> Outcome:
        outcome = Outcome(source.path, reading=Reading(UsualNaming(self._job.options.keys)))
        try:
            if source.stored:
                block = stored_block(source.store, *source.stored)
                outcome.format, outcome.content = "lake", split_id(block.about["episode_id"][0])[0]
                self._stage([block.with_about(**dict.fromkeys(ORIGIN, repeated("", len(block))))], outcome)
            else:
                with source.fetched() as root:
                    self._ingest_files(source, root, outcome)
        except DataError as error:
            # A folder that a format claims only in part may have been named for its other files.
            is_partial = source.key not in source.files and source.format and source.format.companions
            passes = isinstance(error, NotTrajectoriesError) and bool(is_partial or not source.is_named)
            outcome.fail(error, passes=passes)
            if passes and isinstance(error, UnopenedError):
                outcome.reading.warnings.add(f"passed over: {outcome.cause}")
        return outcome

    def _ingest_files(self, source: Source, root: Path, outcome: Outcome) -> None:
        job, paths = self._job, [root / key for key in source.files]
        with blaming_the_file("readable"):
            before = _versions(paths)
            outcome.content, outcome.place = _content_key(paths), source.place
        stored = job.known.get(outcome.content)
        if outcome.content in self._seen or (stored and not is_worth_a_look(stored, job.options)):
            outcome.status = "known"
            return
        if outcome.place in self._places and not stored and not job.options.replace:
            raise DataError(
                "it has changed since it was ingested. To swap in the new content: --replace (replace=True)"
            )

        def blocks(key: str) -> Generator[Block]:
            format = source.format
            if format is None or not source.is_dataset:
                with blaming_the_file("readable"):
                    asked = job.options.format
                    format = confirmed_format(root / source.key, format, job.formats, asked, source.is_named)
            outcome.format = format.name
            with blaming_the_file(format.name):
                found = detect(
                    format.contents(root / source.key, job.options, outcome.reading), job.options, outcome.reading
                )
                # Rows wait for their segment while the reader goes on, and one from outside may reuse its arrays.
                found = found if format.name in _BUILT_IN else map(_copying, found)
                yield from _identified(found, key, source, outcome, job.options)
                if _versions(paths) != before:
                    raise DataError("it changed while it was being read. Ingest it again once it is complete.")

        if stored:
            read = reread(stored, job.store, blocks, self._vocabulary, job.options, outcome)
        else:
            read = blocks(outcome.content)
        with contextlib.closing(read) as closing:
            self._stage(closing, outcome)
        self._seen.add(outcome.content)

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
            self.staged.extend(own.finish())
        self._pool.append(*held)
        self._vocabulary = vocabulary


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
            outcome.reading.roles["labels"] = listing([*from_path | labels], 6)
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
