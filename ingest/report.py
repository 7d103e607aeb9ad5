"""What an ingest did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from ..schema.errors import counted
from .questions import Question
from .reading import Reading

_SHOWN = 5


@dataclass
class Outcome:
    """What became of one source."""

    path: str
    status: Literal["read", "known", "passed over", "rejected"] = "read"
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

    def fail(self, error: Exception, *, passes: bool) -> None:
        self.status, self.reading = "passed over" if passes else "rejected", Reading()
        self.cause = " ".join(str(error).splitlines())
        self.question = error if isinstance(error, Question) else None


@dataclass
class IngestReport:
    """Counts of episodes, and lists of files. In a dry run, `added` and `steps` say what would be added."""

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
    """Guesses that could be wrong, each with the option that settles it."""
    logs: list[str] = field(default_factory=list, repr=False)
    """What became of each log: its outages, gaps, resets and conflicts. In a dry run, its points as well."""
    recipe: str = field(default="", repr=False)
    """In a dry run of a log: a recipe to edit."""
    _failed_logs: int = field(default=0, repr=False)
    """How many of `rejected` are whole logs."""
    _warned: dict[str, list[str]] = field(default_factory=dict, repr=False)

    def _conclude(self) -> None:
        """Files with the same warning share one line."""
        for text, paths in self._warned.items():
            others = f" and {counted(len(paths) - 1, 'more file')}" if len(paths) > 1 else ""
            self.warnings.append(f"{paths[0]}{others}: {text}")
        self._warned.clear()

    def _count(self, outcome: Outcome, *, is_moved: bool) -> None:
        for text in sorted(outcome.reading.warnings):
            self._warned.setdefault(text, []).append(outcome.path)
        if outcome.question:
            self.questions.append(Question(outcome.question.text, outcome.question.answers, [outcome.path]))
        if outcome.status == "known":
            self.known += 1
            self.moved += [outcome.path] if is_moved else []
        elif outcome.status != "read":
            (self.rejected if outcome.status == "rejected" else self.passed_over).append((outcome.path, outcome.cause))
        else:
            self.files += 1
            if self.dry_run:
                self.added, self.steps = self.added + outcome.episodes, self.steps + outcome.steps
            self.notes.update(sorted(outcome.reading.notes))
            roles = {"format": outcome.format} | outcome.reading.roles
            self.readings.setdefault("\n".join(f"{r:<10} {text}" for r, text in roles.items()), []).append(outcome.path)

    def _kinds(self) -> list[str]:
        lines, shown = [], list(self.readings.items())[: None if self.dry_run else 2 * _SHOWN]
        for reading, paths in shown:
            lines.append(f"{counted(len(paths), 'file')} like {paths[0]}")
            lines += [f"  {line}" for line in reading.splitlines()]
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
        return "\n".join([*lines, "", self.recipe] if self.recipe else lines)


def _some(lines: list[str], most: int = _SHOWN) -> list[str]:
    rest = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return [f"  {line}" for line in lines[:most] + rest]
