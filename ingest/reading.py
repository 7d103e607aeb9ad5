"""What is learnt of one source while it is read, and how that evidence adds up over the sources of a call."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from .naming import Naming
from .questions import merged
from .roles import Roles

Tally = Counter[Any]
"""Counts, which add up over runs and files in any order."""
Tallies = dict[str, Tally]
"""By topic."""


@dataclass(frozen=True)
class Totals:
    """What a pass over all the files of a call found: in one source, and in all those of its kind."""

    own: Tallies
    of_kind: Tallies


@dataclass
class Reading:
    """Handed to the reader, to `infer` and to `cut`. It holds no rows, and travels back from a task."""

    naming: Naming = field(default_factory=Naming)
    totals: Totals | None = None
    """None in the first pass."""
    is_alone: bool = False
    """There is no other source, so its own evidence is that of its kind."""
    is_witness: bool = False
    """Only its evidence is wanted."""
    so_far: Mapping[Hashable, Tallies] | None = None
    """By kind, the evidence of the sources that this task has read before."""

    kind: Hashable = None
    """Files of one format and kind pool their evidence. Unless the reader sets it, it is the arrays' names."""
    tallies: Tallies = field(default_factory=dict)
    cast: tuple[Roles, bool] | None = None
    """The roles of its arrays, and whether they are a table's."""
    decided: dict[str, Any] = field(default_factory=dict)
    """Options and rules that were worked out. With those that were given, they make the recipe."""
    assumed: list[tuple[str, Callable[[Tally], bool | None]]] = field(default_factory=list)
    is_doubtful: bool = False
    """What was decided may change once all the files are counted, so the source is read again then."""
    is_mixed: bool = False
    """Its parts were read in different ways, which one recipe cannot say."""

    roles: dict[str, str] = field(default_factory=dict)
    """A line of the summary for each role."""
    fates: dict[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    flaws: list[str] = field(default_factory=list)
    """Causes for which parts of the source were rejected, while `skip_bad` took the rest."""
    attributes: set[str] = field(default_factory=set)
    """Labels that the file brought unasked. One that the lake cannot take is left out, and rejects nothing."""

    _pooled: set[str] = field(default_factory=set)
    _watched: dict[str, Any] = field(default_factory=dict)

    def count(self, topic: str, counts: Mapping[Any, int]) -> Tally:
        """Adds evidence, and returns this source's: all of it in a later pass, and in the first what came so far."""
        tally = self.tallies.setdefault(topic, Counter())
        tally.update(counts)
        # Something was decided on a part of the evidence.
        self.is_doubtful |= topic in self._pooled
        return self.totals.own.get(topic, tally) if self.totals else tally

    def of_kind(self, topic: str) -> Tally:
        """The evidence of all the files of this kind, this one included. Ask only if its own does not settle it.

        In the first pass that is not known yet. The source's own stands in, and whatever follows from it, a question
        too, is dropped.
        """
        if self.totals and topic in self.totals.own:
            return self.totals.of_kind[topic]
        self._pooled.add(topic)
        self.is_doubtful |= not self.is_alone
        return self.tallies.setdefault(topic, Counter())

    def assume(self, topic: str, holds: Callable[[Tally], bool | None]) -> bool:
        """Whether something holds of the kind's evidence, without waiting for all of it where that can be helped.

        `holds` gives False only if more evidence cannot change that, and None if it may become true. True is checked
        once all is counted, so `holds` must pickle.
        """
        if self.totals or self.is_alone:
            return bool(holds(self.of_kind(topic)))
        earlier = (self.so_far or {}).get(self.kind, {}).get(topic, Counter())
        verdict = holds(earlier + self.tallies[topic])
        self.is_doubtful |= verdict is None
        self.assumed += [(topic, holds)] if verdict else []
        return bool(verdict)

    def decide(self, **decisions: Any) -> None:
        """Records options, or fields of `Rules`, for the plan. They hold for the whole source."""
        for name, value in decisions.items():
            if not isinstance(value, Mapping) and self.decided.get(name, value) != value:
                # An earlier run of steps went by another rule. With all the evidence, the two may agree.
                self.is_mixed, self.is_doubtful = True, self.is_doubtful or self.totals is None
        self.decided = merged(self.decided, decisions)
        self._watched.update({name: value for name, value in decisions.items() if value is not None})

    def decide_roles(self, roles: Roles, *, is_table: bool) -> None:
        self.cast = self.cast or (roles, is_table)
        first = self.cast[0]
        self.is_mixed |= roles is not first and roles.as_keys(is_table=is_table) != first.as_keys(is_table=is_table)

    @contextmanager
    def watching(self) -> Iterator[dict[str, Any]]:
        """The decisions that are made within the block."""
        self._watched = {}
        try:
            yield self._watched
        finally:
            self._watched = {}

    def conclude(self, *, has_asked: bool = False) -> None:
        """Evidence may rest on an earlier decision. If that changed, the totals that were used are out of date."""
        if self.totals:
            self.is_doubtful |= any(self.totals.own.get(topic, tally) != tally for topic, tally in self.tallies.items())
        else:
            self.is_doubtful |= has_asked and bool(self._pooled)

    def fate(self, part: str, fate: str) -> None:
        """Says what became of a column, sheet, skipped row or metadata file: `fate("sheet 'Info'", "labels")`."""
        self.fates[part] = fate

    def leave_out(self, part: str, cause: str) -> None:
        """The fate of a part that does not reach the lake. Every summary shows it."""
        self.fates[part] = f"left out, as {cause}"
        self.notes.add(f"left out: {part}, as {cause}")


class Evidence:
    """The tallies of many sources, summed by format and kind. Equal content counts once, by its latest reading."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, dict[Hashable, Tallies]] = defaultdict(dict)
        self._counted: dict[str, tuple[Tallies, Tallies]] = {}

    def add(self, content: str, format: str, reading: Reading) -> None:
        if not reading.tallies:
            return
        old, old_sums = self._counted.get(content, ({}, {}))
        for topic, tally in old.items():
            old_sums[topic] -= tally
        sums = self._sums[format].setdefault(reading.kind, {})
        for topic, tally in reading.tallies.items():
            sums.setdefault(topic, Counter()).update(tally)
        self._counted[content] = reading.tallies, sums

    def of_format(self, format: str) -> Mapping[Hashable, Tallies]:
        return self._sums[format]

    def totals(self, format: str, reading: Reading) -> Totals:
        """For the source's next reading."""
        return Totals(reading.tallies, self._sums[format].get(reading.kind, {}))

    def frozen(self) -> "Evidence":
        """A copy of the sums, so that every source of a pass is judged by the same."""
        copy = Evidence()
        copy._sums = deepcopy(self._sums)
        return copy
