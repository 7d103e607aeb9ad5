"""Saved selections on disk, and the files that they keep from a vacuum. docs/format.md describes them."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Mask
from ..errors import DataError, listing, unknown_name
from ..storage import Store
from .files import open_checked, read_table
from .index import EpisodeIndex, among
from .manifest import SAVED, Change, DataFile, Manifest, Segment, data_file, segment_from_json, segment_json
from .staging import Stage
from .summaries import read_tables

PART, STORED_ID, IS_REMOVED = "__part", "__stored_id", "__removed"
TRAINING = "\0training"
"""Ends the name under which a selection's training side is kept. That one is never listed, and loses no episode."""

_HEADER = b"trajlake"


@dataclass(frozen=True)
class Saved:
    """`table` has a row per episode. Its `PART` counts in `parts`, each of which names a `segment` and further `files`.

    Formats 1 and 2 kept only ids and weights, with no parts: such a selection follows the lake until it is pinned.
    """

    table: pa.Table
    parts: list[dict[str, Any]] | None
    about: dict[str, Any]

    @staticmethod
    def read(store: Store, file: DataFile) -> "Saved":
        table = read_table(store, file)
        about = json.loads((table.schema.metadata or {}).get(_HEADER, "{}"))
        return Saved(table.replace_schema_metadata(), about.pop("parts", None), about)

    def staged(self, stage: Stage) -> DataFile:
        header = json.dumps(self.about | {"parts": self.parts}, separators=(",", ":"))
        return stage.write(self.table.replace_schema_metadata({_HEADER: header}), SAVED)

    @property
    def is_kept(self) -> Mask:
        """A removed episode keeps its row, which says where the derived values of the next one begin."""
        return np.ones(len(self.table), bool) if self.parts is None else ~self.table[IS_REMOVED].to_numpy()

    def used_parts(self) -> dict[int, dict[str, Any]]:
        if self.parts is None:
            return {}
        return {number: self.parts[number] for number in np.unique(self.table[PART].to_numpy()[self.is_kept]).tolist()}

    def segments(self) -> dict[str, Segment]:
        return {s.key: s for s in (segment_from_json(part["segment"]) for part in self.used_parts().values())}

    def files(self) -> set[DataFile]:
        return {file for part in self.used_parts().values() for file in _files_of(part)}

    def without(self, is_leaving: Mask) -> "Saved":
        place = self.table.column_names.index(IS_REMOVED)
        return replace(self, table=self.table.set_column(place, IS_REMOVED, pa.array(is_leaving | ~self.is_kept)))

    def following(self, successors: Mapping[str, list[Segment]]) -> "Saved":
        """On the segments that a removal wrote anew, so that a vacuum frees the old. A view needs its rows in place."""
        if self.about.get("view"):
            return self
        found = (successors.get(segment_from_json(part["segment"]).key, ()) for part in self.parts or ())
        pairs = zip(self.parts or (), found, strict=True)
        return replace(self, parts=[{"segment": segment_json(new[0])} if len(new) == 1 else old for old, new in pairs])


def _files_of(part: Mapping[str, Any]) -> list[DataFile]:
    return [*segment_from_json(part["segment"]).files, *map(data_file, part.get("files", {}).values())]


def listed(manifest: Manifest) -> list[str]:
    return sorted(name for name in manifest.selections if not name.endswith(TRAINING))


def check_listed(store: Store, manifest: Manifest, name: str) -> None:
    if name not in (names := listed(manifest)):
        raise DataError(f"{store.root}: {unknown_name('saved selection', name, names)}")


def entries_of(manifest: Manifest, name: str) -> list[str]:
    return [entry for entry in (name, name + TRAINING) if entry in manifest.selections]


def pinned_files(store: Store, manifest: Manifest, names: Iterable[str] | None = None) -> set[DataFile]:
    """All that these selections, or all, need to open."""
    files = [manifest.selections[name] for name in (manifest.selections if names is None else names)]
    return set(files).union(*(Saved.read(store, file).files() for file in files))


def saved_ids(store: Store, manifest: Manifest) -> set[str]:
    """The stored episodes that the listed selections hold."""
    found = (Saved.read(store, manifest.selections[name]) for name in listed(manifest))
    return {name for saved in found if saved.parts for name in saved.table[STORED_ID].filter(saved.is_kept).to_pylist()}


def held_bytes(store: Store, manifest: Manifest, names: Iterable[str] | None = None) -> int:
    """What a vacuum could free but for these selections, or all."""
    live = {file for segment in manifest.segments.values() for file in segment.files}
    return sum(file.size for file in pinned_files(store, manifest, names) - live)


def pinned(saved: Saved, manifest: Manifest, index: EpisodeIndex) -> Saved:
    """A selection of format 1 or 2, tied to the segments that hold its episodes now."""
    if saved.parts is not None:
        return saved
    ids = saved.table["episode_id"]
    segments = index.holding(manifest, ids.to_pylist())
    owners = {name: number for number, segment in enumerate(segments) for name in index.ids_in(segment)}
    numbers = np.array([owners.get(name, -1) for name in ids.to_pylist()], np.int64)
    table = saved.table.append_column(PART, pa.array(numbers)).append_column(STORED_ID, ids)
    parts = [{"segment": segment_json(segment)} for segment in segments]
    return Saved(table.append_column(IS_REMOVED, pa.array(numbers < 0)), parts, {"labels": _types(manifest, index)})


def _types(manifest: Manifest, index: EpisodeIndex) -> dict[str, str]:
    """As the whole lake shows its labels, which the pinned segments alone may not tell."""
    found = read_tables(index.store, "episodes", list(manifest.segments.values()), strict=False)
    fields = {(f.name, str(f.type)) for tables in found for f in tables.table.schema if f.name in manifest.labels}
    return dict(sorted(fields, key=lambda field: field[1] == "double"))


def with_pins(stage: Stage, manifest: Manifest, change: Change) -> Change:
    """`change`, which also pins the selections of formats 1 and 2 if it drops a segment or brings a label."""
    loose = {
        n: f for n, f in manifest.selections.items() if not f.path.startswith(SAVED) and n not in change.selections
    }
    if not (loose and (change.drop or change.labels.keys() - manifest.labels.keys())):
        return change
    index = EpisodeIndex(stage.store)
    found = {name: pinned(Saved.read(stage.store, file), manifest, index).staged(stage) for name, file in loose.items()}
    return replace(change, selections=change.selections | found)


def storing(stage: Stage, manifest: Manifest, entries: Mapping[str, Saved | None]) -> Change:
    """The change that sets these selections, or deletes those that are None, with the files that are their own."""
    staged = {name: saved and saved.staged(stage) for name, saved in entries.items()}
    needed = set[DataFile]().union(*(saved.files() for saved in entries.values() if saved))
    own = {file.sha256: file for file in needed if file.path.startswith(SAVED)}
    if unused := manifest.saved_files.keys() - own.keys():
        try:
            others = pinned_files(stage.store, manifest, manifest.selections.keys() - entries.keys())
            unused -= {file.sha256 for file in others}
        except DataError:  # What a damaged selection needs cannot be known.
            unused = set()
    new = {key: file for key, file in own.items() if key not in manifest.saved_files}
    return Change(selections=staged, saved_files=dict.fromkeys(unused) | new)


def copied(stage: Stage, file: DataFile) -> DataFile:
    """A selection's own copy of a file that has left the lake, and that a vacuum may delete at any moment."""
    key = stage.new_key()
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_checked(stage.store, file, Path(scratch, "file")) as source,
        stage.store.draft(key).open("wb") as target,
    ):
        source.seek(0)
        shutil.copyfileobj(source, target)
    return stage.seal(key, SAVED)


def trimmed(
    store: Store, manifest: Manifest, names: Iterable[str], leaving: Callable[[Saved], Mask]
) -> dict[str, Saved]:
    """Those of these selections that hold some `leaving` rows, without those."""
    index, found = EpisodeIndex(store), {}
    for name in names:
        stored = Saved.read(store, manifest.selections[name])
        saved = pinned(stored, manifest, index)
        if ((is_leaving := leaving(saved) | ~saved.is_kept) & stored.is_kept).any():
            found[name] = saved.without(is_leaving)
    return found


def without_episodes(store: Store, manifest: Manifest, ids: set[str], *, force: bool) -> dict[str, Saved]:
    found = trimmed(store, manifest, listed(manifest), lambda saved: among(saved.table[STORED_ID], ids))
    if found and not force:
        raise DataError(
            f"{store.root}: that would take episodes out of the saved selections {listing(map(repr, found))}. "
            "Nothing was changed. To go ahead, pass --force (force=True)."
        )
    return found


def without_files(stage: Stage, manifest: Manifest, paths: set[str]) -> Change:
    """The change that takes out of all selections what needs these damaged files. `manifest` is without them."""

    def needs_one(saved: Saved) -> Mask:
        parts = [n for n, part in saved.used_parts().items() if any(file.path in paths for file in _files_of(part))]
        return np.isin(saved.table[PART].to_numpy(), parts)

    lost = [e for name, file in manifest.selections.items() if file.path in paths for e in entries_of(manifest, name)]
    found = trimmed(stage.store, manifest, manifest.selections.keys() - lost, needs_one)
    return storing(stage, manifest, {**found, **dict.fromkeys(lost)})
