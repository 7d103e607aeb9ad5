"""Taking episodes out of segments, which are then written anew."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Mask
from ..block import Block
from ..layout import Layout
from .index import EpisodeIndex
from .manifest import Change, Manifest, Segment
from .segments import SegmentPool, stored_block
from .selections import without_episodes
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


def removal(stage: Stage, manifest: Manifest, index: EpisodeIndex, ids: set[str]) -> Change:
    """The change that takes these episodes out of the lake. Saved selections keep them."""
    added, dropped = list[Segment](), list[str]()
    for segment in index.holding(manifest, ids) if ids else ():
        kept = np.array([name not in ids for name in index.ids_in(segment)])
        dropped.append(segment.key)
        added += rewritten(stage, manifest, segment, manifest.layouts[segment.layout], kept)
    return Change(tuple(added), tuple(dropped))


def deletion(stage: Stage, manifest: Manifest, index: EpisodeIndex, ids: set[str], *, force: bool) -> Change | None:
    """The change that takes them out of saved selections too, which needs `force`."""
    selections, change = without_episodes(stage, manifest, ids, force=force), removal(stage, manifest, index, ids)
    return Change.joined([selections, change]) if change.drop or selections.selections else None
