"""An episode's frames as an mp4 file, which decodes to the same pixels."""

import io
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...schema.decoding import COLOURS
from ...schema.errors import require
from ...schema.frames import Frames
from ...schema.packets import SETUP, STOP, Packet, Setup, by_reel, packets, setup_of, stretches

_LOSSLESS = {"qp": "0", "g": "2", "preset": "veryfast"}


class Written(NamedTuple):
    """The frames `before` and `after` the episode's own are there only because decoding needs them."""

    before: int
    after: int
    codec: str
    pixel_format: str
    is_copied: bool


def frame_rate(frames: Frames) -> float:
    reel, rows = next(by_reel(frames.reels, frames.pointers))
    return setup_of(reel, int(frames.pointers[rows[0], SETUP])).frame_rate


def write_video(frames: Frames, path: Path, rate: float) -> Written:
    av, step = require("av", "video", "Writing video"), 1 / Fraction(rate).limit_denominator(10_000)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4") as container:
        if found := _as_they_are(frames):
            setup, own, before = found
            _copy(av, container, setup, own, step)
            return Written(before, len(own) - before - len(frames), setup.codec, setup.pixel_format, True)
        stream = container.add_stream("libx264rgb", 1 / step, options=_LOSSLESS)
        stream.height, stream.width, stream.pix_fmt = *frames.frame_shape[:2], "rgb24"
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
        return Written(0, 0, "h264", "gbrp", False)


def _as_they_are(frames: Frames) -> tuple[Setup, list[Packet], int] | None:
    """If they follow one another in one video: the packets to copy, and how many frames are shown before the first."""
    (reel, rows), *others = by_reel(frames.reels, frames.pointers)
    starts, stops, _ = stretches(pointers := frames.pointers[rows])
    if others or len(starts) > 1 or np.ptp(pointers[:, SETUP]):
        return None
    start, stop = int(starts[0]), int(stops[0])
    own = list(packets(reel, reel.read(start, stop), start, stop))
    shown = sorted(own, key=lambda packet: packet.place)
    ranks = {packet.stop: rank for rank, packet in enumerate(shown)}
    wanted = np.array([ranks[end] for end in frames.pointers[:, STOP].tolist()])
    places = np.array([shown[rank].place for rank in wanted])
    # The frames that lead an open group cannot be decoded without the group before.
    if shown[0] is not own[0] or (np.diff(wanted) != 1).any() or (np.diff(places) != 1).any():
        return None
    # LeRobot would seek to such a group's key frame for the frames that lead it, so that one is not marked.
    earliest = np.minimum.accumulate([packet.place for packet in reversed(own)])[::-1].tolist()
    ranked = [
        packet._replace(place=ranks[packet.stop], is_key=packet.is_key and packet.place == first)
        for packet, first in zip(own, earliest, strict=True)
    ]
    return setup_of(reel, int(pointers[0, SETUP])), ranked, int(wanted[0])


def _copy(av: Any, container: Any, setup: Setup, own: list[Packet], step: Fraction) -> None:
    # Only a stream made from a template is written without opening an encoder, which would set its own extradata.
    template = av.open(io.BytesIO(), "w", format="mp4").add_stream(setup.codec, 1 / step)
    stream = container.add_stream_from_template(template, opaque=True)
    context, stream.time_base = stream.codec_context, step
    context.width, context.height, context.pix_fmt = setup.width, setup.height, setup.pixel_format
    context.extradata = setup.extradata or None
    for name, value in zip(COLOURS, setup.colours, strict=True):
        setattr(context, name, value)
    delay = max(number - packet.place for number, packet in enumerate(own))
    for number, (payload, _, place, is_key) in enumerate(own):
        packet = av.Packet(len(payload))
        packet.update(payload)
        packet.stream, packet.time_base, packet.is_keyframe = stream, step, is_key
        packet.pts, packet.dts, packet.duration = place, number - delay, 1
        container.mux(packet)
