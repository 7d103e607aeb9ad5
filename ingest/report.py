"""What an ingest did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from ..schema.errors import counted
from .logs.sheets import LogFile
from .questions import Question
from .reading import Reading
from .trees import natural_order

_SHOWN = 5


@dataclass
class Outcome:
    """What became of one source. A doubtful one is read again, once all the files have been counted."""

    path: str
    status: Literal["read", "known", "passed over", "rejected", "doubtful"] = "read"
    cause: str = ""
    content: str = ""
    place: str = ""
    format: str = ""
    episodes: int = 0
    steps: int = 0
    replaces: bool = False
    """It was read again, and takes the place of what the lake has of the same content."""
    reading: Reading = field(default_factory=Reading)
    question: Question | None = None
    log_file: LogFile | None = None
    """Its readings, if it was read as part of a log."""

    def fail(self, error: Exception, *, passes: bool) -> None:
        self.status = "passed over" if passes else "rejected"
        self.question = error if isinstance(error, Question) else None
        self.cause = " ".join(str(error).splitlines())


@dataclass
class IngestReport:
    """What `ingest` did. In a dry run, `added` and `steps` say what would be added.

    Attributes:
        added: Episodes that were added.
        steps: Their steps.
        files: Files that were read.
        replaced: Episodes whose place the new ones took.
        rejected: The path and the cause of each file that stayed out.
        passed_over: The same for files that hold no trajectories, or are copies.
    """

    lake: str
    dry_run: bool = False
    added: int = 0
    steps: int = 0
    files: int = 0
    replaced: int = 0
    known: int = 0
    """Files whose content the lake has already."""
    moved: list[str] = field(default_factory=list)
    """Those known files that lie elsewhere than when they were ingested."""
    rejected: list[tuple[str, str]] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    """One for each kind of file that can be read in several ways. Those files are among the rejected."""
    passed_over: list[tuple[str, str]] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    """What was assumed or left out, with the number of files."""
    readings: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """How each kind of file was read, with the files of that kind."""
    warnings: list[str] = field(default_factory=list)
    """What deserves a look, though the episodes are right."""
    logs: list[str] = field(default_factory=list, repr=False)
    """What became of each log: its outages, gaps, resets and conflicts. In a dry run, its points as well."""
    recipe: str = field(default="", repr=False)
    """TOML that reads these files in the same way, with no guess."""
    _failed_logs: int = field(default=0, repr=False)
    """How many of `rejected` are whole logs."""
    _fates: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    """Of the first file of each of `readings`."""
    _asked: list[Outcome] = field(default_factory=list, repr=False)

    def _conclude(self) -> None:
        """Files of one kind with the same answers share one question."""
        shared: dict[tuple[object, ...], Question] = {}
        # Files whose names have no role are asked about only where nothing else was found.
        is_empty = not (self.files or self.known or self.rejected)
        for outcome in sorted(self._asked, key=lambda outcome: natural_order(outcome.path)):
            if (question := outcome.question) and (outcome.status == "rejected" or is_empty):
                key = (outcome.format, outcome.reading.kind, repr([answer.options for answer in question.answers]))
                shared.setdefault(key, Question(question.text, question.answers)).files.append(outcome.path)
        self.questions += shared.values()
        self._asked.clear()

    def _count(self, outcome: Outcome, *, is_moved: bool) -> None:
        reading = outcome.reading
        if outcome.status in ("rejected", "passed over"):
            (self.rejected if outcome.status == "rejected" else self.passed_over).append((outcome.path, outcome.cause))
            self._asked += [outcome] if outcome.question else []
            return
        self.rejected += [(outcome.path, cause) for cause in reading.flaws]
        if outcome.status == "known":
            self.known += 1
            self.moved += [outcome.path] if is_moved else []
        else:
            self.files += 1
            if self.dry_run:
                self.added, self.steps = self.added + outcome.episodes, self.steps + outcome.steps
        if outcome.status == "read" or (self.dry_run and reading.roles):
            self.notes.update(sorted(reading.notes))
            lines = "\n".join(
                f"{role:<10} {text}" for role, text in ({"format": outcome.format} | reading.roles).items()
            )
            self.readings.setdefault(lines, []).append(outcome.path)
            self._fates.setdefault(lines, reading.fates)

    def _kinds(self) -> list[str]:
        lines, shown = [], list(self.readings.items())[: None if self.dry_run else 2 * _SHOWN]
        for reading, paths in shown:
            lines.append(f"{counted(len(paths), 'file')} like {paths[0]}")
            lines += [f"  {line}" for line in reading.splitlines()]
            fates = [f"{part}: {fate}" for part, fate in self._fates.get(reading, {}).items()]
            lines += _some(fates, len(fates) if self.dry_run else _SHOWN)
        if len(shown) < len(self.readings):
            lines.append(f"and {counted(len(self.readings) - len(shown), 'more kind')} of file; --dry-run shows all")
        lines += self.logs[: None if self.dry_run else _SHOWN]
        if len(self.logs) > _SHOWN and not self.dry_run:
            lines.append(f"and {counted(len(self.logs) - _SHOWN, 'more log')}; --dry-run shows all")
        return lines

    def __str__(self) -> str:
        verb = "Would add" if self.dry_run else "Added"
        total = (
            f"{verb} {counted(self.added, 'episode')} ({counted(self.steps, 'step')}) from "
            f"{counted(self.files, 'file')} to {self.lake}"
        )
        lines = [*self._kinds(), total] if self.dry_run else [total, *self._kinds()]
        if self.replaced:
            lines.append(
                f"Replaced {counted(self.replaced, 'episode')} of files that had changed, or were read otherwise"
            )
        if self.known:
            lines.append(f"Already in the lake: {counted(self.known, 'file')}")
            lines += _some([f"{path}: ingested before from another place" for path in self.moved])
        if self.passed_over:
            lines.append(f"Passed over, as not trajectories: {counted(len(self.passed_over), 'file')}")
            # A cause that is a whole sentence comes from a look at the file, and may be news.
            telling = [item for item in self.passed_over if self.dry_run or ". " in item[1] or item[1].endswith(".")]
            lines += _some([f"{path}: {cause}" for path, cause in telling], 4 * _SHOWN if self.dry_run else _SHOWN)
        if self.notes:
            lines.append("Notes:")
            lines += _some([f"{note} ({counted(count, 'file')})" for note, count in self.notes.items()], 4 * _SHOWN)
        if self.warnings:
            lines += ["Warnings:", *_some(self.warnings, 4 * _SHOWN)]
        if self.rejected:
            lines.append(f"Rejected: {counted(len(self.rejected), 'file')}")
        return "\n".join([*lines, "", self.recipe] if self.recipe and self.dry_run else lines)


def _some(lines: list[str], most: int = _SHOWN) -> list[str]:
    rest = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return [f"  {line}" for line in lines[:most] + rest]
