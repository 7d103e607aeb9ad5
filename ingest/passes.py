"""The passes of an ingest. The first stages every file that its own evidence settles; later ones take the rest."""

import contextlib
import posixpath
from collections.abc import Generator
from concurrent.futures import Executor
from dataclasses import replace

from ..schema.errors import DataError
from ..schema.format.segments import Staged
from .cluster import run_tasks
from .reading import Evidence
from .report import Outcome
from .sources import Source
from .tasks import Job, Result, run_task

# A decision may change the evidence for a later one, so a third pass is rare, and a fourth rarer.
_MOST_PASSES = 8
_MOST_WITNESSES = 64

Settled = tuple[Staged, list[Outcome]]


def read_sources(job: Job, sources: list[Source], executor: Executor | None) -> Generator[Settled]:
    """Staged episodes, with the outcomes that they belong to. Every source has one outcome, and none is doubtful."""
    passes = _Passes(replace(job, is_alone=len(sources) == 1), sources, executor)
    for _ in range(_MOST_PASSES):
        doubtful = yield from passes.read(sources)
        if not (sources := passes.with_totals(doubtful)):
            return
    unsettled = [Outcome(source.path) for source in sources]
    for outcome in unsettled:
        outcome.fail(DataError("the evidence on how to read it does not settle. Ingest it by itself."), passes=False)
    yield Staged(), unsettled


class _Passes:
    def __init__(self, job: Job, sources: list[Source], executor: Executor | None) -> None:
        self._job, self._executor, self._vocabulary = job, executor, job.vocabulary
        self._sources, self._evidence = {source.path: source for source in sources}, Evidence()
        self._unread: list[Outcome] = []

    def read(self, sources: list[Source]) -> Generator[Settled, None, list[Outcome]]:
        """One pass. It returns the outcomes that are doubtful."""
        doubtful, assuming = list[Outcome](), list[Settled]()
        with contextlib.closing(self._counted(sources)) as results:
            for staged, staged_on_trust, outcomes in results:
                self._unread += [o for o in outcomes if o.status == "known" and o.reading.kind is None]
                doubtful += [outcome for outcome in outcomes if outcome.status == "doubtful"]
                settled = [outcome for outcome in outcomes if outcome.status != "doubtful"]
                if trusted := [outcome for outcome in settled if outcome.reading.assumed]:
                    assuming.append((staged_on_trust, trusted))
                yield self._agreeing(staged, [outcome for outcome in settled if not outcome.reading.assumed])
        self._hear_witnesses([*doubtful, *(outcome for _, outcomes in assuming for outcome in outcomes)])
        for staged, outcomes in assuming:
            if all(map(self._is_borne_out, outcomes)) and self._vocabulary.after(staged):
                yield self._agreeing(staged, outcomes)
            else:
                doubtful += outcomes
        return doubtful

    def with_totals(self, outcomes: list[Outcome]) -> list[Source]:
        evidence = self._evidence.frozen()
        for outcome in outcomes:
            totals = evidence.totals(outcome.format, outcome.reading)
            self._sources[outcome.path] = replace(self._sources[outcome.path], totals=totals)
        return [self._sources[outcome.path] for outcome in outcomes]

    def _counted(self, sources: list[Source]) -> Generator[Result]:
        with contextlib.closing(run_tasks(self._job, sources, self._executor)) as results:
            for result in results:
                for outcome in result.outcomes:
                    self._evidence.add(outcome.content, outcome.format, outcome.reading)
                yield result

    def _hear_witnesses(self, waiting: list[Outcome]) -> None:
        """A new file among known ones is judged with them, as it would be had they come together."""
        folders = {posixpath.dirname(outcome.path) for outcome in waiting}
        suffixes = {posixpath.splitext(outcome.path)[1] for outcome in waiting}
        alike = (outcome for outcome in self._unread if posixpath.splitext(outcome.path)[1] in suffixes)
        nearest = sorted(alike, key=lambda outcome: (posixpath.dirname(outcome.path) not in folders, outcome.content))
        self._unread = []
        if witnesses := [replace(self._sources[o.path], is_witness=True) for o in nearest[:_MOST_WITNESSES]]:
            for _ in self._counted(witnesses):
                pass

    def _is_borne_out(self, outcome: Outcome) -> bool:
        of_kind = self._evidence.totals(outcome.format, outcome.reading).of_kind
        return all(holds(of_kind[topic]) for topic, holds in outcome.reading.assumed)

    def _agreeing(self, staged: Staged, outcomes: list[Outcome]) -> Settled:
        """A task's result. It is run again if it disagrees with an earlier task on a name or a label."""
        if self._vocabulary.after(staged) is None:
            # They were settled, so what their kind has shown so far changes nothing.
            self.with_totals([outcome for outcome in outcomes if not self._sources[outcome.path].totals])
            again = [self._sources[outcome.path] for outcome in outcomes]
            staged, _, outcomes = run_task(replace(self._job, vocabulary=self._vocabulary), again)
        self._vocabulary = self._vocabulary.after(staged) or self._vocabulary
        return staged, outcomes
