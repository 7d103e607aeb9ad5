"""What is learnt of one source while it is read: the evidence, the decisions, and the fate of each of its parts."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .naming import Naming
from .questions import merged

Tally = Counter[Any]
"""Counts, which add up over runs and files in any order."""


@dataclass(frozen=True)
class Totals:
    """What a pass over all the files of a call found, by topic: in one source, and in all those of its kind."""

    own: dict[str, Tally]
    of_kind: dict[str, Tally]


@dataclass
class Reading:
    """Handed to the reader, to `infer` and to `cut`. It holds no rows, and travels back from a task."""

    naming: Naming = field(default_factory=Naming)
    kind: Hashable = None
    """Files of one format and kind pool their evidence. Unless the reader sets it, it is the arrays' names."""
    totals: Totals | None = None
    """None in the first pass."""
    tallies: dict[str, Tally] = field(default_factory=dict)
    decided: dict[str, Any] = field(default_factory=dict)
    """Options and rules that were worked out. With those that were given, they make the recipe."""
    is_doubtful: bool = False
    """What was decided may change once all the files are counted, so the source is read again then."""
    roles: dict[str, str] = field(default_factory=dict)
    """A line of the summary for each role."""
    fates: dict[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    flaws: list[str] = field(default_factory=list)
    """Causes for which parts of the source were rejected, while `skip_bad` took the rest."""
    warnings: set[str] = field(default_factory=set)
    """Only for what leaves the result right."""
    attributes: set[str] = field(default_factory=set)
    """Labels that the file brought unasked. One that the lake cannot take is left out, and rejects nothing."""

    def count(self, topic: str, counts: Mapping[Any, int]) -> Tally:
        """Adds evidence, and returns this source's: all of it in a later pass, and in the first what came so far."""
        tally = self.tallies.setdefault(topic, Counter())
        tally.update(counts)
        return self.totals.own.get(topic, tally) if self.totals else tally

    def of_kind(self, topic: str) -> Tally:
        """The evidence of all the files of this kind, this one included. Ask only if its own does not settle it.

        In the first pass that is not known yet. The source's own stands in, and whatever follows from it, a question
        too, is dropped.
        """
        if self.totals and topic in self.totals.own:
            return self.totals.of_kind[topic]
        self.is_doubtful = True
        return self.tallies.get(topic, Counter())

    def decide(self, **decisions: Any) -> None:
        """Records options, or fields of `Rules`, for the plan. They hold for the whole source."""
        for name, value in decisions.items():
            # An earlier run of steps was cut by another rule.
            self.is_doubtful |= not isinstance(value, Mapping) and self.decided.get(name, value) != value
        self.decided = merged(self.decided, decisions)

    def fate(self, part: str, fate: str) -> None:
        """Says what became of a column, sheet, skipped row or metadata file: `fate("sheet 'Info'", "labels")`."""
        self.fates[part] = fate

    def leave_out(self, part: str, cause: str) -> None:
        """The fate of a part that does not reach the lake. Every summary shows it."""
        self.fates[part] = f"left out, as {cause}"
        self.notes.add(f"left out: {part}, as {cause}")
