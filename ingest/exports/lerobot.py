"""A LeRobot dataset of version 3. Each episode has its own video files, so their packets can be copied."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...schema.arrays import Columns
from ...schema.arrow import to_arrow
from ...schema.episode import Episode
from ...schema.errors import DataError, listing, require
from ...schema.frames import Frames
from ...schema.layout import PICTURES, TIME, VIDEO, Field
from ...schema.packets import START, STOP, by_reel, packets
from ..formats.lerobot_meta import FILE_PATH, INFO, VIDEO_PATH
from ..formats.lerobot_videos import SPARE_FRAMES
from .arrays import of_one_layout
from .video import frame_rate, write_video

_CHUNK_FILES, _FILE_MEGABYTES = 1000, 100
_USUAL_RATE = 30
_SAMPLED_FRAMES = 8  # Of each episode, for a camera's statistics.
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_PREFIXES = {"obs": "observation.", "action": "action.", "reward": "reward.", "extra": ""}
_PLACES = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_TASKS_INDEX = {"index_columns": ["task"], "column_indexes": [], "pandas_version": "2.0.0"} | {
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
}


def write(episodes: Iterable[Episode], folder: Path, notes: set[str]) -> None:
    dataset = _Dataset(folder, _rate(next(iter(episodes)), notes), notes)
    for episode in of_one_layout(episodes, "lerobot"):
        dataset.add(episode)
    dataset.finish()


def _rate(episode: Episode, notes: set[str]) -> float:
    seconds = episode.columns[TIME].view(np.int64) / 1e6 if episode.clock else episode.extras.get("timestamp")
    gaps = np.diff(seconds) if seconds is not None and seconds.ndim == 1 and seconds.dtype.kind == "f" else np.zeros(0)
    videos: list[Any] = [episode.columns[field.name] for field in episode.layout.videos]
    gap = float(np.median(gaps)) if len(gaps) else 0
    rate = 1 / gap if gap > 0 else frame_rate(videos[0]) if videos else 0
    if not rate:
        notes.add(f"the episodes have no times, so fps in {INFO} is {_USUAL_RATE}")
        return _USUAL_RATE
    return round(rate) if abs(round(rate) - rate) < 5e-4 * rate else rate


def _is_camera(field: Field) -> bool:
    return bool(field.encoding) or (field.dtype == "uint8" and field.shape[2:] == (3,))


def _numbers(count: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(count, _CHUNK_FILES), strict=True))


class _Dataset:
    def __init__(self, folder: Path, rate: float, notes: set[str]) -> None:
        self._folder, self._rate, self._notes = folder, rate, notes
        self._features: dict[str, dict[str, Any]] = {}
        self._tasks: dict[str, int] = {}
        self._rows: list[dict[str, Any]] = []
        self._samples: dict[str, list[NDArray[Any]]] = {}
        self._held: list[pa.Table] = []
        self._steps = self._files = self._held_bytes = 0

    def add(self, episode: Episode) -> None:
        if self._held_bytes >= _FILE_MEGABYTES << 20:
            self._flush()
        count, number, tasks = len(episode), len(self._rows), _tasks(episode)
        row = {"episode_index": number, "tasks": list(dict.fromkeys(tasks)), "length": count}
        row |= {f"data/{name}": value for name, value in _numbers(self._files).items()}
        row |= {"dataset_from_index": self._steps, "dataset_to_index": self._steps + count}
        steps, indices = np.arange(count), [self._tasks.setdefault(task, len(self._tasks)) for task in tasks]
        places = (steps / self._rate).astype(np.float32), steps, np.full(count, number), self._steps + steps, indices
        arrays, cameras = self._named(episode)
        arrays |= dict(zip(_PLACES, map(np.asarray, places), strict=True))
        columns = {name: self._plain(name, values) for name, values in arrays.items()}
        for name, frames in cameras.items():
            is_video = getattr(frames, "encoding", "") == VIDEO
            about = {"dtype": "video" if is_video else "image", "shape": [*frames.shape[1:], 1][:3]}
            self._features.setdefault(name, about | {"names": ["height", "width", "channels"]})
            if is_video:
                row |= self._video(name, frames, number)
            else:
                columns[name] = pa.array([{"bytes": content, "path": None} for content in _pictures(frames)], _PICTURE)
            arrays[name] = _colours(frames)
        for name, values in arrays.items():
            self._samples.setdefault(name, []).append(values)
            row |= {f"stats/{name}/{key}": value for key, value in _statistics(values, name in cameras).items()}
        self._rows.append(row | {f"meta/episodes/{name}": value for name, value in _numbers(0).items()})
        self._held.append(pa.table(columns))
        self._steps, self._held_bytes = self._steps + count, self._held_bytes + self._held[-1].nbytes

    def _named(self, episode: Episode) -> tuple[Columns, dict[str, Any]]:
        """Numbers and cameras, under LeRobot's names."""
        layout, columns, arrays, cameras = episode.layout, episode.columns, dict[str, Any](), {}
        for role, name in (("obs", "observation.state"), ("action", "action")):
            if scalars := layout.scalars(role):
                arrays[name] = np.stack([columns[field.name] for field in scalars], axis=1)
                self._features.setdefault(name, {"names": [field.key for field in scalars]})
        last = np.arange(len(episode)) == len(episode) - 1
        arrays |= {"next.reward": columns["reward_total"]} if "reward_total" in columns else {}
        arrays |= {"next.terminated": last & episode.terminated, "next.truncated": last & episode.truncated}
        for field in layout.fields:
            name = (_PREFIXES[field.role] + field.key).replace("/", "_")
            if (field.role in ("obs", "action") and not field.shape) or field.name in ("reward_total", "extra_task"):
                continue
            if field.role == "extra" and (name in (*arrays, *_PLACES) or not field.is_numeric):
                self._notes.update(
                    [] if name in _PLACES else [f"left out: {field.name}, which LeRobot has no place for"]
                )
            elif name in arrays:
                raise DataError(f"LeRobot needs the name {name!r} for plain numbers. Rename {field.name!r} in a view.")
            else:
                (cameras if _is_camera(field) else arrays)[name] = columns[field.name]
        arrays.setdefault("next.done", last & (episode.terminated or episode.truncated))
        if episode.final_columns:
            self._notes.add("final observations were left out: LeRobot has no place for them")
        if labels := sorted(episode.labels.keys() - {"task"}):
            self._notes.add(f"of the labels only task was written, and not {listing(labels)}")
        return arrays, cameras

    def _plain(self, name: str, values: NDArray[Any]) -> pa.Array:
        shape = list(values.shape[1:]) or [1]
        self._features[name] = {"dtype": values.dtype.name, "shape": shape, "names": None} | self._features.get(
            name, {}
        )
        column = to_arrow(values.reshape(-1))
        for size in reversed(shape) if shape != [1] else ():
            column = pa.FixedSizeListArray.from_arrays(column, size)
        return column

    def _video(self, name: str, frames: Frames, number: int) -> dict[str, Any]:
        """Writes it, and returns its part of the episode's row."""
        numbers = _numbers(number)
        written = write_video(frames, self._folder / VIDEO_PATH.format(video_key=name, **numbers), self._rate)
        if not written.is_copied:
            self._notes.add("video whose packets could not be copied was encoded again without loss, and is larger")
        about = dict(zip(("height", "width", "channels"), frames.frame_shape, strict=True))
        about |= {"codec": written.codec, "pix_fmt": written.pixel_format, "fps": self._rate, "is_depth_map": False}
        self._features[name].setdefault("info", {f"video.{k}": v for k, v in about.items()} | {"has_audio": False})
        begins, ends = written.before / self._rate, (written.before + len(frames)) / self._rate
        own = numbers | {"from_timestamp": begins, "to_timestamp": ends, SPARE_FRAMES: written.after}
        return {f"videos/{name}/{key}": value for key, value in own.items()}

    def _flush(self) -> None:
        with pq.ParquetWriter(self._made(FILE_PATH.format(**_numbers(self._files))), self._held[0].schema) as file:
            for table in self._held:
                file.write_table(table)
        self._held, self._held_bytes, self._files = [], 0, self._files + 1

    def _made(self, name: str) -> Path:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self._folder / name

    def finish(self) -> None:
        self._flush()
        pq.write_table(pa.Table.from_pylist(self._rows), self._made("meta/episodes/chunk-000/file-000.parquet"))
        tasks = pa.table({"task_index": list(self._tasks.values()), "task": list(self._tasks)})
        tasks = tasks.replace_schema_metadata({"pandas": json.dumps(_TASKS_INDEX)})
        pq.write_table(tasks, self._made("meta/tasks.parquet"))
        kinds = {name: about["dtype"] for name, about in self._features.items()}
        stats = {
            name: _statistics(np.concatenate(parts), kinds[name] in ("image", "video"))
            for name, parts in self._samples.items()
        }
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "total_episodes": len(self._rows),
            "total_frames": self._steps,
            "total_tasks": len(self._tasks),
            "chunks_size": _CHUNK_FILES,
            "data_files_size_in_mb": _FILE_MEGABYTES,
            "video_files_size_in_mb": 2 * _FILE_MEGABYTES,
            "fps": self._rate,
            "splits": {"train": f"0:{len(self._rows)}"},
            "data_path": FILE_PATH,
            "video_path": VIDEO_PATH if "video" in kinds.values() else None,
            "features": self._features,
        }
        for name, content in ((INFO, info), ("meta/stats.json", stats)):
            self._made(name).write_bytes(json.dumps(content, indent=4).encode())


_PICTURE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def _tasks(episode: Episode) -> list[str]:
    """Each step's."""
    tasks = episode.extras["task"].tolist() if "task" in episode.extras else [episode.labels.get("task")] * len(episode)
    return ["" if task is None else str(task) for task in tasks]


def _pictures(frames: Any) -> list[bytes]:
    """Each frame's bytes as they are stored, or a PNG of a raw one."""
    contents = [b""] * len(frames)
    if getattr(frames, "encoding", "") != PICTURES:
        for row, pixels in enumerate(frames):
            require("PIL.Image", "images", "Writing frames").fromarray(pixels).save(sink := io.BytesIO(), "PNG")
            contents[row] = sink.getvalue()
        return contents
    for reel, rows in by_reel(frames.reels, frames.pointers):
        for row, (start, stop) in zip(rows, frames.pointers[rows][:, [START, STOP]].tolist(), strict=True):
            contents[row] = bytes(next(packets(reel, reel.read(start, stop), start, stop)).payload)
    return contents


def _colours(frames: Any) -> NDArray[Any]:
    """[pixels, channels] from a few places in a few frames, between 0 and 1 as LeRobot gives them."""
    sample = np.asarray(frames[np.unique(np.linspace(0, len(frames) - 1, _SAMPLED_FRAMES).astype(int))])
    pixels = sample.reshape(-1, *sample.shape[3:] or (1,))
    chosen = pixels[np.random.default_rng(0).integers(len(pixels), size=512)].astype(np.float32)
    return chosen / 255 if sample.dtype == np.uint8 else chosen


def _statistics(values: NDArray[Any], is_camera: bool) -> dict[str, list[Any]]:
    """Over the first axis, without gaps."""
    values = values.astype(np.float64).reshape(len(values), *values.shape[1:] or (1,))
    is_known = np.isfinite(values)
    values = np.where(is_known, values, np.where(is_known.any(axis=0), np.nan, 0))
    found = {name: getattr(np, f"nan{name}")(values, axis=0) for name in ("min", "max", "mean", "std")}
    quantiles = (np.quantile if is_known.all() else np.nanquantile)(values, list(_QUANTILES.values()), axis=0)
    found |= dict(zip(_QUANTILES, quantiles, strict=True))
    shaped = {name: (value[:, None, None] if is_camera else value).tolist() for name, value in found.items()}
    return shaped | {"count": [len(values)]}
