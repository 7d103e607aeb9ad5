"""The files of one log in one call: reading each, and settling what only all of them together can tell."""

import contextlib
import posixpath
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ...schema.errors import DataError
from ...schema.format.staging import file_sha256
from ...schema.ids import content_key
from ...schema.layout import DURATION, NAIVE
from ..arrays import NotTrajectoriesError, as_text
from ..detect.clock_zones import likely_zone, timezone_option
from ..formats.blame import blaming_the_file
from ..formats.table_files import is_table_file, read_tables
from ..options import Options
from ..report import Outcome
from ..sources import Source
from .files import LogFile, check_words, joined, placed_readings, read_log_file
from .readings import Readings
from .records import Part


@dataclass
class Member:
    """`part` is set once the file has been hashed, and `file` once it has been read."""

    source: Source
    outcome: Outcome
    part: Part | None = None
    file: LogFile | None = None

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """An error within is this file's, and takes it out of the log."""
        try:
            yield
        except DataError as error:
            self.outcome.fail(error, passes=isinstance(error, NotTrajectoriesError) and not self.source.is_named)
            self.file = None


def identify(source: Source, root: Path) -> Part:
    """`root` is where the source was fetched to."""
    folder = replace(source, key=posixpath.dirname(source.key)).place
    return Part(as_text(source.name), source.place, folder, content_key(file_sha256(root / source.key)))


def read_member(member: Member, options: Options, known: Collection[tuple[str, str]] = ()) -> None:
    """A file whose identity is `known` is only hashed."""
    source, outcome = member.source, member.outcome
    with member.answering():
        if source.stored or source.is_dataset or not (is_table_file(source.key) or source.is_named or options.format):
            raise NotTrajectoriesError("it is no table, so it cannot be part of a log. Ingest it without --every.")
        with source.fetched() as root, blaming_the_file("a table"):
            before = (root / source.key).stat()
            member.part = identify(source, root)
            outcome.content, outcome.place = member.part.content, member.part.place
            if member.part.identity in known:
                outcome.status = "known"
                return
            table, after = joined(read_tables(root / source.key, options, outcome.reading)), (root / source.key).stat()
            if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
                raise DataError("it changed while it was being read. Ingest it again once it is complete.")
            file = member.file = read_log_file(table, posixpath.basename(member.part.name), options, outcome.reading)
        member.part = replace(member.part, clock=str(file.shape.clock), day_first=file.stamps.day_first)
        outcome.status, outcome.format = "read", source.format.name if source.format else "table"
        outcome.reading.roles = {"shape": str(file.shape), "clock": str(file.shape.clock)}


def files_of(members: Iterable[Member]) -> list[tuple[Member, Part, LogFile]]:
    return [(member, member.part, member.file) for member in members if member.part and member.file]


def unite_spellings(files: list[LogFile], earlier: Iterable[str]) -> None:
    """Names that differ only in letter case are one point. A spelling that the lake has already stays."""
    spellings: dict[str, str] = {}
    for name in [*sorted(earlier), *sorted(name for file in files for name in file.points)]:
        spellings.setdefault(name.casefold(), name)
    for file in files:
        united = {spellings[name.casefold()]: point for name, point in file.points.items()}
        if len(united) == len(file.points):
            file.points = united


def day_order(part: Part, others: Iterable[Part], options: Options) -> bool | None:
    """That of the option, or the one that all other files with the same clock column prove."""
    proofs = {other.day_first for other in others if other.clock == part.clock} - {None}
    return proofs.pop() if options.day_first is None and len(proofs) == 1 else options.day_first


def wanted_readings(
    members: list[Member], wanted: Collection[str], earlier: list[Part], options: Options
) -> list[tuple[Member, str | None, dict[str, Readings]]]:
    """Each file's kind of clock and its readings of these points. A file that has none of them needs no clock."""
    parts, found = [*earlier, *(part for _, part, _ in files_of(members))], []
    for member, part, file in files_of(members):
        with member.answering():
            names = [name for name in file.points if name in wanted]
            check_words(file, names)
            order = day_order(part, parts, options)
            found.append((member, *(placed_readings(file, names, order, options.timezone) if names else (None, {}))))
            if names and file.stamps.swapped is not None:
                file.notes.append(
                    f"its dates were read with the {'day' if order else 'month'} first, as in other files"
                )
            member.outcome.reading.notes.update(file.notes)
            member.outcome.reading.warnings.update(file.warnings if names else ())
    return found


def common_clock(kinds: dict[str, str], files: list[LogFile]) -> str:
    """`kinds` gives a file's name for each kind of clock in the log."""
    if len(kinds) == 1:
        return next(iter(kinds))
    odd = DURATION if DURATION in kinds else NAIVE
    if odd not in kinds:
        return "UTC"
    other = next(name for kind, name in kinds.items() if kind != odd)
    if odd == DURATION:
        raise DataError(
            f"{kinds[odd]} counts seconds, but {other} has dates, so they cannot be one log. Ingest them apart, or "
            "name the clocks: --key time=NAME (keys=...)"
        )
    raise DataError(
        f"the times of {other} name their zone, but those of {kinds[odd]} do not. Say where they were taken: "
        + timezone_option(suggested_zone(files))
    )


def suggested_zone(files: Iterable[LogFile]) -> str | None:
    return next(filter(None, (likely_zone(file.stamps) for file in files)), None)
