"""Committing what the tasks of an ingest have staged."""

import time

from ..schema.format.manifest import Change, Manifest
from ..schema.format.transaction import Transaction
from .changes import addition, removal, without_duplicates
from .registry import Registry, among, contents, shared
from .report import IngestReport
from .segments import Staged
from .tasks import Outcome

_COMMIT_SECONDS = 10.0


class Landing:
    """Gathers what tasks staged, commits it from time to time, and keeps the report true to what landed."""

    def __init__(
        self,
        transaction: Transaction | None,
        registry: Registry,
        places: dict[str, str],
        report: IngestReport,
        *,
        replace: bool,
        force: bool,
    ) -> None:
        self._transaction, self._registry, self._places, self._report = transaction, registry, places, report
        self._replace, self._force = replace, force
        self._staged = Staged()
        self._outcomes: list[Outcome] = []
        self._committed_at = time.monotonic()

    def add(self, staged: Staged, outcomes: list[Outcome]) -> None:
        self._staged.extend(staged)
        self._outcomes += outcomes
        # What is replaced depends on all the files, since old content may turn up under another name.
        if not self._replace and time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        report, outcomes = self._report, self._outcomes
        landed = self._commit_staged(self._transaction) if self._transaction else None
        for outcome in outcomes:
            if outcome.status == "rejected":
                report.rejected.append((outcome.path, outcome.cause))
            elif outcome.status == "passed over":
                report.passed_over.append((outcome.path, outcome.cause))
            elif outcome.status == "read" and (
                outcome.content not in self._places if landed is None else outcome.content in landed
            ):
                if landed is not None and outcome.format != "lake":
                    landed.remove(outcome.content)
                report._count_read(outcome)
                self._places.setdefault(outcome.content, outcome.place)
                if landed is None:
                    report.added, report.steps = report.added + outcome.episodes, report.steps + outcome.steps
            else:
                report.known += 1
                if self._places.get(outcome.content, outcome.place) != outcome.place:
                    report.moved.append(outcome.path)
        self._staged, self._outcomes, self._committed_at = Staged(), [], time.monotonic()

    def _commit_staged(self, transaction: Transaction) -> set[str]:
        """Returns the content keys of the files that added something."""
        stage, registry = transaction.stage, self._registry
        sound = [outcome for outcome in self._outcomes if outcome.status in ("read", "known")]
        visited, current = {outcome.place for outcome in sound}, {outcome.content for outcome in sound}
        unique, outdated = Staged(), set[str]()

        def plan(manifest: Manifest) -> Change | None:
            nonlocal unique, outdated
            stored = registry.ids(manifest.segments.values())
            if self._replace and len(stored):
                old = {key for key, place in registry.files(manifest).items() if place in visited} - current
                outdated = set(stored.filter(among(contents(stored), old)).to_pylist())
            present = shared(stored, registry.ids(self._staged.segments).to_pylist())
            unique = without_duplicates(stage, manifest, registry, self._staged, present)
            return addition(manifest, unique, removal(stage, manifest, registry, outdated, force=self._force))

        transaction.commit(plan)
        self._report.added += sum(segment.episode_count for segment in unique.segments)
        self._report.steps += sum(segment.step_count for segment in unique.segments)
        self._report.replaced += len(outdated)
        return set(contents(registry.ids(unique.segments)).unique().to_pylist())
