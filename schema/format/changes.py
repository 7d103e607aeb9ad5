"""Taking episodes out of segments, which are then written anew."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Mask
from ..block import Block
from ..layout import Layout
from .index import EpisodeIndex
from .manifest import Change, Manifest, Segment
from .segments import SegmentPool, stored_block
from .selections import storing, without_episodes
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


def _successors(stage: Stage, manifest: Manifest, index: EpisodeIndex, ids: set[str]) -> dict[str, list[Segment]]:
    """By the key of each segment that holds some of these episodes, the new ones that hold its others."""
    found = {}
    for segment in index.holding(manifest, ids) if ids else ():
        kept = np.array([name not in ids for name in index.ids_in(segment)])
        found[segment.key] = rewritten(stage, manifest, segment, manifest.layouts[segment.layout], kept)
    return found


def _swap(successors: dict[str, list[Segment]]) -> Change:
    return Change(tuple(segment for own in successors.values() for segment in own), tuple(successors))


def removal(stage: Stage, manifest: Manifest, index: EpisodeIndex, ids: set[str]) -> Change:
    """The change that takes these episodes out of the lake. Saved selections keep them."""
    return _swap(_successors(stage, manifest, index, ids))


def deletion(stage: Stage, manifest: Manifest, index: EpisodeIndex, ids: set[str], *, force: bool) -> Change | None:
    """The change that takes them out of saved selections too, which needs `force`."""
    touched, successors = (
        without_episodes(stage.store, manifest, ids, force=force),
        _successors(stage, manifest, index, ids),
    )
    if not touched:
        return _swap(successors) if successors else None
    moved = {name: saved.following(successors) for name, saved in touched.items()}
    return Change.joined([storing(stage, manifest, moved), _swap(successors)])
