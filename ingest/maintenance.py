"""Looking after a lake: remove, compact, vacuum and verify."""

import contextlib
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ..schema.errors import DataError, listing, unknown_name
from ..schema.format.changes import removal, restage, trimmed_selections
from ..schema.format.files import at_latest, open_checked, read_table
from ..schema.format.history import load_manifest
from ..schema.format.index import EpisodeIndex
from ..schema.format.manifest import LOGS, RETIRED, VACUUMED, Change, DataFile, Manifest, Segment
from ..schema.format.segments import SEGMENT_BYTES, episode_cost, step_cost, stored_block
from ..schema.format.staging import Stage
from ..schema.format.transaction import Transaction
from ..schema.labels import FLOAT, LARGE
from ..schema.storage import Entry, Location, Store, open_store
from .logs.upkeep import dead_entries, trim_logs
from .source_removal import remove_source

_PUBLISHED = ("steps", "episodes", "_meta/stats", "_meta/details", "_meta/selections", LOGS)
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
        if unknown := ids - at_latest(transaction.refresh, lambda manifest: index.present(manifest, ids)):
            raise DataError(f"{transaction.store.root} has no episode {listing(sorted(unknown))}. Nothing was removed.")

        def plan(manifest: Manifest) -> Change | None:
            change = removal(transaction.stage, manifest, index, ids, force=force)
            return change if change.drop else None

        transaction.commit(plan)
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
        if segment.step_count * step_cost(layout) + segment.episode_count * episode_cost(layout) < SEGMENT_BYTES // 2:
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

    transaction.commit(plan)


def vacuum(lake: Location) -> int:
    """Delete retired files and old commits, and return the bytes freed.

    A `Lake` that was opened before its files were retired must be opened again.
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
        _delete_retired(transaction.stage, retired, [entry for entry in published if entry.key not in live])
        return sum(entry.size for entry in retired) + transaction.checkpoint()


def _delete_retired(stage: Stage, retired: list[Entry], strays: list[Entry]) -> None:
    """Of the `strays`, which are published but not in the manifest, only those go that are known to be retired.

    Object storage moves by copying, and a slow copy can put a file back after it was retired, or even vacuumed.
    So there each vacuum leaves a list of the names that it deletes.
    """
    store, names = stage.store, {entry.name for entry in retired}
    lists = store.entries(VACUUMED)
    if store.is_remote and names:
        # A bucket that is over its quota must not keep a vacuum from freeing space.
        with contextlib.suppress(OSError):
            store.write(stage.new_key("txt", VACUUMED), "\n".join(names).encode())
    for entry in lists if strays else ():
        with contextlib.suppress(FileNotFoundError):
            names.update(store.read(entry.key).decode().splitlines())
    expired = [entry for entry in lists if entry.modified < time.time() - _REMEMBERED_SECONDS]
    for entry in [entry for entry in strays if entry.name in names] + retired + expired:
        store.delete(entry.key)


def verify(lake: Location, *, selection: str | None = None, drop_damaged: bool = False) -> list[tuple[str, str]]:
    """Check every file, or a saved selection's, against its hash, and return (path, cause) for each that fails.

    `drop_damaged` then takes the episodes of those files out of the lake and its selections.
    """
    store = open_store(lake)
    manifest = load_manifest(store)
    faults: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for file in manifest.files() if selection is None else _files_of(store, manifest, selection):
            try:
                with open_checked(store, file, Path(scratch, "file")):
                    continue
            except DataError:
                found = store.exists(file.path) or store.exists(file.staged)
                faults[file.path] = "does not match its recorded hash" if found else "is missing"
    if faults:
        # A file that was retired and vacuumed meanwhile is no fault.
        live = {file.path for file in load_manifest(store).files()}
        faults = {path: cause for path, cause in faults.items() if path in live}
    if faults and drop_damaged:
        _drop_damaged(store, set(faults))
    return [(store.address(path), cause) for path, cause in faults.items()]


def _files_of(store: Store, manifest: Manifest, selection: str) -> Iterator[DataFile]:
    if selection not in manifest.selections:
        raise DataError(f"{store.root}: {unknown_name('saved selection', selection, manifest.selections)}")
    ids, index = set(read_table(store, manifest.selections[selection])["episode_id"].to_pylist()), EpisodeIndex(store)
    for segment in manifest.segments.values():
        try:
            is_used = not ids.isdisjoint(index.ids_in(segment))
        except DataError:
            is_used = True
        yield from segment.files if is_used else ()


def _drop_damaged(store: Store, paths: set[str]) -> None:
    with Transaction(store) as transaction:

        def plan(manifest: Manifest) -> Change:
            lost = [key for key, s in manifest.segments.items() if any(file.path in paths for file in s.files)]
            sound = {name: file for name, file in manifest.selections.items() if file.path not in paths}
            selected = {i for file in sound.values() for i in read_table(store, file)["episode_id"].to_pylist()}
            gone = selected - EpisodeIndex(store).present(manifest.after(Change(drop=tuple(lost)), 0), selected)
            trimmed = trimmed_selections(transaction.stage, replace(manifest, selections=sound), gone, force=True)
            selections = dict.fromkeys(manifest.selections.keys() - sound) | trimmed
            logs = dict.fromkeys(name for name, file in manifest.logs.items() if file.path in paths)
            return Change(drop=tuple(lost), selections=selections, logs=logs)

        transaction.commit(plan)
