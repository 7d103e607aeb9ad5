"""The frames that belong to each row of a LeRobot data file."""

from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.arrays import Indices
from ...schema.errors import MissingExtraError, counted, listing
from ...schema.frames import Frames
from ..options import Limits
from ..questions import Answer, Question, as_flags
from .base import Flaw
from .lerobot_meta import Meta
from .metadata import count_in
from .video import Video, VideoError

SPARE_FRAMES = "spare_frames"
"""In an export's list of episodes: frames after an episode's last, which are there only for decoding it."""


def episode_frames(
    root: Path, meta: Meta, name: str, lengths: Mapping[int, int], limits: Limits
) -> Generator[Flaw, None, dict[int, Frames]]:
    """Returns one camera's frames, for those of these episodes that have a sound one for each step."""
    ignoring = {"keys": {"ignore": name}}
    leave_out = [Answer("leave the camera out", keys={"ignore": name})]
    about = meta.info["features"][name]
    if any(
        key.endswith("is_depth_map") and on
        for part in ("info", "video_info")
        for key, on in (about.get(part) or {}).items()
    ):
        raise Question(f"{name!r} is a video of depths, which are not read.", leave_out)
    by_file: dict[str, list[int]] = {}
    for episode in lengths:
        if not (file := meta.video_file(name, episode)):
            raise Question(f"meta/ does not say where in the dataset the video {name!r} lies.", leave_out)
        by_file.setdefault(file, []).append(episode)
    found: dict[int, Frames] = {}
    for file, episodes in by_file.items():
        try:
            video = Video(root / file, file, limits)
            _check_end(video, meta, name, file)
            own = {episode: video.frames(*_span(video, meta, name, episode)) for episode in episodes}
        except MissingExtraError as error:
            raise Question(f"{error}.", leave_out) from None
        except VideoError as error:
            yield Flaw(f"{file} {error}. Download it again, or leave the camera out: {as_flags(ignoring)}")
            continue
        for episode, frames in own.items():
            if len(frames) == lengths[episode]:
                found[episode] = frames
            else:
                yield Flaw(
                    f"{file} has {counted(len(frames), 'frame')} for the {counted(lengths[episode], 'step')} of "
                    f"episode {episode}. Download it again, or leave the camera out: {as_flags(ignoring)}"
                )
    if len(sizes := {frames.frame_shape[:2] for frames in found.values()}) > 1:
        raise Question(f"the videos of {name!r} differ in size: {listing(sorted(sizes))}.", leave_out)
    return found


def _span(video: Video, meta: Meta, name: str, episode: int) -> tuple[int, int]:
    """The numbers of the episode's first frame and of the one after its last. Times only find the nearest frame."""
    row = meta.episodes.get(episode, {})
    if (begins := row.get(f"videos/{name}/from_timestamp")) is None:
        return 0, len(video.times)
    rate = meta.info.get("fps") or video.setup.frame_rate
    ends = row.get(f"videos/{name}/to_timestamp") or begins + count_in(row, "length") / rate
    first, stop = video.times.searchsorted([begins - 0.5 / rate, ends - 0.5 / rate]).tolist()
    return first, stop


def _check_end(video: Video, meta: Meta, name: str, file: str) -> None:
    """Where episodes share a file, one frame too many or too few may lie anywhere, and shift all that follow."""
    rows = {episode: meta.episodes[episode] for episode in meta.videos.get((name, file), ())}
    last = max(rows, key=lambda episode: rows[episode].get(f"videos/{name}/from_timestamp") or 0, default=None)
    if last is None or f"videos/{name}/from_timestamp" not in rows[last] or not count_in(rows[last], "length"):
        return
    rate = meta.info.get("fps") or video.setup.frame_rate
    first = _span(video, meta, name, last)[0]
    if first == len(video.times):
        first = round(rows[last][f"videos/{name}/from_timestamp"] * rate)
    listed = first + count_in(rows[last], "length") + count_in(rows[last], f"videos/{name}/{SPARE_FRAMES}")
    if len(video.times) != listed:
        raise VideoError(f"has {counted(len(video.times), 'frame')}, but meta/ lists {listed:,} for it")


def by_row(frames: Mapping[int, Frames], owners: Indices, steps: Indices) -> Any:
    """For rows that belong to these episodes, and have these places in their order."""
    joined: Any = np.concatenate([frames[episode] for episode in np.unique(owners).tolist()])
    return joined[np.argsort(np.lexsort([steps, owners]))]
