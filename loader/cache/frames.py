"""A camera's cache file: its frames, decoded and resized one at a time, or else the pointers to them."""

from typing import Any

import numpy as np

from ...schema.arrays import Columns, Indices
from ...schema.decoding import Size, resized
from ...schema.frames import Frames
from ...schema.packets import POINTER_WIDTH
from .draft import Draft
from .groups import Group, PointerGroup, ResizedGroup


def is_camera(group: Group) -> bool:
    return isinstance(group, ResizedGroup) or bool(group.fields[0].encoding)


def final_frames(group: Group, finals: dict[str, Any]) -> Columns:
    """The final observations as the group's file holds them."""
    if not is_camera(group) or (name := group.fields[0].name) not in finals:
        return finals
    if isinstance(group, PointerGroup):
        return {name: finals[name].pointers[:, :POINTER_WIDTH]}
    if isinstance(frames := finals[name], Frames):
        return {name: frames.decode(_size(group))}
    return {name: np.stack([resized(frame, _size(group)) for frame in frames])}


class FrameWriter:
    """Decodes each packet once, and holds a frame at a time."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._group = draft, draft.file.group

    def write(self, step: int, episodes: int, firsts: Indices, columns: dict[str, Any]) -> None:
        frames, size = columns[name := self._group.fields[0].name], _size(self._group)
        if isinstance(self._group, PointerGroup):
            return self._draft.write(step, episodes, firsts, {name: frames.pointers[:, :POINTER_WIDTH]})
        begun = firsts.searchsorted(np.arange(len(frames) + 1)).tolist()
        raw = (([row], resized(frame, size)) for row, frame in enumerate(frames))
        for rows, frame in frames.each(size) if isinstance(frames, Frames) else raw:
            for row in rows:
                own = firsts[begun[row] : begun[row + 1]] - row
                self._draft.write(step + row, episodes + begun[row], own, {name: frame[None]})


def _size(group: Group) -> Size | None:
    return group.size if isinstance(group, ResizedGroup) else None
