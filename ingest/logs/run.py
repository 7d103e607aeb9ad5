"""`ingest` with `every`: group the files into logs, and make each one's episodes in the lake those of its readings."""

import contextlib
import posixpath
import secrets
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from tqdm import tqdm

from ...schema.errors import DataError, counted, listing
from ...schema.storage import Store, is_url
from ..arrays import as_text
from ..cluster import worker_count
from ..options import Options
from ..report import IngestReport, Outcome
from ..sources import Source
from ..trees import natural_order
from .destination import Destination, OvertakenError
from .features import NoRolesError, choose_features, unmatched_globs
from .growth import ChangedFileError, Growth, log_options, plan_growth
from .members import Member, common_clock, files_of, read_member, unite_spellings, wanted_readings
from .records import Held, Record, counted_part
from .rows import episodes_of, put_on_grid
from .shapes import check_column_keys
from .summary import Tally, merged_points, row_warnings, summary
from .survey import survey

Labels = tuple[tuple[str, str], ...]


def ingest_logs(sources: list[Source], store: Store, options: Options, report: IngestReport) -> None:
    """A log that fails as a whole is rejected under its folder's name. Without `every` this only lists the points."""
    groups, unlabelled = _by_labels(sources, options)
    bar = tqdm(total=len(sources), unit="file", desc="Reading", disable=None, leave=False)
    with bar, contextlib.closing(Destination(store, options)) as lake:
        for member, error in unlabelled:
            read_member(member, options)
            if member.file:
                member.outcome.fail(error, passes=False)
            report._count(member.outcome, is_moved=False)
        places = {source.place for source in sources}
        for labels, group in groups.items():
            while True:
                log = _Log(group, dict(labels), lake, [dict(other) for other in groups], places, options)
                try:
                    log.ingest(bar.update)
                except OvertakenError:
                    continue
                except DataError as error:
                    report.rejected.append((log.name, str(error)))
                    report._failed_logs += 1
                break
            log.tell(report)
    report._conclude()


def _by_labels(
    sources: list[Source], options: Options
) -> tuple[dict[Labels, list[Source]], list[tuple[Member, DataError]]]:
    groups: dict[Labels, list[Source]] = {}
    unlabelled = []
    for source in sorted(sources, key=lambda source: natural_order(source.path)):
        try:
            groups.setdefault(tuple(source.labels(options.pattern).items()), []).append(source)
        except DataError as error:
            unlabelled.append((Member(source, Outcome(source.path)), error))
    return groups, unlabelled


class _Log:
    """One log of a call. `all_labels` are those of all its logs, and `places` those of all its files."""

    def __init__(
        self,
        sources: list[Source],
        labels: dict[str, str],
        lake: Destination,
        all_labels: list[dict[str, str]],
        places: Collection[str],
        options: Options,
    ) -> None:
        self._members = [Member(source, Outcome(source.path)) for source in sources]
        self._labels, self._lake, self._places, self._options = labels, lake, places, options
        self._is_alone = len(all_labels) == 1
        paths = [source.path for source in sources]
        shared = len(posixpath.commonpath(paths).split("/")) + is_url(paths[0])  # It drops one slash of a URL.
        self.name = "/".join(paths[0].split("/")[:shared]) + "/" * (len(paths) > 1)
        # A record with the labels of another log of this call is that log's, even if the two have equal files.
        self._records = [r for r in lake.records() if r.labels == labels or r.labels not in all_labels]
        self._stored = cache(lambda key: lake.readings(next(r for r in self._records if r.key == key)))
        self._lines: list[str] = []
        self._recipe: list[str] = []
        self._warnings: list[str] = []
        self._counts: tuple[int, int, int] | None = None

    def ingest(self, tick: Callable[[], object]) -> None:
        options = self._options
        if not self._read(tick):
            return
        if options.dry_run:
            table, self._recipe = survey(self._members, options)
            self._lines += table
        if options.every is None or self._is_stopped():
            return
        try:
            check_column_keys(options.keys, [file.shape for _, _, file in files_of(self._members)])
            self._extend()
        except NoRolesError:
            if not options.dry_run or options.keys.keys() >= {"obs", "action"}:
                raise

    def _read(self, tick: Callable[[], object]) -> bool:
        """Whether there is anything new."""
        options = self._options
        alike = [r for r in self._records if r.labels == self._labels and r.options == log_options(options)]
        known = set() if options.rescan or options.dry_run else {part.identity for r in alike for part in r.parts}

        def read(members: Iterable[Member], known: Collection[tuple[str, str]]) -> Iterable[None]:
            return pool.map(lambda member: read_member(member, options, known), members)

        with ThreadPoolExecutor(worker_count(options, None)) as pool:
            for _ in read(self._members, known):
                tick()
            if is_new := bool(files_of(self._members)):
                list(read([member for member in self._members if member.outcome.status == "known"], ()))
        return is_new

    def _is_stopped(self) -> bool:
        """Without one of its files a log would have a false outage, so that takes `skip_bad`."""
        is_rejected = any(member.outcome.status == "rejected" for member in self._members)
        return not files_of(self._members) or (is_rejected and not self._options.skip_bad)

    def _extend(self) -> None:
        options, files = self._options, [file for _, _, file in files_of(self._members)]
        keys = log_options(options)["keys"]
        alike = [r for r in self._records if r.labels == self._labels and r.options["keys"] == keys]
        # A point that is logged only on change may be absent from the new files.
        earlier = {name for record in alike for name in record.points}
        unite_spellings(files, earlier)
        names = {name for file in files for name in file.points}
        wanted = {feature.point for feature in choose_features(names | earlier, options)}
        found = wanted_readings(self._members, wanted, [part for record in alike for part in record.parts], options)
        while not self._is_stopped():
            given = [counted_part(m.part, points) for m, _, points in found if m.part and m.file]
            try:
                growth = plan_growth(given, self._labels, self._records, self._readings, self._places, options)
            except ChangedFileError as error:
                with next(m for m, part, _ in files_of(self._members) if part.place == error.part.place).answering():
                    raise
                continue
            kinds = {kind: member.source.name for member, kind, _ in found if kind and member.file}
            if growth.earlier:
                kinds = {record.clock: "its earlier files" for record in growth.records} | kinds
            return self._build(given, growth, names, common_clock(kinds, files) if kinds else "")

    def _readings(self, record: Record) -> list[Held]:
        return self._stored(record.key)

    def _build(self, given: list[Held], growth: Growth, names: set[str], clock: str) -> None:
        options, files = self._options, [file for _, _, file in files_of(self._members)]
        as_tables = self._lake.tables_among([part for part, points in given if points])
        if as_tables and not options.replace:
            growth.changed.append("every")
        held = growth.earlier + given
        tally = Tally(sum(file.repeats for file in files), sum(file.conflicts for file in files))
        points = merged_points(held, clock, tally)
        features = choose_features(names | points.keys(), options)
        if absent := [feature.point for feature in features if feature.point not in points]:
            raise DataError(f"it has no readings of {listing(map(repr, absent))}. Leave that out of --key.")
        if (unmatched := unmatched_globs(names | points.keys(), options)) and self._is_alone:
            raise DataError(unmatched[0])
        points = {feature.point: points[feature.point] for feature in features}
        rows = put_on_grid(points, features, clock, options)
        block = episodes_of(rows, self._labels, _source_name(held, self.name))
        ids = block.about["episode_id"].tolist()
        known = {part.identity for record in growth.records for part in record.parts}
        for member, part, _ in files_of(self._members):
            if part.identity in known or (part.content in as_tables and not options.replace):
                member.outcome.status = "known"
        if growth.changed:
            return self._keep_as_it_is(given, growth, ids)
        record = Record(
            growth.records[0].key if growth.records else secrets.token_hex(8),
            self._labels,
            log_options(options),
            clock,
            int(rows.uptime.starts[0]),
            int(rows.uptime.ends[-1]),
            [feature.point for feature in features if feature.role == "action"],
            ids,
            [part for part, _ in held],
        )
        if not growth.records and (twins := self._lake.unrecorded_twins(ids)):
            growth.warnings.append(
                f"the lake has {listing(twins, 3)}, with the same points, labels and start, but not the readings "
                "behind that, so it was not extended. If it is an earlier state of this log, take it out: trajlake "
                "remove"
            )
        self._counts = self._lake.swap(growth.records, as_tables, record, held, block)
        if any(self._counts) and all(member.outcome.status != "read" for member in self._members):
            for member, _, _ in files_of(self._members):
                member.outcome.status = "read"
        self._warnings += [*growth.warnings, *tally.warnings, *unmatched, *row_warnings(rows, points)]
        lines = summary(rows, points, sorted(names - points.keys(), key=natural_order), tally)
        if growth.earlier:
            lines["extends"] = f"the lake's readings of {listing((part.name for part, _ in growth.earlier), 3)}"
        self._lines += [""] * bool(self._lines) + [f"{heading:<10} {text}" for heading, text in lines.items()]

    def _keep_as_it_is(self, given: list[Held], growth: Growth, ids: list[str]) -> None:
        """The files were ingested with other options, and `replace` was not given."""
        cause = f"it was ingested with other options ({listing(dict.fromkeys(growth.changed))})"
        remedy = "To read it all again with these: --replace (replace=True)"
        statuses = {member.outcome.place: member.outcome.status for member in self._members}
        if new := [part.name for part, points in given if points and statuses[part.place] == "read"]:
            raise DataError(f"{cause}, so {listing(new, 3)} cannot extend it. Give the options of that time. {remedy}")
        for member, _, _ in files_of(self._members):
            member.outcome.status = "known"
            member.outcome.reading.warnings.clear()
        if set(ids) != {name for record in growth.records for name in record.ids}:
            self._warnings.append(f"{cause}, and stays as it is. {remedy}")

    def tell(self, report: IngestReport) -> None:
        """Files that were read count only if their log went in."""
        places = {part.place for record in self._records for part in record.parts}
        for member in self._members:
            outcome = member.outcome
            if outcome.status != "read" or self._counts is not None or (self._options.dry_run and self._lines):
                report._count(outcome, is_moved=bool(places) and outcome.place not in places)
        added, steps, replaced = self._counts or (0, 0, 0)
        report.added, report.steps, report.replaced = (
            report.added + added,
            report.steps + steps,
            report.replaced + replaced,
        )
        report.warnings += [f"{self.name}: {text}" for text in self._warnings]
        if self._lines:
            labels = "".join(f", {name}={value}" for name, value in self._labels.items())
            count = sum(member.file is not None for member in self._members)
            title = f"A log of {counted(count, 'file')}: {self.name}{labels}"
            report.logs.append("\n".join([title, *(f"  {line}".rstrip() for line in self._lines)]))
        report.recipe = report.recipe or "\n".join(self._recipe)


def _source_name(held: list[Held], path: str) -> str:
    """The one file's name, or that of the folder."""
    names = {part.name for part, points in held if points}
    if len(names) == 1:
        return names.pop()
    folder = path if path.endswith("/") else posixpath.dirname(path)
    return posixpath.commonpath(list(names)) or as_text(posixpath.basename(folder.rstrip("/")))
