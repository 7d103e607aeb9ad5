"""Saving a selection or a view in its lake, and opening it again. Opening evaluates nothing."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from ..schema.arrays import Indices
from ..schema.errors import DataError
from ..schema.format.files import at_latest
from ..schema.format.history import load_manifest
from ..schema.format.logs import Log, log_from_json
from ..schema.format.manifest import Change, DataFile, Manifest, Segment, data_file, segment_from_json, segment_json
from ..schema.format.selections import (
    IS_REMOVED,
    PART,
    STORED_ID,
    TRAINING,
    Saved,
    check_listed,
    copied,
    entries_of,
    pinned_files,
    storing,
)
from ..schema.format.staging import Stage
from ..schema.format.transaction import Transaction
from ..schema.layout import Layout
from ..schema.storage import Location, Store, open_store
from .calls import Call
from .logs import logs_of
from .parts import Derived, Origin, Part, Summed, terms_of
from .saved_columns import SavedColumn, SavedDerived, stage_columns
from .selection import Selection, TrainingSide
from .snapshot import INDEX, Snapshot, arranged
from .stored import stored_ids

_PLACES = {name: f"__{name}" for name in ("rows", "offsets", "before", "after")}
_DIGESTS = "__digests"


def open_selection(path: Location, name: str | None) -> Selection:
    store = open_store(path)

    def read(manifest: Manifest) -> Selection:
        if name is None:
            return Selection(snapshot := Snapshot.of(store, manifest), snapshot.table)
        check_listed(store, manifest, name)
        has_side = name + TRAINING in manifest.selections
        side = TrainingSide(partial(_opened, store, manifest, name + TRAINING)) if has_side else None
        return _opened(store, manifest, name).trained_on(side)

    return at_latest(lambda: load_manifest(store), read)


def _opened(store: Store, manifest: Manifest, name: str) -> Selection:
    saved = Saved.read(store, manifest.selections[name])
    if fault := saved.about.get("fault"):
        raise DataError(fault)
    table = pl.DataFrame(saved.table)
    shown = table.drop(PART, STORED_ID, IS_REMOVED, _DIGESTS, *_PLACES.values(), strict=False)
    if saved.about.get("view"):
        snapshot = _view(store, manifest, saved, table, shown)
        return Selection(snapshot, snapshot.table.filter(saved.is_kept))
    snapshot = Snapshot.of(store, _around(saved, manifest), saved.about.get("labels", {}))
    snapshot = replace(snapshot, logs=_logs(saved))
    shown = shown.filter(saved.is_kept)
    if "length" in shown.columns:
        return Selection(snapshot, snapshot.table.select(INDEX, "episode_id").join(shown, "episode_id"))
    # Formats 1 and 2 kept only ids and weights.
    return Selection(snapshot, snapshot.table.drop("weight").join(shown, "episode_id").select(snapshot.table.columns))


def _logs(saved: Saved) -> tuple[Log, ...] | None:
    """With the rules that they had then. Formats 1 and 2 did not keep them."""
    return tuple(map(log_from_json, saved.about["logs"])) if "logs" in saved.about else None


def _around(saved: Saved, manifest: Manifest) -> Manifest:
    """The lake as it is, for a report to set the selection against, if its segments are all there. Else only those."""
    segments = saved.segments()
    return manifest if segments.keys() <= manifest.segments.keys() else replace(manifest, segments=segments)


def _view(store: Store, manifest: Manifest, saved: Saved, table: pl.DataFrame, shown: pl.DataFrame) -> Snapshot:
    layouts = {name: Layout.from_json(rows) for name, rows in saved.about["layouts"].items()}
    chains = [tuple(map(Call.from_json, calls)) for calls in saved.about["calls"]]
    bounds = np.searchsorted(table[PART].to_numpy(), np.arange(len(saved.parts or ()) + 1))
    arrays = {name: table[column].to_numpy() for name, column in (_PLACES | {"lengths": "length"}).items()}
    digests, used, files = table[_DIGESTS].explode().drop_nulls().to_numpy(), 0, []
    for about, first, stop in zip(saved.parts or (), bounds, bounds[1:], strict=False):
        segment, own = segment_from_json(about["segment"]), {name: a[first:stop] for name, a in arrays.items()}
        stored, values = manifest.layouts[segment.layout], {k: data_file(row) for k, row in about["files"].items()}
        count = len(about["columns"]) * (stop - first)
        its_digests, used = digests[used : used + count].reshape(stop - first, -1).T, used + count
        derived = [
            SavedDerived(SavedColumn(store, values, name, tuple(shape)), own["offsets"], own["lengths"], its)
            for (name, shape), its in zip(about["columns"], its_digests, strict=True)
        ]
        origins = {name: _origin(written, derived) for name, written in about["origins"].items()}
        made = {"chosen": np.arange(first, stop), "origins": origins, "calls": chains[about["calls"]]}
        files.append(Part(store, segment, stored, layouts[about["layout"]], **own, **made))
    return Snapshot(
        store,
        manifest,
        arranged(shown, layouts.values()),
        tuple(files),
        tuple(saved.about["view"]),
        frozenset(saved.about["piece_labels"]),
        _logs(saved),
    )


def _origin(written: Any, derived: list[SavedDerived]) -> Origin:
    """A stored name, the number of a derived column, or a list of those to sum."""
    terms = [term if isinstance(term, str) else derived[term] for term in np.array(written, object, ndmin=1)]
    return Summed(tuple(terms)) if isinstance(written, list) else terms[0]


def save(named: Mapping[str, Selection], *, overwrite: bool) -> None:
    """Selections of one lake, in one commit, so that the two sides of a split always belong together."""
    for name, selection in named.items():
        selection.refuse_concat("save")
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"A selection's name must be text, not {name!r}.")
    store = next(iter(named.values())).snapshot.store
    with Transaction(store) as transaction:
        stage = transaction.stage
        copy, draft = cache(partial(copied, stage)), cache(partial(_draft, stage))

        def plan(manifest: Manifest) -> Change | None:
            entries, lasting = dict[str, Saved | None](), _Lasting(store, manifest, copy)
            for name, selection in named.items():
                if overwrite or _is_new(store, manifest, name, selection):
                    entries |= dict.fromkeys(entries_of(manifest, name)) | {name: lasting.selection(draft(selection))}
                    if selection.training_side:
                        entries[name + TRAINING] = lasting.selection(_training_draft(selection, draft))
            return storing(stage, manifest, entries) if entries else None

        transaction.commit(plan)


def _is_new(store: Store, manifest: Manifest, name: str, selection: Selection) -> bool:
    if name not in manifest.selections:
        return True
    earlier = _opened(store, manifest, name)
    if earlier.fingerprint == selection.fingerprint and earlier.episodes.equals(selection.episodes):
        return False
    raise DataError(
        f"{store.root} has a different selection named {name!r}. Choose another name, or pass --overwrite "
        "(overwrite=True)."
    )


def delete(selection: Selection, name: str) -> None:
    selection.refuse_concat("delete_selection")
    with Transaction(selection.snapshot.store) as transaction:

        def plan(manifest: Manifest) -> Change:
            check_listed(transaction.store, manifest, name)
            return storing(transaction.stage, manifest, dict.fromkeys(entries_of(manifest, name)))

        transaction.commit(plan)


def _training_draft(selection: Selection, draft: Callable[[Selection], Saved]) -> Saved:
    try:
        side = selection.training
    except DataError as error:  # That matters only to whoever asks for the training side.
        return replace(draft(selection.of(selection.rows.clear())), about={"fault": str(error)})
    return draft(side)


def _draft(stage: Stage, selection: Selection) -> Saved:
    """Its rows lie part by part."""
    snapshot, parts = selection.snapshot, selection.parts
    order, counts = _joined([part.chosen for part in parts]), [len(part.rows) for part in parts]
    table = selection.ordered.drop(INDEX).with_columns(stored_ids(parts).alias(STORED_ID))
    hidden = {PART: np.repeat(np.arange(len(parts)), counts), IS_REMOVED: np.zeros(len(order), bool)}
    table = table[order].with_columns(**hidden)
    described: list[dict[str, Any]] = [{"segment": segment_json(part.segment)} for part in parts]
    logs = {"logs": [asdict(log) for log in logs_of(selection)]}
    if not (snapshot.view and parts):
        return Saved(table.to_arrow(), described, logs)
    chains = {id(part.calls): part.calls for part in parts}
    for part, about in zip(parts, described, strict=True):
        about["calls"] = list(chains).index(id(part.calls))
    digests = [_describe_view(stage, part, about) for part, about in zip(parts, described, strict=True)]
    places = {column: _joined([getattr(part, name) for part in parts]) for name, column in _PLACES.items()}
    about = logs | {
        "view": snapshot.view,
        "piece_labels": sorted(snapshot.piece_labels),
        "calls": [[call.to_json() for call in calls] for calls in chains.values()],
        "layouts": {name: layout.to_json() for name, layout in selection.layouts.items()},
    }
    return Saved(table.with_columns(pl.concat(digests).alias(_DIGESTS), **places).to_arrow(), described, about)


def _describe_view(stage: Stage, part: Part, about: dict[str, Any]) -> pl.Series:
    """Writes the part's derived columns, and says in `about` where all lie. Returns their digests, by episode."""
    names: dict[Derived, str] = {}
    for name, origin in sorted(part.origins.items(), key=lambda item: isinstance(item[1], Summed)):
        for place, term in enumerate(terms_of(origin)):
            if isinstance(term, Derived):
                names.setdefault(term, f"{name} term {place}" if isinstance(origin, Summed) else name)
    observed = {origin for field in part.layout.observed if isinstance(origin := part.origin(field.name), Derived)}
    files, shapes = stage_columns(stage, part, names, observed)
    numbers: dict[Any, int] = {column: number for number, column in enumerate(names)}
    about |= {
        "layout": part.layout.id,
        "files": {kind: file._asdict() for kind, file in files.items()},
        "columns": list(zip(names.values(), shapes, strict=True)),
        "origins": {
            name: [numbers.get(t, t) for t in origin.terms]
            if isinstance(origin, Summed)
            else numbers.get(origin, origin)
            for name, origin in part.origins.items()
        },
    }
    if not names:
        return pl.repeat([], len(part.rows), dtype=pl.List(pl.UInt64), eager=True)
    return pl.Series(np.stack([column.digests[column.owners(part)] for column in names], axis=1)).arr.to_list()


def _joined(arrays: list[Indices]) -> Indices:
    return np.concatenate([np.empty(0, np.int64), *arrays])


class _Lasting:
    """Swaps a draft's files for ones that no vacuum can delete once this commit has pinned them."""

    def __init__(self, store: Store, manifest: Manifest, copy: Callable[[DataFile], DataFile]) -> None:
        self._copy, self._own = copy, dict(manifest.saved_files)
        self._live = {segment.steps: segment for segment in manifest.segments.values()}
        self._pinned = cache(partial(pinned_files, store, manifest))

    def selection(self, saved: Saved) -> Saved:
        return replace(saved, parts=[self._part(about) for about in saved.parts or ()])

    def _part(self, about: dict[str, Any]) -> dict[str, Any]:
        files = {kind: self._once(data_file(row))._asdict() for kind, row in about.get("files", {}).items()}
        return about | {"segment": segment_json(self._segment(segment_from_json(about["segment"]))), "files": files}

    def _segment(self, segment: Segment) -> Segment:
        """It may have left the lake since the selection was made. New labels leave its steps where they are."""
        if segment.steps in self._live:
            return self._live[segment.steps]
        files = [
            f if f in self._pinned() else self._own.get(f.sha256) or self._once(self._copy(f)) for f in segment.files
        ]
        return segment.with_files(files)

    def _once(self, file: DataFile) -> DataFile:
        return self._own.setdefault(file.sha256, file)
