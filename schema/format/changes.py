"""Taking episodes out of segments and saved selections, which are then written anew."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Mask
from ..block import Block
from ..errors import DataError, listing
from ..layout import Layout
from .files import read_table
from .index import EpisodeIndex, among
from .manifest import Change, DataFile, Manifest, Segment
from .segments import SegmentPool, stored_block
from .selections import stage_selection
from .staging import Stage


def restage(stage: Stage, manifest: Manifest, blocks: Iterable[Block]) -> list[Segment]:
    with SegmentPool(stage, manifest.partition_by) as pool:
        for block in blocks:
            pool.append(block)
        return pool.finish().segments


def rewritten(
    stage: Stage, manifest: Manifest, segment: Segment, layout: Layout, kept: Mask, ids: list[str] | None = None
) -> list[Segment]:
    """`segment` with only the `kept` episodes, and with other `ids` if they are given."""
    if not kept.any() or (kept.all() and ids is None):
        return [segment] if kept.any() else []
    block = stored_block(stage.store, segment, layout)
    block = block if ids is None else block.with_about(episode_id=np.array(ids, object))
    return restage(stage, manifest, [block.take(np.flatnonzero(kept))])


def removal(
    stage: Stage, manifest: Manifest, index: EpisodeIndex, ids: set[str], *, force: bool, returning: Iterable[str] = ()
) -> Change:
    """The change that takes these episodes out. Those `returning` in the same commit stay in saved selections."""
    if not ids:
        return Change()
    selections = trimmed_selections(stage, manifest, ids.difference(returning), force=force)
    added, dropped = list[Segment](), list[str]()
    for segment in index.holding(manifest, ids):
        kept = np.array([name not in ids for name in index.ids_in(segment)])
        dropped.append(segment.key)
        added += rewritten(stage, manifest, segment, manifest.layouts[segment.layout], kept)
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
