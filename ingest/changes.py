"""Turning staged segments and removals into the change of one commit."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

import numpy as np

from ..schema.errors import DataError, listing
from ..schema.format.files import read_table
from ..schema.format.manifest import Change, DataFile, Manifest, Segment
from ..schema.format.selections import stage_selection
from ..schema.format.staging import Stage
from ..schema.labels import merge_label_kinds
from .block import Block, stored_block
from .registry import Registry, among
from .segments import SegmentPool, Staged


def restage(stage: Stage, manifest: Manifest, blocks: Iterable[Block]) -> Staged:
    with closing(SegmentPool(stage, manifest.partition_by)) as pool:
        for block in blocks:
            pool.append(block)
        return pool.finish()


def addition(manifest: Manifest, staged: Staged, on_top_of: Change | None = None) -> Change | None:
    """The change that adds `staged`, or None where there is nothing to do."""
    base = on_top_of or Change()
    if not staged.segments and not base.drop:
        return None
    merge_label_kinds(manifest.labels, staged.labels)
    return replace(base, add=(*base.add, *staged.segments), layouts=staged.layouts, labels=staged.labels)


def without_duplicates(
    stage: Stage, manifest: Manifest, registry: Registry, staged: Staged, present: set[str]
) -> Staged:
    """`staged` less the ids in `present`, and less any that it holds twice."""
    seen, kept = set(present), Staged([], staged.layouts, staged.labels)
    for segment in staged.segments:
        ids = registry.ids([segment]).to_pylist()
        new = []
        for index, identity in enumerate(ids):
            if identity not in seen:
                seen.add(identity)
                new.append(index)
        if len(new) == len(ids):
            kept.segments.append(segment)
        elif new:
            block = stored_block(stage.store, segment, staged.layouts[segment.layout])
            kept.segments += restage(stage, manifest, [block.take(np.array(new))]).segments
    return kept


def removal(stage: Stage, manifest: Manifest, registry: Registry, ids: set[str], *, force: bool) -> Change:
    """The change that takes these episodes out. Segments that keep others are written anew."""
    if not ids:
        return Change()
    selections = trimmed_selections(stage, manifest, ids, force=force)
    dropped: list[str] = []
    added: list[Segment] = []
    for segment in manifest.segments.values():
        kept = np.flatnonzero([identity not in ids for identity in registry.ids([segment]).to_pylist()])
        if len(kept) == segment.episode_count:
            continue
        dropped.append(segment.key)
        if len(kept):
            block = stored_block(stage.store, segment, manifest.layouts[segment.layout])
            added += restage(stage, manifest, [block.take(kept)]).segments
    return Change(tuple(added), tuple(dropped), selections=selections)


def trimmed_selections(stage: Stage, manifest: Manifest, ids: set[str], *, force: bool) -> dict[str, DataFile | None]:
    tables = {name: read_table(stage.store, file) for name, file in manifest.selections.items()}
    leaving = {name: among(table["episode_id"], ids) for name, table in tables.items() if len(table)}
    touched = [name for name, mask in leaving.items() if mask.any()]
    if touched and not force:
        raise DataError(
            f"{stage.store.root}: that would take episodes out of the saved selections {listing(map(repr, touched))}. "
            "Nothing was changed. To go ahead, pass --force (force=True)."
        )
    return {name: stage_selection(stage, tables[name].filter(~leaving[name])) for name in touched}
