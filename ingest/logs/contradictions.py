"""The question for readings that contradict each other: are they of two buildings, or corrections?"""

from collections.abc import Iterator, Sequence

from ...schema.errors import DataError
from ..options import Options
from ..patterns import LabelPattern
from ..questions import Answer, Question
from ..sources import Source
from .points import ContradictionError

_PATTERNS = (
    *(f"{'*/' * depth}{{building}}/**" for depth in range(4)),
    *(pattern for mark in "_- " for pattern in (f"{{building}}{mark}*", f"*{mark}{{building}}.*")),
    "{building}.*",
)


def contradiction_question(error: ContradictionError, sources: Sequence[Source], options: Options) -> Question:
    first, second = error.versions
    corrects = {"corrects": True}
    if first == second:
        advice = "If its rows are of several devices or places, name the columns that tell them apart: --key point=A,B"
        return Question(f"{error} {advice}.", [Answer("the later row corrects the earlier", rules=corrects)])
    advice = "If they are of two buildings, put each one's files into a folder of its own, and give --labels."
    if first.place == second.place:
        return Question(f"{error} {advice}", [Answer("the new content corrects the old", replace=True)])
    patterns = sorted(_telling_patterns(sources, {first.place, second.place}, options), key=lambda pair: pair[0])
    answers = [Answer("they are different buildings", labels=pattern) for _, pattern in patterns[:1]]
    answers.append(Answer("the newer file, or the later by name, corrects the other", rules=corrects))
    return Question(f"{error} {advice}", answers)


def _telling_patterns(sources: Sequence[Source], places: set[str], options: Options) -> Iterator[tuple[int, str]]:
    """Labels that part the files at these places, each with the number of logs that it makes of the sources."""
    start = (options.labels or "").rstrip("*")
    if options.labels and not (options.labels.endswith("*") and start.endswith("/")):
        return
    for text in _PATTERNS:
        try:
            pattern = LabelPattern(start + (text.replace("building", "part") if "{building}" in start else text))
            found = {source.place: tuple(source.labels(pattern).items()) for source in sources}
        except DataError:
            continue
        given, count = [found[place] for place in places & found.keys()], len(set(found.values()))
        if len(set(given)) == 2 or (len(given) == 1 and count == 1):
            yield count, pattern.text
