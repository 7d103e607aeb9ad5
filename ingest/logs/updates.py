"""What a log becomes when files are given to it, or other options."""

import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ...schema.errors import DataError, listing
from ...schema.format.logs import Log, Version, log_start
from ..infer.log_shapes import named_columns
from ..options import Options
from ..questions import Answer, Question
from .build import Built, build
from .commits import LogLake, Update
from .episodes import episodes_of
from .features import AbsentPointError
from .rows import NoStepError
from .settings import changed_options, check_no_file_is_needed, kept_options, options_of
from .sheets import Known, LogFile
from .versions import without_repeats


def with_files(
    versions: Sequence[Version], stored: Sequence[LogFile], read: Sequence[LogFile], options: Options
) -> list[LogFile]:
    """The `stored` files of these versions, and those that were `read`. One that was read again keeps its position."""
    known, rank = Known.of(versions), max((version.rank for version in versions), default=0) + 1
    by_version = {(file.version.place, file.version.content, file.version.key): file for file in stored}
    files = [by_version.get((v.place, v.content, v.key)) or by_version.get((v.place, v.content, "")) for v in versions]
    ranks, seen = {version.place: version.rank for version in versions}, set[tuple[str, str]]()
    for version, sheets, _ in read:
        if known.has(version):
            twins = [index for index, other in enumerate(versions) if other.identity == version.identity]
            index = max(twins, key=lambda index: (versions[index].place == version.place, index))
            files[index] = LogFile(replace(versions[index], options=version.options, key="", is_partial=False), sheets)
        elif version.identity not in seen or version.place in ranks:
            own = rank if options.rules.corrects else ranks.get(version.place, 0)
            files.append(LogFile(replace(version, rank=own), sheets, is_new=True))
        seen.add(version.identity)
    lost = [version.name for version, file in zip(versions, files, strict=False) if file is None]
    if lost and not options.force:
        raise DataError(
            f"the lake has lost the readings of {listing(dict.fromkeys(lost), 4)}. Give the same content again, or go "
            "on without them: --force (force=True)"
        )
    return [file for file in files if file]


@dataclass
class Updated:
    """With no rows, `cause` says why. Its readings are kept all the same, since their file may not last."""

    update: Update
    built: Built | None = None
    cause: AbsentPointError | NoStepError | None = None


def updated(
    lake: LogLake, log: Log, files: list[LogFile], options: Options, source: str = "", *, may_empty: bool = False
) -> Updated:
    """`source` names its episodes if its files' names do not. Only with `may_empty` can it lose all that it has."""
    after = replace(
        log, options=kept_options(options), versions=[f.version for f in files], counts=[], rules=[], ids=[]
    )
    if not any(file.sheets for file in files):
        return Updated(Update(log, after, []))
    try:
        built = build(files, options, log)
    except (AbsentPointError, NoStepError) as error:
        if not may_empty and (lake.present(log.ids) or not getattr(error, "may_come", True)):
            raise
        return Updated(Update(log, after, files), cause=error)
    names = sorted({file.version.name for file in files})
    block = episodes_of(built.rows, log.labels, posixpath.commonpath(names) or source or log.source or names[0])
    ids, source = block.about["episode_id"].tolist(), block.about["source"][0]
    after = replace(after, clock=built.rows.clock, rules=built.rows.rules, ids=ids, source=source)
    units = {name: point.unit for name, point in built.points.items() if point.unit}
    after = replace(after, max_gap=built.rows.max_gap, units=units, statuses=built.statuses)
    return Updated(Update(log, after, list(without_repeats(files, built.timing)), block), built)


def check_options(lake: LogLake, log: Log, files: list[LogFile], options: Options, *, has_sources: bool) -> None:
    """Other options may stand unasked only if they leave the log's episodes as they are."""
    columns = [name for file in files for sheet in file.sheets for name in sheet.about["columns"]]
    for role in ("time", "point", "value") if columns else ():
        if options.keys.get(role) and not named_columns(columns, options.keys, role):
            raise DataError(f"--key {role}: no file of the log has a column {options.keys[role]!r}.")
    if not options.force:
        stored = [file for file in files if file.version.key or file.version.is_partial]
        check_no_file_is_needed(log, stored, options, has_sources=has_sources)
    if options.replace or not lake.present(log.ids):
        return
    earlier = [file for file in files if not file.is_new]
    was = {version.identity: version.options for version in log.versions if not version.is_partial}
    pairs = [(file.version.options, was.get(file.version.identity, file.version.options)) for file in earlier]
    reread = {name for now, then in pairs for name in now | then if now.get(name) != then.get(name)}
    if not (changed := list(dict.fromkeys([*changed_options(log.options, options), *sorted(reread)]))):
        return
    try:
        is_same = episodes_of(build(earlier, options, log).rows, log.labels, "").about["episode_id"].tolist() == log.ids
    except DataError:
        is_same = False
    if not is_same:
        raise Question(
            f"the lake has this log with other options ({listing(changed)}). If these files are another building's, "
            "tell the two apart with --labels.",
            [Answer("make all its episodes anew with these options", replace=True)],
        )


def superseded(lake: LogLake, update: Update, options: Options) -> set[str]:
    """Episodes of no log that would be doubled: of these files read as tables of steps, or copied from another lake."""
    manifest, index = lake.manifest, lake.index
    ours = {key for file in update.files if file.is_new for key in (file.version.content, file.version.place)}
    tables = {key for key, source in index.sources(manifest).items() if {key, source.place} & ours} if ours else set()
    found, cause = index.of_contents(manifest, tables), "some of its files were ingested without --every"
    if not found and not update.before.ids:
        starts, recorded = set(map(log_start, update.after.ids)), {n for log in lake.logs() for n in log.ids}
        stored = set(index.ids(manifest).to_pylist()) - recorded - set(update.after.ids)
        found = {name for name in stored if log_start(name) in starts}
        cause = f"the lake has {listing(sorted(found), 3)} with the same points, labels and start, but not its readings"
    if found and not options.replace:
        raise Question(f"{cause}, so steps would be doubled.", [Answer("take the earlier ones out", replace=True)])
    return found


def as_it_is_without(lake: LogLake, log: Log, places: Collection[str], options: Options) -> Update:
    """The log under its own options, once the files at these places have left it."""
    versions = [version for version in log.versions if version.place not in places]
    files = with_files(versions, lake.files(log), [], options)
    return updated(lake, log, files, options_of(log, options), may_empty=True).update
