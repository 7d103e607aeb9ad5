"""LeRobot datasets: Parquet files of frames, described by meta/info.json."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import EXTRA_PREFIX, Array, Arrays, whole
from ..options import Options
from .base import Companions, Format
from .images import decoded_frames
from .tables import add_column, load_parquet, table_columns

INFO = "meta/info.json"
TASKS = "meta/tasks.parquet"
_ROLES = ("episode_index", "frame_index", "next.reward", "next.terminated", "next.truncated", "reward")


def read(path: Path, options: Options) -> Iterator[Arrays]:
    """`path` is data/<chunk>/<file>.parquet."""
    root = path.parents[2]
    features = json.loads((root / INFO).read_bytes())["features"]
    table = Arrays({})
    for name, column in table_columns(load_parquet(path, options.limits), options.limits).items():
        feature, _, part = name.partition("/")
        if features.get(feature, {}).get("dtype") != "image":
            add_column(table, name, column)
        elif part == "bytes":
            table.fields[feature] = decoded_frames(feature, column.to_pylist(), options.limits)
    arrays = Arrays({}, is_table=True, unreadable=table.unreadable)
    arrays.notes = [f"not ingested: video stream {name!r}" for name, f in features.items() if f["dtype"] == "video"]
    for name, array in table.fields.items():
        if name.startswith(("observation", "action")):
            arrays.fields |= _named(name, array, features.get(name, {}).get("names"))
        else:
            # `next.done` stays an extra: it does not say whether the episode terminated or ran out of time.
            arrays.fields[name if name in _ROLES or options.keys else EXTRA_PREFIX + name] = array
    if "task_index" in table.fields and (root / TASKS).exists():
        tasks = load_parquet(root / TASKS, options.limits).to_pydict()
        text = dict(zip(tasks.pop("task_index"), next(iter(tasks.values())), strict=True))
        indices = whole(table.fields["task_index"]).reshape(-1).tolist()
        arrays.fields[f"{EXTRA_PREFIX}task"] = np.array([text.get(index) for index in indices], object)
    yield arrays


def _named(name: str, array: Array, names: Any) -> dict[str, Array]:
    """A column per feature where the dataset names them."""
    if isinstance(names, dict) and len(names) == 1:
        names = next(iter(names.values()))
    if array.ndim > 2 or not isinstance(names, list):
        return {name: array}
    columns = whole(array).reshape(len(array), -1).T
    if len(set(map(str, names))) != len(columns):
        return {name: array}
    stem = name.removesuffix(".state")
    return {f"{stem}/{key}": column for key, column in zip(names, columns, strict=True)}


def _recognise(path: Path) -> bool:
    return path.suffix == ".parquet" and (data := path.parent.parent).name == "data" and (data.parent / INFO).is_file()


def _companions(path: Path) -> Companions:
    root = path.parent.parent.parent
    return Companions(context=[root / INFO, root / TASKS], home=root / "meta")


FORMAT = Format("lerobot", _recognise, read, companions=_companions)
