"""Asking an ingest's questions on a terminal."""

import sys
from typing import TYPE_CHECKING

from .output import printable

if TYPE_CHECKING:
    from ..ingest import Answer, IngestReport, Question
    from ..ingest.options import Options


class Dialogue:
    """Remembers what was answered, to print it for next time, and what was declined, to ask it only once."""

    def __init__(self) -> None:
        self._answers: list[tuple[Question, Answer]] = []
        self._asked: set[str] = set()

    def answered(self, options: "Options", report: "IngestReport", *, is_of_lake: bool) -> "Options | None":
        """The options to go on with. None if nothing was answered, or nobody is there.

        `is_of_lake` says that the call has no files, and reads a log that the lake holds.
        """
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        before = len(self._answers)
        for question in (question for question in report.questions if question.with_files() not in self._asked):
            self._asked.add(question.with_files())
            if answer := _ask(question):
                self._answers.append((question, answer))
                # The files of a log are read together.
                is_log = is_of_lake or options.every is not None or "every" in answer.options
                options = options.answered(answer.options, None if is_log else question.files)
        return options if len(self._answers) > before else None

    def advise(self, report: "IngestReport") -> None:
        """Flags hold for all the files of a call, so answers that were for some of them are given with those."""
        from ..ingest.questions import some_files

        flags: dict[tuple[str, ...], list[str]] = {}
        for question, answer in self._answers:
            flags.setdefault(tuple(question.files), []).append(answer.flags)
        for files, words in flags.items():
            is_all = len(files) >= report.files + report.known + len(report.rejected)
            _say(f"Next time, {'' if is_all else f'for {some_files(list(files))}, '}add: {' '.join(words)}")


def _ask(question: "Question") -> "Answer | None":
    from ..ingest.questions import some_files

    _say(f"{some_files(question.files)}: {question.text}")
    choices = {str(number): answer for number, answer in enumerate(question.answers, 1)}
    for number, answer in choices.items():
        _say(f"  {number}. {answer.meaning}")
    while choices:
        print(
            f"Choose {' or '.join(choices) if len(choices) < 3 else f'1 to {len(choices)}'}, ", end="", file=sys.stderr
        )
        print("or press Enter to leave the files out: ", end="", file=sys.stderr, flush=True)
        if not (typed := sys.stdin.readline().strip()) or typed in choices:
            return choices.get(typed)
    return None


def _say(text: str) -> None:
    print(*map(printable, text.splitlines()), sep="\n", file=sys.stderr)
