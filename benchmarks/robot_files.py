"""LeRobot datasets with moving pictures, for the benchmarks and tests of cameras."""

import contextlib
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FPS = 30
_X265 = "log-level=none:pools=none:frame-threads=1:keyint=8:min-keyint=8:scenecut=0:bframes=3:b-adapt=0"
_X264 = "keyint=8:min-keyint=8:scenecut=0:bframes=3:b-adapt=0:threads=1"
CODECS = {
    "av1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),  # As LeRobot writes it.
    "av1-long": ("libsvtav1", {"g": "16", "preset": "12"}),
    "h264": ("libx264", {"x264-params": _X264}),
    "h264-open": ("libx264", {"x264-params": f"{_X264}:open-gop=1"}),
    "h264-refresh": ("libx264", {"x264-params": "keyint=8:intra-refresh=1:bframes=0:threads=1"}),
    "hevc": ("libx265", {"x265-params": f"{_X265}:open-gop=1"}),
}
os.environ.setdefault("SVT_LOG", "0")


def moving(count: int, size: tuple[int, int], seed: int = 0) -> Iterator[Any]:
    """A textured scene that pans, with a block that crosses it. No two frames are alike."""
    (height, width), rng = size, np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (height // 8, width // 8, 3), np.uint8))
    scene = np.asarray(coarse.resize((2 * width, 2 * height), Image.Resampling.BICUBIC))
    for step in range(count):
        top, left = step % height, 3 * step % width
        frame = scene[top : top + height, left : left + width].copy()
        frame[height // 3 : height // 2, 5 * step % width :][:, : width // 6] = 7 * step % 256
        yield frame


def write_video(path: Path, frames: Iterable[Any], codec: str, first_pts: int = 0, **tags: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream(CODECS[codec][0], FPS, options=CODECS[codec][1])
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
                container.start_encoding()
                _leave_real_time()
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = first_pts + number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _leave_real_time() -> None:
    """Run as root, SVT-AV1 puts its caller and its threads at real-time priority, which starves all other work."""
    for task in Path("/proc/self/task").glob("*") if sys.platform == "linux" else ():
        with contextlib.suppress(ProcessLookupError):
            if os.sched_getscheduler(int(task.name)) == os.SCHED_FIFO:
                os.sched_setscheduler(int(task.name), os.SCHED_OTHER, os.sched_param(0))


def from_the_start(path: Path) -> Any:
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def video_path(root: Path, camera: str = "top", episode: int | None = None) -> Path:
    """Of version 3, or with an `episode` of version 2."""
    if episode is None:
        return root / f"videos/observation.images.{camera}/chunk-000/file-000.mp4"
    return root / f"videos/chunk-{episode // 1000:03d}/observation.images.{camera}/episode_{episode:06d}.mp4"


def write_tables(root: Path, lengths: Sequence[int], cameras: dict[str, list[bytes] | None], version: int = 3) -> None:
    """All but the videos. A camera has its pictures, or None if it is video. The first state is the frame's index."""
    ends, names = np.cumsum(lengths), {f"observation.images.{name}": own for name, own in cameras.items()}
    index, owners = np.arange(ends[-1]), np.repeat(np.arange(len(lengths)), lengths)
    steps = index - (ends - lengths)[owners]
    columns: dict[str, Any] = {
        "observation.state": np.stack([index, np.sin(index)], axis=1).astype(np.float32).tolist(),
        "action": np.stack([np.cos(index), index % 3], axis=1).astype(np.float32).tolist(),
        "timestamp": (steps / FPS).astype(np.float32),
        "frame_index": steps,
        "episode_index": owners,
        "index": index,
        "task_index": 0 * index,
    }
    features: dict[str, Any] = {name: {"dtype": "float32"} for name in columns}
    features["observation.state"]["names"] = ["index", "sine"]
    features |= {name: {"dtype": "image" if own else "video"} for name, own in names.items()}
    table = pa.table(columns | {name: [{"bytes": content} for content in own] for name, own in names.items() if own})
    rows: list[dict[str, Any]] = [{"episode_index": n, "length": length} for n, length in enumerate(lengths)]
    files = {"meta/info.json": json.dumps({"fps": FPS, "features": features})}
    files["meta/tasks.jsonl"] = json.dumps({"task_index": 0, "task": "push the block"})
    tables: dict[str, pa.Table] = {}
    for number, (row, end) in enumerate(zip(rows, ends.tolist(), strict=True)):
        if version == 2:
            name = f"data/chunk-{number // 1000:03d}/episode_{number:06d}.parquet"
            tables[name] = table.slice(end - row["length"], row["length"])
            continue
        own = {"chunk_index": 0, "file_index": 0}
        row |= {f"data/{key}": value for key, value in own.items()}
        own |= {"from_timestamp": np.float32((end - row["length"]) / FPS), "to_timestamp": np.float32(end / FPS)}
        row |= {f"videos/{name}/{key}": value for name in names if not names[name] for key, value in own.items()}
    if version == 2:
        files["meta/episodes.jsonl"] = "\n".join(map(json.dumps, rows))
    else:
        tables["data/chunk-000/file-000.parquet"] = table
        tables["meta/episodes/chunk-000/file-000.parquet"] = pa.Table.from_pylist(rows)
    for name in (*files, *tables):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(files[name]) if name in files else pq.write_table(tables[name], root / name)


def robot(
    root: Path,
    codec: str = "h264",
    lengths: Sequence[int] = (13, 21, 9),
    *,
    version: int = 3,
    cameras: Sequence[str] = ("top",),
    size: tuple[int, int] = (64, 96),
    seed: int = 0,
) -> dict[str, Any]:
    """Writes a dataset, and returns each camera's frames by index, as its files decode. `codec` may be JPEG or PNG."""
    found, pictures = {}, dict.fromkeys(cameras)
    for number, camera in enumerate(cameras):
        frames = moving(sum(lengths), size, seed + number)
        if codec in ("JPEG", "PNG"):
            pictures[camera] = own = [encoded(frame, codec) for frame in frames]
            found[camera] = np.stack([np.asarray(Image.open(io.BytesIO(content))) for content in own])
            continue
        paths = [video_path(root, camera, episode) for episode in (range(len(lengths)) if version == 2 else [None])]
        for path, count in zip(paths, lengths if version == 2 else [sum(lengths)], strict=True):
            write_video(path, (next(frames) for _ in range(count)), codec)
        found[camera] = np.concatenate(list(map(from_the_start, paths)))
    write_tables(root, lengths, pictures, version)
    return found


def encoded(frame: Any, format: str) -> bytes:
    Image.fromarray(frame).save(sink := io.BytesIO(), format)
    return sink.getvalue()
