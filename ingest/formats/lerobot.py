"""LeRobot datasets of versions 2 and 3: Parquet files of frames, described by meta/info.json."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import EXTRA_PREFIX, Array, Arrays, whole
from ..detect.names import matching
from ..options import Limits, Options
from .base import Companions, Format
from .images import decoded_frames
from .parquet import load_parquet
from .screening import typed_names
from .tables.steps import add_column, spread_columns

INFO = "meta/info.json"
TASKS, TASK_LINES = "meta/tasks.parquet", "meta/tasks.jsonl"
_ROLES = ("episode_index", "frame_index", "next.reward", "next.terminated", "next.truncated", "reward")


def read(path: Path, options: Options) -> Iterator[Arrays]:
    """`path` is data/<chunk>/<file>.parquet."""
    root = path.parents[2]
    features = json.loads((root / INFO).read_bytes())["features"]
    table = Arrays({})
    for name, column in spread_columns(load_parquet(path, options.limits), options.limits).items():
        feature, _, part = name.partition("/")
        if features.get(feature, {}).get("dtype") != "image":
            add_column(table, name, column)
        elif part == "bytes":
            table.fields[feature] = decoded_frames(feature, column.to_pylist(), options.limits)
    arrays = Arrays({}, is_table=True, rows_are_steps=True, unreadable=table.unreadable, notes=table.notes)
    arrays.notes += [f"not ingested: video stream {name!r}" for name, f in features.items() if f["dtype"] == "video"]
    typed = typed_names(options)
    for name, array in table.fields.items():
        # Named outright, a feature must stay the prefix of its columns.
        stem = name if name in typed else name.removesuffix(".state")
        columns = _named(name, stem, array, features.get(name, {}).get("names"))
        is_asked_for = any(matching([name, *columns], value) for value in options.keys.values())
        # Beside `action`, the features `action.*` are other forms of it. `next.done` stays an extra as well: it does
        # not say whether the episode terminated or ran out of time.
        is_action = name == "action" or (name.startswith("action") and "action" not in table.fields)
        if is_action or name.startswith("observation") or (is_asked_for and name.startswith("action")):
            arrays.fields |= columns
        else:
            arrays.fields[name if name in _ROLES or is_asked_for else EXTRA_PREFIX + name] = array
    if "task_index" in table.fields and (tasks := _tasks(root, options.limits)):
        indices = whole(table.fields["task_index"]).reshape(-1).tolist()
        arrays.fields[f"{EXTRA_PREFIX}task"] = np.array([tasks.get(index) for index in indices], object)
    yield arrays


def _tasks(root: Path, limits: Limits) -> dict[int, str]:
    if (root / TASKS).exists():
        tasks = load_parquet(root / TASKS, limits).to_pydict()
        return dict(zip(tasks.pop("task_index"), next(iter(tasks.values())), strict=True))
    lines = (root / TASK_LINES).read_bytes().splitlines() if (root / TASK_LINES).exists() else []
    return {task["task_index"]: task["task"] for task in map(json.loads, filter(bytes.strip, lines))}


def _named(name: str, stem: str, array: Array, names: Any) -> dict[str, Array]:
    """A column per feature where the dataset names them: in a list, or in one that is inside a dict or a list."""
    if isinstance(names, dict) and len(names) == 1:
        names = next(iter(names.values()))
    if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
        names = names[0]
    if array.ndim > 2 or not isinstance(names, list):
        return {name: array}
    columns = whole(array).reshape(len(array), -1).T
    if not len(set(map(str, names))) == len(names) == len(columns):
        return {name: array}
    return {f"{stem}/{key}": column for key, column in zip(names, columns, strict=True)}


def _recognise(path: Path) -> bool:
    return path.suffix == ".parquet" and (data := path.parent.parent).name == "data" and (data.parent / INFO).is_file()


def _companions(path: Path) -> Companions:
    root = path.parent.parent.parent
    return Companions(context=[root / INFO, root / TASKS, root / TASK_LINES], home=root / "meta")


FORMAT = Format("lerobot", _recognise, read, companions=_companions)
