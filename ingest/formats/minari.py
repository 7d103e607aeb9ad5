"""Minari datasets in HDF5, Arrow or Parquet storage."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Arrays, LazyArray, whole
from ..options import Options
from ..trees import flatten, natural_order
from . import hdf5
from .base import Companions, Format
from .images import decoded_frames
from .parquet import load_arrow, load_parquet
from .tables.steps import add_column, spread_columns

METADATA = "metadata.json"
_STEP_FILES = ("main_data.hdf5", "part-0.arrow", "part-0.parquet")


def read(path: Path, options: Options) -> Iterator[Arrays]:
    """`path` is the dataset's HDF5 file, or the one file of an episode."""
    metadata = json.loads(_metadata(path).read_bytes())
    shapes: dict[str, tuple[int, ...]] = {}
    for name, key in (("observations", "observation_space"), ("actions", "action_space")):
        if key in metadata:
            shapes |= _box_shapes(name, json.loads(metadata[key]))
    if path.suffix == ".hdf5":
        groups = (
            tree[name]
            for tree in hdf5.read(path, options, attributes=False)
            for name in sorted(tree, key=natural_order)
        )
        episodes = (_hdf5_episode(group, shapes, options) for group in groups)
    else:
        episodes = [_table_episode(path, shapes, options)]
    for arrays in episodes:
        # Minari has no feature names of its own; trajlake's export leaves them here.
        arrays.fields |= {name: np.array(metadata[name]) for name in ("obs_keys", "action_keys") if name in metadata}
        yield arrays


def _box_shapes(name: str, space: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    parts = space.get("subspaces")
    if parts is None:
        return {name: tuple(space["shape"])} if "shape" in space else {}
    named = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return {path: shape for key, part in named for path, shape in _box_shapes(f"{name}/{key}", part).items()}


def _hdf5_episode(group: dict[str, Any], shapes: dict[str, tuple[int, ...]], options: Options) -> Arrays:
    def restored(name: str, node: Any) -> Any:
        if isinstance(node, dict):
            keys = {re.sub(r"^_index_(?=\d+$)", "", key): key for key in node}
            return {key: restored(f"{name}/{key}".lstrip("/"), node[stored]) for key, stored in keys.items()}
        if len(shapes.get(name, ())) > 1 and (isinstance(node, list) or node.shape[1:] != shapes[name]):
            frames: Any = whole(node) if isinstance(node, LazyArray) else node
            return decoded_frames(name, frames, options.limits)
        return node

    arrays = flatten(restored("", group), options.limits)
    arrays.extent = "whole"
    return arrays


def _table_episode(path: Path, shapes: dict[str, tuple[int, ...]], options: Options) -> Arrays:
    table = (load_parquet if path.suffix == ".parquet" else load_arrow)(path, options.limits)
    arrays = Arrays({}, extent="whole")
    # The last row holds the final observation; its action, reward and flags are padding.
    for name, column in spread_columns(table, options.limits).items():
        steps = column if name.startswith(("observations", "infos")) else column.slice(0, len(table) - 1)
        if pa.types.is_binary(column.type) and name in shapes:
            arrays.fields[name] = decoded_frames(name, steps.to_pylist(), options.limits)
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


FORMAT = Format("minari", _recognise, read, companions=_companions)
