"""Looking after a lake's logs: trimming what is masked, and taking a file out."""

from ...schema.errors import DataError
from ...schema.format.index import EpisodeIndex
from ...schema.format.logs import read_logs
from ...schema.format.manifest import DataFile, Manifest
from ...schema.storage import Store
from ..options import Options
from .build import used_timing
from .commits import LogLake, Update
from .settings import options_of
from .updates import as_it_is_without
from .versions import without_masked


def trim_logs(store: Store) -> None:
    """Drops the readings that later versions of their files mask. No episode changes."""
    with LogLake(store) as lake:

        def trim(key: str) -> None:
            log = next((log for log in lake.logs() if log.key == key), None)
            if log is None or log.counts or len({version.place for version in log.versions}) == len(log.versions):
                return
            if len(files := lake.files(log)) < len(log.versions):
                return
            try:
                timing = used_timing(files, options_of(log, Options()), log)
            except DataError:  # Its points or its clock are not settled yet.
                return
            lake.commit([Update(log, log, without_masked(files, timing))])

        for key in lake.attempt(lambda: [log.key for log in lake.logs()]):
            lake.attempt(lambda key=key: trim(key))


def remove_file(lake: LogLake, place: str, *, force: bool, dry_run: bool) -> int:
    """Takes every version of the file at this place out of the logs. Returns how many episodes went or changed."""
    options = Options(force=force, replace=True)
    logs = [log for log in lake.logs() if any(version.place == place for version in log.versions)]
    updates = [as_it_is_without(lake, log, [place], options) for log in logs]
    lake.commit(updates, dry_run=dry_run)
    return sum(update.replaced for update in updates)


def dead_entries(manifest: Manifest, index: EpisodeIndex) -> dict[str, DataFile | None]:
    """For `Change.logs`: to take out the logs of format 2 that have no episode left."""
    logs = [log for log in read_logs(index.store, manifest) if log.counts]
    return dict.fromkeys(name for log in logs if not index.present(manifest, log.ids) for name in log.names())


def logged(manifest: Manifest, index: EpisodeIndex) -> set[str]:
    """The places and content keys of the files that are part of a log with episodes."""
    logs = [log for log in read_logs(index.store, manifest) if index.present(manifest, log.ids)]
    return {key for log in logs for version in log.versions for key in (version.place, version.content)}
