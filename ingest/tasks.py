"""One task of an ingest: read some source files and stage their episodes. It may run on another machine."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from ..schema.errors import DataError, MissingExtraError
from ..schema.format.staging import Stage, file_sha256
from ..schema.labels import merge_label_kinds
from ..schema.storage import is_url
from .arrays import NotTrajectoriesError, as_text
from .block import Block, content_key, episode_id, repeated, stored_block
from .cutting import Reading, cut
from .formats import CONTAINERS, DATASETS, container_by_content, container_by_suffix
from .options import ReadOptions
from .patterns import LabelPattern
from .segments import SegmentPool, Staged, label_kinds, partitions, step_cost
from .sources import Source

T = TypeVar("T")

# A file up to this size is checked whole and shares segments with others. A larger one streams into its own.
_SMALL_FILE_BYTES = 32 << 20


@dataclass(frozen=True)
class Job:
    """`stage` is None in a dry run. `known` holds the content keys of files to pass over."""

    stage: Stage | None
    partition_by: tuple[str, ...]
    label_kinds: dict[str, str]
    options: ReadOptions
    pattern: LabelPattern | None
    known: frozenset[str]
    guarded_places: frozenset[str]
    """Places whose file may not come with new content."""
    rescan: bool


@dataclass
class Outcome:
    path: str
    status: Literal["read", "known", "passed over", "rejected"] = "read"
    cause: str = ""
    content: str = ""
    place: str = ""
    format: str = ""
    episodes: int = 0
    steps: int = 0
    reading: Reading = field(default_factory=Reading)


def run_task(job: Job, sources: list[Source], tick: Callable[[], object] | None = None) -> tuple[Staged, list[Outcome]]:
    task = _Task(job)
    try:
        outcomes = []
        for source in sources:
            outcomes.append(task.ingest(source))
            if tick:
                tick()
        return task.finish(), outcomes
    finally:
        task.abandon()


@contextlib.contextmanager
def _blaming_the_file(format: str) -> Iterator[None]:
    """Parsers fail on a damaged file in ways without number; to the user they all mean the same."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (DataError, ConnectionError):
        raise
    except MissingExtraError as error:
        raise DataError(str(error)) from None
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"it cannot be opened: {error.strerror or error}.") from None
    except MemoryError:
        raise DataError("it does not fit in memory. Split it, or store it as HDF5, which is read in pieces.") from None
    except Exception as error:
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise DataError(f"it is truncated, damaged or not {format} ({detail}). Write or copy it again.") from None


def _guarded(read: Callable[[T], dict], format: str) -> Callable[[T], dict]:
    def guarded(rows: T) -> dict:
        with _blaming_the_file(format):
            return read(rows)

    return guarded


class _Task:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._pool = job.stage and SegmentPool(job.stage, job.partition_by)
        self._staged = Staged(labels=job.label_kinds)
        self._seen: set[str] = set()

    def finish(self) -> Staged:
        if self._pool:
            self._staged.extend(self._pool.finish())
        return self._staged

    def abandon(self) -> None:
        if self._pool:
            self._pool.close()

    def ingest(self, source: Source) -> Outcome:
        outcome = Outcome(source.path)
        try:
            with contextlib.ExitStack() as stack:
                if source.stored:
                    block = stored_block(source.store, *source.stored)
                    outcome.format, outcome.content = "lake", block.about["episode_id"][0].rpartition("-")[0]
                    self._stage([block.with_about(place=repeated("", len(block)))], outcome, lambda: None)
                else:
                    self._ingest_file(source, outcome, stack)
        except DataError as error:
            passes = isinstance(error, NotTrajectoriesError) and not source.is_named
            outcome.status = "passed over" if passes else "rejected"
            outcome.cause = " ".join(str(error).splitlines())
        return outcome

    def _ingest_file(self, source: Source, outcome: Outcome, stack: contextlib.ExitStack) -> None:
        job = self._job
        paths = _fetch(source, stack)
        with _blaming_the_file("readable"):
            before = _versions(paths)
            hashes = [file_sha256(path) for path in paths]
        content = hashes[0] if len(hashes) == 1 else hashlib.sha256(" ".join(hashes).encode()).hexdigest()
        outcome.content, outcome.place = content_key(content), _place(source)
        if outcome.content in self._seen or (outcome.content in job.known and not job.rescan):
            outcome.status = "known"
            return
        if outcome.place in job.guarded_places and outcome.content not in job.known:
            raise DataError(
                "it has changed since it was ingested. To swap in the new content: --replace (replace=True)"
            )
        outcome.format = source.dataset or _container(source, paths[0], job.options.format)
        read = DATASETS[source.dataset] if source.dataset else CONTAINERS[outcome.format].read
        with _blaming_the_file(outcome.format):
            blocks, outcome.reading = cut(read(paths[0], job.options, stack), job.options)

        def check_unchanged() -> None:
            with _blaming_the_file(outcome.format):
                if _versions(paths) != before:
                    raise DataError("it changed while it was being read. Ingest it again once it is complete.")

        self._stage(list(self._identified(blocks, source, outcome, content)), outcome, check_unchanged)
        self._seen.add(outcome.content)

    def _identified(self, blocks: list[Block], source: Source, outcome: Outcome, content: str) -> Iterator[Block]:
        """The blocks with their ids, source and path labels."""
        name, path = as_text(source.name), as_text(source.path)
        pattern = self._job.pattern
        from_path = pattern.match(pattern.tail(path) if source.is_named else name) if pattern else {}
        position = 0
        for block in blocks:
            count = len(block)
            for label, value in from_path.items():
                if label in block.labels and (block.labels[label] != value).any():
                    raise DataError(f"its path and its content disagree on the label {label!r}. Rename it in --labels.")
            ids = np.array([episode_id(content, position + index) for index in range(count)], object)
            position += count
            yield replace(
                block.with_about(episode_id=ids, source=repeated(name, count), place=repeated(outcome.place, count)),
                labels={label: repeated(value, count) for label, value in from_path.items()} | block.labels,
                read=_guarded(block.read, outcome.format),
                read_final=_guarded(block.read_final, outcome.format),
            )

    def _stage(self, blocks: list[Block], outcome: Outcome, check_unchanged: Callable[[], None]) -> None:
        """All of a file's episodes are staged, or none."""
        job, kinds = self._job, self._staged.labels
        for block in blocks:
            partitions(block, job.partition_by)
            kinds = merge_label_kinds(kinds, label_kinds(block.labels))
        if job.stage is None or self._pool is None:
            for block in blocks:
                stride = max(1, _SMALL_FILE_BYTES // step_cost(block.layout))
                for start in range(0, block.step_count, stride):
                    block.read(np.arange(start, min(start + stride, block.step_count)))
        elif sum(block.step_count * step_cost(block.layout) for block in blocks) <= _SMALL_FILE_BYTES:
            loaded = [block.loaded() for block in blocks]
            check_unchanged()
            for block in loaded:
                self._pool.append(block)
        else:
            with contextlib.closing(SegmentPool(job.stage, job.partition_by)) as own:
                for block in blocks:
                    own.append(block)
                check_unchanged()
                self._staged.extend(own.finish())
        self._staged.labels = kinds
        outcome.episodes, outcome.steps = sum(map(len, blocks)), sum(block.step_count for block in blocks)


def _fetch(source: Source, stack: contextlib.ExitStack) -> list[Path]:
    """Local paths of the file and its parts. Remote ones are copied, with their context, as they lie."""
    if not is_url(source.store.root):
        return [Path(source.store.address(key)) for key in (source.key, *source.parts)]
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trajlake-")))
    paths = []
    for key in (source.key, *source.parts, *source.context):
        (scratch / key).parent.mkdir(parents=True, exist_ok=True)
        try:
            paths.append(source.store.download(key, scratch / key))
        except FileNotFoundError:
            raise DataError("it was deleted while the ingest ran.") from None
    return paths[: 1 + len(source.parts)]


def _versions(paths: list[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)]


def _place(source: Source) -> str:
    """Stands for where the file lies, without putting this machine's paths into the lake."""
    folder, name = os.path.split(source.path)
    address = source.path if is_url(folder) else os.path.join(os.path.realpath(folder), name)
    return hashlib.sha256(os.fsencode(address)).hexdigest()[:20]


def _container(source: Source, path: Path, asked: str | None) -> str:
    by_name = container_by_suffix(source.key)
    try:
        with _blaming_the_file("readable"):
            by_content = container_by_content(path)
    except DataError as error:
        raise (error if by_name else NotTrajectoriesError(str(error))) from None
    if asked in DATASETS:
        raise NotTrajectoriesError(f"it is not part of a {asked} dataset. Give the dataset's folder, or drop --format.")
    if asked in CONTAINERS and (source.is_named or by_content == asked or (asked == "csv" and not by_name)):
        by_name = asked
    if by_name is None and (by_content is None or (asked in CONTAINERS and not source.is_named)):
        raise NotTrajectoriesError(f"its format is unknown. Name it with --format: one of {', '.join(CONTAINERS)}.")
    if by_name and by_content and by_name != by_content:
        raise DataError(
            f"it is mislabelled: it holds {by_content}, not {by_name}. Rename it, or pass --format {by_content}."
        )
    return by_name or by_content or ""
