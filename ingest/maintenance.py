"""Looking after a lake: remove, compact, vacuum and verify."""

import contextlib
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ..schema.errors import DataError, listing
from ..schema.format.changes import deletion, restage
from ..schema.format.files import at_latest, open_checked
from ..schema.format.history import load_manifest
from ..schema.format.index import EpisodeIndex
from ..schema.format.manifest import FRAMES, LOGS, RETIRED, SAVED, VACUUMED, Change, DataFile, Manifest, Segment
from ..schema.format.segments import SEGMENT_BYTES, episode_cost, step_cost, stored_block
from ..schema.format.selections import Saved, check_listed, entries_of, pinned, pinned_files, saved_ids, without_files
from ..schema.format.staging import Stage
from ..schema.format.transaction import Transaction
from ..schema.labels import FLOAT, LARGE
from ..schema.patience import left_in_use
from ..schema.storage import Entry, Location, Store, open_store
from .logs.upkeep import dead_entries, trim_logs
from .source_removal import remove_source

_PUBLISHED = ("steps", FRAMES, "episodes", "_meta/stats", "_meta/details", "_meta/selections", SAVED, LOGS)
_REMEMBERED_SECONDS = 7 * 24 * 3600


def remove(
    lake: Location, episode_ids: Iterable[str] = (), *, source: Location | None = None, force: bool = False
) -> int:
    """Take episodes out in one commit, and return how many. `force` also takes them out of saved selections.

    With `source`, all that came from that file goes instead. A log loses its readings, and is laid out anew.
    """
    if source is not None:
        if episode_ids:
            raise ValueError("Give either episode ids or a source, not both.")
        return remove_source(open_store(lake), source, force=force)[1]
    ids = {episode_ids} if isinstance(episode_ids, str) else set(episode_ids)
    with Transaction(open_store(lake)) as transaction:
        index = EpisodeIndex(transaction.store)

        def unknown(manifest: Manifest) -> set[str]:
            rest = ids - index.present(manifest, ids)
            return rest and rest - saved_ids(transaction.store, manifest)

        if lacking := at_latest(transaction.refresh, unknown):
            raise DataError(f"{transaction.store.root} has no episode {listing(sorted(lacking))}. Nothing was removed.")
        transaction.commit(lambda manifest: deletion(transaction.stage, manifest, index, ids, force=force))
    return len(ids)


def compact(lake: Location) -> tuple[int, int]:
    """Merge small step files, keeping ids, labels and selections. Returns the count of them before and after.

    It also drops the readings of a log that later versions of their files mask.
    """
    with Transaction(open_store(lake)) as transaction:
        trim_logs(transaction.store)
        index = EpisodeIndex(transaction.store)
        groups = at_latest(transaction.refresh, lambda manifest: _small_groups(manifest, index))
        before = len(transaction.manifest.segments)
        for group in groups:
            _merge(transaction, group)
        return before, len(transaction.manifest.segments)


def _small_groups(manifest: Manifest, index: EpisodeIndex) -> list[list[Segment]]:
    # In format 1 a label may hold both floats and numbers that a float would round. They stay in separate files.
    kinds = index.number_kinds(manifest)
    found = frozenset[tuple[str, str]]().union(*kinds.values())
    apart = {(name, FLOAT) for name, kind in found if kind == LARGE}
    groups: dict[tuple[object, ...], list[Segment]] = {}
    for segment in manifest.segments.values():
        layout = manifest.layouts[segment.layout]
        size = segment.step_count * step_cost(layout) + segment.episode_count * episode_cost(layout)
        if size + (segment.frames.size if segment.frames else 0) < SEGMENT_BYTES // 2:
            floats = kinds.get(segment.key, frozenset()) & apart
            groups.setdefault((segment.layout, segment.partition, segment.clock, floats), []).append(segment)
    return [group for group in groups.values() if len(group) > 1]


def _merge(transaction: Transaction, group: list[Segment]) -> None:
    # Remembered, so that a busy recorder's commits do not make the work start over.
    merged: dict[tuple[str, ...], tuple[Segment, ...]] = {}

    def plan(manifest: Manifest) -> Change | None:
        live = [segment for segment in group if segment.key in manifest.segments]
        keys = tuple(segment.key for segment in live)
        if len(live) < 2:
            return None
        if keys not in merged:
            blocks = (stored_block(transaction.store, s, manifest.layouts[s.layout]) for s in live)
            merged[keys] = tuple(restage(transaction.stage, manifest, blocks))
        return Change(merged[keys], keys)

    transaction.commit(plan, only_merges=True)


def vacuum(lake: Location) -> int:
    """Delete retired files and old commits, and return the bytes freed. What a saved selection needs stays.

    A `Lake` that was opened before its files were retired must be opened again. On Windows, a file that some program
    has open stays until the next vacuum.
    """
    with Transaction(open_store(lake)) as transaction:
        store = transaction.store

        def without_dead_logs(manifest: Manifest) -> Change | None:
            logs = dead_entries(manifest, EpisodeIndex(store))
            return Change(logs=logs) if logs else None

        transaction.commit(without_dead_logs)
        # Listed first: whatever is published by now belongs to a commit that the refresh will see.
        published = [entry for folder in _PUBLISHED for entry in store.entries(folder)]
        live = {file.path for file in transaction.refresh().files()}
        retired = store.entries(RETIRED)
        # Asked last: a file that is retired by now can gain a pin only while it has one.
        held = {file.retired for file in at_latest(transaction.refresh, partial(pinned_files, store))}
        strays = [entry for entry in published if entry.key not in live]
        return _delete_retired(transaction.stage, retired, held, strays) + transaction.checkpoint()


def _delete_retired(stage: Stage, retired: list[Entry], held: set[str], strays: list[Entry]) -> int:
    """Returns the bytes freed.

    Of the `strays`, which are published but not in the manifest, only those go that are known to be retired.

    Object storage moves by copying, and a slow copy can put a file back after it was retired, or even vacuumed.
    So there each vacuum leaves a list of the names that it deletes.
    """
    store, names = stage.store, {entry.name for entry in retired}
    lists, retired = store.entries(VACUUMED), [entry for entry in retired if entry.key not in held]
    if store.is_remote and retired:
        # A bucket that is over its quota must not keep a vacuum from freeing space.
        with contextlib.suppress(OSError):
            store.write(stage.new_key("txt", VACUUMED), "\n".join(entry.name for entry in retired).encode())
    for entry in lists if strays else ():
        with contextlib.suppress(FileNotFoundError):
            names.update(store.read(entry.key).decode().splitlines())
    expired = [entry for entry in lists if entry.modified < time.time() - _REMEMBERED_SECONDS]
    doomed = [entry for entry in strays if entry.name in names] + retired + expired
    left = set(left_in_use(store.delete, [entry.key for entry in doomed]))
    return sum(entry.size for entry in retired if entry.key not in left)


def verify(lake: Location, *, selection: str | None = None, drop_damaged: bool = False) -> list[tuple[str, str]]:
    """Check every file, or a saved selection's, against its hash, and return (path, cause) for each that fails.

    `drop_damaged` then takes the episodes of those files out of the lake and its selections.
    """
    store = open_store(lake)
    manifest = load_manifest(store)
    faults: dict[DataFile, tuple[str, str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for file in _files(store, manifest, selection):
            try:
                with open_checked(store, file, Path(scratch, "file")):
                    continue
            except DataError:
                found = next(filter(store.exists, (file.path, file.staged, file.retired)), None)
                cause = "does not match its recorded hash" if found else "is missing"
                faults[file] = store.address(found or file.path), cause
    if faults:
        # A file that was retired and vacuumed meanwhile is no fault.
        needed = set(_files(store, load_manifest(store), None))
        faults = {file: fault for file, fault in faults.items() if file in needed}
    if faults and drop_damaged:
        _drop_damaged(store, {file.path for file in faults})
    return list(faults.values())


def _files(store: Store, manifest: Manifest, selection: str | None) -> list[DataFile]:
    """Of the lake and all its selections, or of one."""
    if selection is not None:
        check_listed(store, manifest, selection)
    files, index = list(manifest.files()) if selection is None else [], EpisodeIndex(store)
    for name in manifest.selections if selection is None else entries_of(manifest, selection):
        files.append(manifest.selections[name])
        try:
            files += sorted(pinned(Saved.read(store, files[-1]), manifest, index).files())
        except DataError:  # Damage hides what it needs, which may be anything.
            files += manifest.files()
    return list(dict.fromkeys(files))


def _drop_damaged(store: Store, paths: set[str]) -> None:
    with Transaction(store) as transaction:

        def plan(manifest: Manifest) -> Change:
            lost = tuple(key for key, s in manifest.segments.items() if any(file.path in paths for file in s.files))
            logs = dict.fromkeys(name for name, file in manifest.logs.items() if file.path in paths)
            rest = manifest.after(Change(drop=lost), 0)
            return Change.joined([Change(drop=lost, logs=logs), without_files(transaction.stage, rest, paths)])

        transaction.commit(plan)
