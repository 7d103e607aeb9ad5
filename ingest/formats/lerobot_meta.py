"""What the folder meta/ of a LeRobot dataset says: its features, its tasks, and each episode's length and file."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...schema.errors import DataError
from .blame import blaming_the_file
from .metadata import count_in, missing, read_metadata

INFO = "meta/info.json"
_TASKS = ("meta/tasks.parquet", "meta/tasks.jsonl")
_EPISODE_TABLES, _EPISODE_LINES = "meta/episodes", "meta/episodes.jsonl"
FILE_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_EPISODE_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_EPISODE_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

Row = dict[str, Any]


@dataclass(frozen=True)
class Meta:
    info: Row
    tasks: dict[int, str]
    episodes: dict[int, Row]
    """The list of episodes by `episode_index`, without its statistics. Empty if there is none."""
    fault: str = ""
    """Why that list could not be read."""

    @cached_property
    def files(self) -> dict[str, list[int]]:
        """The episodes of each data file, by its path below the dataset's folder."""
        files: dict[str, list[int]] = {}
        for index, row in self.episodes.items():
            if "data/file_index" in row:
                usual, numbers = FILE_PATH, {name: row[f"data/{name}"] for name in ("chunk_index", "file_index")}
            else:
                usual, numbers = _EPISODE_PATH, self._episode_numbers(index)
            files.setdefault(_filled(self.info.get("data_path") or usual, numbers), []).append(index)
        return files

    @cached_property
    def cameras(self) -> list[str]:
        """The features that are video."""
        return [name for name, about in self.info.get("features", {}).items() if about.get("dtype") == "video"]

    @cached_property
    def videos(self) -> dict[tuple[str, str | None], list[int]]:
        """The episodes in each camera's files."""
        files: dict[tuple[str, str | None], list[int]] = {}
        for name, index in itertools.product(self.cameras, self.episodes):
            files.setdefault((name, self.video_file(name, index)), []).append(index)
        return files

    def video_file(self, name: str, episode: int) -> str | None:
        """Its path below the dataset's folder, if meta/ gives one there."""
        row = self.episodes.get(episode, {})
        if f"videos/{name}/file_index" in row:
            usual, numbers = VIDEO_PATH, {key: row[f"videos/{name}/{key}"] for key in ("chunk_index", "file_index")}
        else:
            usual, numbers = _EPISODE_VIDEO_PATH, self._episode_numbers(episode)
        path = _filled(self.info.get("video_path") or usual, numbers | {"video_key": name})
        return None if "{" in path or {"", ".."} & set(path.split("/")) else path

    def episodes_in(self, file: str) -> list[int]:
        """Without a list of episodes, a file of version 2 tells by its name."""
        return self.files.get(file) or [int(number) for number in re.findall(r"episode_(\d+)\.parquet$", file)]

    def _episode_numbers(self, index: int) -> dict[str, Any]:
        return {"episode_chunk": index // (count_in(self.info, "chunks_size") or 1000), "episode_index": index}


def meta_files(root: Path) -> list[Path]:
    return [root / INFO, *(root / name for name in _TASKS), *_episode_lists(root)]


def load_meta(root: Path) -> Meta:
    """Version 2 has a data file for each episode, so its list is parsed once and not for each."""
    # A path in a bucket is equal to another only within one listing.
    stats = (path.stat() for path in meta_files(root) if path.is_file()) if isinstance(root, Path) else ()
    return _cached(root, tuple((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats))


@lru_cache(maxsize=4)
def _cached(root: Path, _versions: object) -> Meta:
    return _load(root)


def _load(root: Path) -> Meta:
    info = read_metadata(root / INFO)
    tasks = next((read_metadata(root / name, _tasks) for name in _TASKS if (root / name).is_file()), {})
    try:
        lists = [read_metadata(path, _episodes) for path in _episode_lists(root)]
    except DataError as error:
        return Meta(info, tasks, {}, str(error))
    return Meta(info, tasks, {index: row for rows in lists for index, row in rows.items()})


def promised(path: Path) -> Iterator[tuple[Path, str]]:
    if not path.as_posix().endswith(f"/{INFO}"):
        return
    root = path.parent.parent
    try:
        with blaming_the_file("LeRobot"):
            meta = _load(root)
            if meta.fault or "features" not in meta.info:
                return
            files, found = meta.files, _listed_totals(meta) if meta.episodes else _stored_totals(root)
    except DataError:  # The reader reports it.
        return
    yield from ((root / name, missing("the dataset's meta/")) for name in files)
    for unit, count in found.items():
        if (total := count_in(meta.info, f"total_{unit}")) > count:
            cause = f"{INFO} counts {total:,} {unit}, but there are {count:,}. Download it again, or correct the count."
            yield root / "data", cause
            return


def _listed_totals(meta: Meta) -> dict[str, int]:
    lengths = [count_in(row, "length") for row in meta.episodes.values()]
    return {"episodes": len(lengths)} | ({"frames": sum(lengths)} if all(lengths) else {})


def _stored_totals(root: Path) -> dict[str, int]:
    files = _chunk_files(root / "data")
    frames = 0
    for path in files:
        with path.open("rb") as file:
            frames += pq.read_metadata(file).num_rows
    is_file_an_episode = all(path.name.startswith("episode_") for path in files)
    return ({"episodes": len(files)} if is_file_an_episode else {}) | {"frames": frames}


def _episode_lists(root: Path) -> list[Path]:
    # Asked first, since this runs for each of version 2's many files, and a folder in a bucket is slow to look into.
    if (root / _EPISODE_LINES).is_file() and not (root / _EPISODE_TABLES / "chunk-000/file-000.parquet").is_file():
        return [root / _EPISODE_LINES]
    return _chunk_files(root / _EPISODE_TABLES)


def _chunk_files(folder: Path) -> list[Path]:
    chunks = [chunk for chunk in folder.iterdir() if chunk.is_dir()] if folder.is_dir() else []
    found = (path for chunk in chunks for path in chunk.iterdir())
    return sorted((path for path in found if path.suffix == ".parquet" and path.name[0] != "."), key=lambda p: p.parts)


def _rows(content: bytes) -> list[Row]:
    if not content.startswith(b"PAR1"):
        return [json.loads(line) for line in content.splitlines() if line.strip()]
    file = pq.ParquetFile(pa.BufferReader(content))
    return file.read([n for n in file.schema_arrow.names if not n.startswith("stats/")], use_threads=False).to_pylist()


def _episodes(content: bytes) -> dict[int, Row]:
    return {int(row["episode_index"]): row for row in _rows(content)}


def _tasks(content: bytes) -> dict[int, str]:
    # pandas stores the text under the name of its index, which may have none.
    return {row.pop("task_index"): row.get("task", next(iter(row.values()))) for row in _rows(content)}


def _filled(template: str, numbers: dict[str, Any]) -> str:
    """Not by `str.format`, which would let the template reach into its arguments."""
    return re.sub(r"\{(\w+)(?::0?(\d?)d)?\}", lambda m: str(numbers.get(m[1], m[0])).zfill(int(m[2] or 0)), template)
