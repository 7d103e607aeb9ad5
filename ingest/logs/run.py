"""`ingest` with `every`: sort the files into logs by their labels, and bring each log in the lake up to date."""

import posixpath
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ...schema.errors import DataError, counted, listing
from ...schema.format.logs import Log, Version
from ...schema.storage import Store, is_url
from ..arrays import as_text
from ..options import Options
from ..questions import Answer, Question
from ..recipe_text import Recipe
from ..report import IngestReport, Outcome
from ..sources import Source
from ..trees import natural_order
from .commits import LogLake
from .contradictions import contradiction_question
from .describe import described
from .dry_run import look_over
from .features import unmatched_globs
from .points import ContradictionError
from .rows import NoStepError
from .settings import changed_options, inherited
from .sheets import Known, LogFile
from .updates import Updated, as_it_is_without, check_options, superseded, updated, with_files

Read = Callable[[list[Source], Options, Known], list[Outcome]]
"""Has tasks read these files of a log, other than the known ones."""


@dataclass
class _Share:
    """One log's share of a call. `joining` are versions that leave other logs for it, by the key of those."""

    labels: dict[str, str]
    sources: list[Source] = field(default_factory=list)
    key: str = ""
    """Of the lake's log, if its labels alone do not tell."""
    joining: dict[str, list[Version]] = field(default_factory=dict)
    outcomes: list[Outcome] | None = None
    options: Options | None = None
    """With those that it takes over from the lake."""
    result: Updated | None = None
    lines: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The path that its files share."""
        if not (paths := [source.path for source in self.sources]):
            return "the log" + "".join(f" {name}={value}" for name, value in self.labels.items())
        shared = len(posixpath.commonpath(paths).split("/")) + is_url(paths[0])  # It drops one slash of a URL.
        return "/".join(paths[0].split("/")[:shared]) + ("/" if len(paths) > 1 else "")


def ingest_logs(sources: list[Source], read: Read, store: Store, options: Options, report: IngestReport) -> None:
    """With no sources, it is the lake's logs that get the options. Without `every`, a dry run only lists the points."""
    with LogLake(store, options.partition_by) as lake:
        call = _Call(lake, read, options, report)
        shares = lake.attempt(lambda: call.of_sources(sources) if sources else call.of_stored_logs())
        call.is_alone = len(shares) == 1
        # A file that goes from one log to another must not be lost on the way, so all those share one commit.
        linked = any(share.joining for share in shares)
        for batch in [shares] if linked else [[share] for share in shares]:
            call.carry_out(batch)
    report._conclude()
    # One log's options may be more complete than the call's.
    report.recipe = report.recipe or Recipe((len(shares) == 1 and shares[0].options) or options).text([])


class _Call:
    def __init__(self, lake: LogLake, read: Read, options: Options, report: IngestReport) -> None:
        self._lake, self._read, self._options, self._report = lake, read, options, report
        self._at: _Share | None = None
        self.is_alone = True

    def of_sources(self, sources: list[Source]) -> list[_Share]:
        shares, strays = dict[tuple[tuple[str, str], ...], _Share](), dict[str, DataError]()
        for source in sorted(sources, key=lambda source: natural_order(source.path)):
            try:
                labels = source.labels(self._options.pattern)
                shares.setdefault(tuple(labels.items()), _Share(labels)).sources.append(source)
            except DataError as error:
                strays[source.path] = error
        # A file that holds no readings need not match the pattern.
        for outcome in self._read([s for s in sources if s.path in strays], self._options, Known()) if strays else ():
            if outcome.status == "read":
                outcome.fail(strays[outcome.path], passes=False)
            self._report._count(outcome, is_moved=False)
        homes = {source.place: share for share in shares.values() for source in share.sources}
        for log in self._lake.logs():
            self._relabel(log, lambda version: homes.get(version.place))
        return list(shares.values())

    def of_stored_logs(self) -> list[_Share]:
        if (pattern := self._options.pattern) is None:
            return [_Share(log.labels, key=log.key) for log in self._lake.logs()]
        shares: dict[tuple[tuple[str, str], ...], _Share] = {}

        def home(version: Version) -> _Share:
            labels = pattern.match(version.name)
            return shares.setdefault(tuple(labels.items()), _Share(labels))

        for log in self._lake.logs():
            self._relabel(log, home)
        return list(shares.values())

    def _relabel(self, log: Log, home: Callable[[Version], _Share | None]) -> None:
        for version in log.versions:
            if (share := home(version)) and share.labels != log.labels:
                share.joining.setdefault(log.key, []).append(version)

    def carry_out(self, batch: list[_Share]) -> None:
        """A log that fails as a whole is rejected under its folder's name."""
        try:
            self._lake.attempt(lambda: self._commit(batch))
        except DataError as error:
            self._reject(self._at or batch[0], error)
            for share in batch:
                share.result = None
        for share in batch:
            self._tell(share)

    def _commit(self, batch: list[_Share]) -> None:
        lake, options = self._lake, self._options
        logs, leaving = {log.key: log for log in lake.logs()}, dict[str, set[str]]()
        for share in batch:
            for key, versions in share.joining.items():
                leaving.setdefault(key, set()).update(version.place for version in versions)
        if leaving and not options.replace:
            self._at = next(share for share in batch if share.joining)
            raise Question("the lake has these files with other labels.", [Answer("give them these", replace=True)])
        updates = []
        for self._at in batch:
            self._at.result = self._updated(self._at, logs, leaving)
            updates += [self._at.result.update] if self._at.result else []
        if len(updates) < len(batch) and leaving:
            for share in batch:
                share.result = None
            return
        for key in leaving.keys() - {update.before.key for update in updates}:
            updates.append(as_it_is_without(lake, logs[key], leaving[key], options))
        lake.commit(updates, rescan=options.rescan, dry_run=options.dry_run)
        self._report.replaced += sum(update.replaced for update in updates)

    def _log_of(self, share: _Share, logs: Iterable[Log]) -> Log:
        """Format 2 may have several with the same labels."""
        found = [log for log in logs if log.labels == share.labels and share.key in ("", log.key)]
        places = {source.place for source in share.sources}
        if len(found) > 1:
            own = [log for log in found if any(version.place in places for version in log.versions)]
            alike = own or [log for log in found if not changed_options(log.options, self._options)]
            if len(alike) != 1:
                raise DataError(
                    f"the lake has {len(found)} logs with these labels, and nothing tells which one these files "
                    "continue. Give them together with one of its files, or tell them apart with --labels."
                )
            return alike[0]
        return found[0] if found else Log(secrets.token_hex(8), share.labels)

    def _updated(self, share: _Share, logs: dict[str, Log], leaving: dict[str, set[str]]) -> Updated | None:
        """None if it stays as it is."""
        lake, log = self._lake, self._log_of(share, logs.values())
        origins = [logs[key] for key in share.joining]
        options = inherited(self._options, log if log.options or not origins else origins[0])
        versions = [version for version in log.versions if version.place not in leaving.get(log.key, ())]
        versions += [version for joining in share.joining.values() for version in joining]
        if share.outcomes is None:
            share.outcomes = self._outcomes(share, versions, options)
        read = [outcome.log_file for outcome in share.outcomes if outcome.log_file]
        # Without one of its files a log would have a false outage, or hold an action that has changed.
        if not options.skip_bad and any(outcome.status == "rejected" for outcome in share.outcomes):
            return None
        is_asked = options.rescan or options.dry_run or options.replace or changed_options(log.options, options)
        if not read and not (versions and (is_asked or not lake.present(log.ids))):
            return None
        stored = [file for each in (log, *origins) for file in lake.files(each)]
        files = with_files(versions, stored, read, options)
        if options.dry_run and not self._look_over(share, files, options, log):
            return None
        check_options(lake, log, files, options, has_sources=bool(share.sources))
        folder = share.name if share.name.endswith("/") else posixpath.dirname(share.name)
        result = updated(lake, log, files, options, as_text(posixpath.basename(folder.rstrip("/"))))
        result.update.leaving = superseded(lake, result.update, options)
        if result.built and self.is_alone and (unmatched := unmatched_globs(result.built.names, options)):
            raise DataError(unmatched[0])
        known, share.options = Known.of(versions), options
        for outcome in share.outcomes:
            outcome.replaces = bool(outcome.log_file and known.has(outcome.log_file.version))
        return result

    def _outcomes(self, share: _Share, versions: Sequence[Version], options: Options) -> list[Outcome]:
        sound = [version for version in versions if not version.is_partial and version.key in self._lake.manifest.logs]
        known = replace(
            Known.of(versions), options={} if options.replace or options.rescan else Known.of(sound).options
        )
        outcomes = self._read(share.sources, options, known) if share.sources else []
        for outcome in outcomes:
            # The export of a point that has not changed may well be empty.
            if outcome.log_file and not outcome.log_file.sheets:
                outcome.log_file, outcome.cause = None, "it has no readings."
                outcome.status = "known" if outcome.place in known.latest else "passed over"
        return sorted(outcomes, key=lambda outcome: natural_order(outcome.path))

    def _look_over(self, share: _Share, files: list[LogFile], options: Options, log: Log) -> bool:
        """Lists the points and writes a recipe. Returns whether the options suffice to try the rows."""
        seen = look_over(files, options, log)
        share.lines, self._report.recipe = seen.table, self._report.recipe or seen.recipe
        if options.every is not None and seen.has_roles:
            return True
        self._report.questions += [
            Question(q.text, [a.after(options.given) for a in q.answers], [share.name]) for q in seen.questions
        ]
        return False

    def _reject(self, share: _Share, error: DataError) -> None:
        if isinstance(error, ContradictionError):
            error = contradiction_question(error, share.sources, self._options)
        if isinstance(error, Question):
            error = Question(error.text, [answer.after(self._options.given) for answer in error.answers])
        outcome = Outcome(share.name)
        outcome.fail(error, passes=False)
        self._report._count(outcome, is_moved=False)
        self._report._failed_logs += 1

    def _tell(self, share: _Share) -> None:
        """Files that were read count only if their log went in."""
        report, result = self._report, share.result
        places = {version.place for log in self._lake.logs() for version in log.versions}
        is_changed = bool(result and (result.update.added or result.update.replaced))
        for outcome in share.outcomes or ():
            outcome.log_file = None
            if outcome.status == "read" and outcome.replaces and not is_changed:
                outcome.status = "known"
            if outcome.status != "read" or result or (self._options.dry_run and share.lines):
                report._count(outcome, is_moved=outcome.place not in places)
        if result:
            report.added, report.steps = report.added + result.update.added, report.steps + result.update.steps
            share.lines += [""] if share.lines else []
            share.lines += [f"{heading:<10} {text}" for heading, text in self._described(share, result).items()]
        if share.lines:
            labels = "".join(f", {name}={value}" for name, value in share.labels.items())
            count = len({file.version.place for file in result.update.files}) if result else len(share.sources)
            title = f"A log of {counted(count, 'file')}" + (f": {share.name}{labels}" if share.sources else labels)
            report.logs.append("\n".join([title, *(f"  {line}".rstrip() for line in share.lines)]))
        share.result = None

    def _described(self, share: _Share, result: Updated) -> dict[str, str]:
        if result.built is None:
            cause, kept = (
                result.cause,
                "Its readings are kept for other files or options, until `trajlake remove --source`.",
            )
            is_early = cause.is_early if isinstance(cause, NoStepError) else cause is None or not cause.unclaimed
            if is_early:
                self._report.warnings.append(f"{share.name}: it has no step yet: {cause} {kept}")
            else:
                self._reject(share, DataError(f"{cause} {kept}"))
            return {"episodes": "none yet"}
        lines = described(result.built)
        if nulled := result.update.nulled:
            lines["labels"] = f"{listing(sorted(nulled))}: null where an episode has changed, so add them again"
        return lines
