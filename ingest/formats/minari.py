"""Minari datasets in HDF5, Arrow or Parquet storage."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...schema.errors import DataError
from ..arrays import Arrays, LazyArray, whole
from ..options import Options
from ..reading import Reading
from ..trees import LABELS, NOTES, flatten, natural_order
from . import hdf5
from .attributes import as_labels
from .base import Companions, Flaw, Format
from .demos import minari_episodes
from .images import add_frames
from .metadata import count_in, missing, read_metadata
from .parquet import load_arrow, load_parquet
from .tables.steps import add_column, spread_columns

METADATA = "metadata.json"
_STEP_FILES = ("main_data.hdf5", "part-0.arrow", "part-0.parquet")
_MOST_MISSING = 10_000  # To be named, since a damaged count may be any number.

Shapes = dict[str, tuple[int, ...]]


def read(path: Path, options: Options, reading: Reading) -> Iterator[Arrays | Flaw]:
    """`path` is the dataset's HDF5 file, or the one file of an episode."""
    metadata = read_metadata(_metadata(path))
    reading.fate(METADATA, "the shapes of the spaces, and the counts of episodes and steps, which were checked")
    shapes: Shapes = {}
    for name, key in (("observations", "observation_space"), ("actions", "action_space")):
        if key in metadata:
            shapes |= _box_shapes(name, json.loads(metadata[key]))
    for content in (_of_hdf5 if path.suffix == ".hdf5" else _of_table)(path, metadata, shapes, options):
        if isinstance(content, Arrays):
            # Minari has no feature names of its own; trajlake's export leaves them here.
            content.fields |= {n: np.array(metadata[n]) for n in ("obs_keys", "action_keys") if n in metadata}
        yield content


def _of_hdf5(path: Path, metadata: Any, shapes: Shapes, options: Options) -> Iterator[Arrays | Flaw]:
    with hdf5.opened(path, options.limits) as (tree, attributes):
        yield from minari_episodes(tree, attributes, metadata, f"in {METADATA},")
        for name in sorted(tree.keys() - {LABELS, NOTES}, key=natural_order):
            yield _checked(_hdf5_episode(tree[name], shapes, options), attributes.get(name, {}), name)


def _of_table(path: Path, _metadata: Any, shapes: Shapes, options: Options) -> Iterator[Arrays | Flaw]:
    own = read_metadata(path.with_name(METADATA)) if path.with_name(METADATA).is_file() else {}
    yield _checked(_table_episode(path, shapes, options), own, "it")


def _checked(arrays: Arrays, metadata: Mapping[str, Any], name: str) -> Arrays | Flaw:
    """With the episode's own metadata as labels."""
    steps, listed = len(arrays.fields.get("rewards", ())), count_in(metadata, "total_steps")
    if listed not in (0, steps):
        return Flaw(f"{name} has {steps:,} steps, but its {METADATA} counts {listed:,}. Copy the dataset again.")
    for key in ("observations", "actions", "rewards", "terminations", "truncations"):
        lengths = {len(array) for field, array in arrays.fields.items() if field.partition("/")[0] == key}
        is_unreadable = any(field.partition("/")[0] == key for field in arrays.unreadable)
        if lengths != {steps + (key == "observations")} and not is_unreadable:
            return Flaw(f"{name} lacks some or all of its {key}. Copy the dataset again.")
    arrays.labels, notes = as_labels({k: v for k, v in metadata.items() if k != "id" and not k.startswith("rewards_")})
    arrays.notes += notes
    return arrays


def _box_shapes(name: str, space: dict[str, Any]) -> Shapes:
    parts = space.get("subspaces")
    if parts is None:
        return {name: tuple(space["shape"])} if "shape" in space else {}
    named = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return {path: shape for key, part in named for path, shape in _box_shapes(f"{name}/{key}", part).items()}


def _hdf5_episode(group: dict[str, Any], shapes: Shapes, options: Options) -> Arrays:
    encoded: dict[str, Any] = {}

    def restored(name: str, node: Any) -> Any:
        if isinstance(node, dict):
            keys = {re.sub(r"^_index_(?=\d+$)", "", key): key for key in node if key not in (LABELS, NOTES)}
            return {key: restored(f"{name}/{key}".lstrip("/"), node[stored]) for key, stored in keys.items()}
        if len(shapes.get(name, ())) > 1 and (isinstance(node, list) or node.shape[1:] != shapes[name]):
            encoded[name] = whole(node) if isinstance(node, LazyArray) else node
            return np.zeros(0)  # Holds the frames' place among the arrays.
        return node

    arrays = flatten(restored("", group), options.limits)
    for name, frames in encoded.items():
        add_frames(arrays, name, frames, options.limits)
        if name in arrays.unreadable:
            del arrays.fields[name]
    arrays.extent = "whole"
    return arrays


def _table_episode(path: Path, shapes: Shapes, options: Options) -> Arrays:
    table = (load_parquet if path.suffix == ".parquet" else load_arrow)(path, options.limits)
    arrays = Arrays({}, extent="whole")
    # The last row holds the final observation; its action, reward and flags are padding.
    for name, column in spread_columns(table, options.limits).items():
        steps = column if name.startswith(("observations", "infos")) else column.slice(0, len(table) - 1)
        if pa.types.is_binary(column.type) and name in shapes:
            add_frames(arrays, name, steps.to_pylist(), options.limits)
            continue
        add_column(arrays, name, steps)
        if name in shapes and name in arrays.fields:
            arrays.fields[name] = whole(arrays.fields[name]).reshape(len(steps), *shapes[name])
    return arrays


def _metadata(path: Path) -> Path:
    return (path.parent if path.suffix == ".hdf5" else path.parent.parent) / METADATA


def _recognise(path: Path) -> bool:
    return path.name in _STEP_FILES and _metadata(path).is_file()


def _companions(path: Path) -> Companions:
    # An episode's own metadata tells apart episodes whose steps are equal.
    return Companions([] if path.suffix == ".hdf5" else [path.with_name(METADATA)], [_metadata(path)])


def _promised(path: Path) -> Iterator[tuple[Path, str]]:
    if (path.parent.name, path.name) != ("data", METADATA):
        return
    try:
        metadata = read_metadata(path)
    except DataError:  # The reader reports it.
        return
    total, cause = count_in(metadata, "total_episodes"), missing(f"data/{METADATA}")
    storage = metadata.get("data_format") if total else None
    if storage == "hdf5":
        yield path.with_name(_STEP_FILES[0]), cause
    elif storage in ("arrow", "parquet"):
        most = sum(1 for _ in path.parent.iterdir()) + _MOST_MISSING
        yield from ((path.parent / str(number) / f"part-0.{storage}", cause) for number in range(min(total, most)))


FORMAT = Format("minari", _recognise, read, companions=_companions, promised=_promised)
