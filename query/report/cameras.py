"""A few frames of an episode, from each of its cameras."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from plotly.subplots import make_subplots

from ...schema.decoding import resized
from ...schema.errors import MissingExtraError
from ...schema.frames import Frames
from ...schema.layout import Field
from ..selection import Selection
from .style import plain, styled

_MOST_FRAMES, _MOST_CAMERAS = 6, 6
_LONGEST_SIDE = 160


def is_shown(field: Field) -> bool:
    """Grey or colour pictures. A small grid of numbers is seldom one."""
    is_picture = field.dtype == "uint8" and len(field.shape) > 1 and field.shape[2:] in ((), (1,), (3,), (4,))
    return is_picture and (bool(field.encoding) or min(field.shape[:2]) >= 16)


def frames(selection: Selection, episode: str) -> Iterator[tuple[str, Any]]:
    """A caption and a figure, if there are cameras."""
    (part,) = selection.only([episode]).parts
    if not (fields := [field for field in part.layout.fields if is_shown(field)][:_MOST_CAMERAS]):
        return
    steps = np.unique(np.linspace(0, part.lengths[0] - 1, _MOST_FRAMES).round().astype(int))
    pictures: list[list[Any]] = [[] for _ in fields]
    try:
        for where, columns in part.chunks([field.name for field in fields]):
            for row in steps[(steps >= where.start) & (steps < where.stop)] - where.start:
                for field, own in zip(fields, pictures, strict=True):
                    own.append(_small(columns[field.name][row, ...]))
    except MissingExtraError as error:
        yield str(error), None
        return
    titles = [f"step {step:,}" for step in steps]
    figure = make_subplots(
        len(fields), len(steps), column_titles=titles, horizontal_spacing=0.01, vertical_spacing=0.03
    )
    for row, (field, own) in enumerate(zip(fields, pictures, strict=True), 1):
        for column, picture in enumerate(own, 1):
            figure.add_image(z=picture, hoverinfo="skip", row=row, col=column)
        figure.update_yaxes(title={"text": plain(field.key), "font": {"size": 11}}, row=row, col=1)
    bare = {"showticklabels": False, "showgrid": False, "zeroline": False, "showline": False, "ticks": ""}
    yield (
        f"{episode}, from its first step to its last.",
        styled(figure, 90 + 150 * len(fields)).update_xaxes(bare).update_yaxes(bare),
    )


def _small(frame: Any) -> Any:
    """[height, width, 3]."""
    share = min(1, _LONGEST_SIDE / max(frame.shape[:2]))
    size = max(1, round(share * frame.shape[0])), max(1, round(share * frame.shape[1]))
    pixels = np.atleast_3d(frame.decode(size) if isinstance(frame, Frames) else resized(frame, size))
    return np.broadcast_to(pixels[..., :3], (*size, 3))
