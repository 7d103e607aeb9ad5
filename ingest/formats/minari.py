"""Minari datasets in HDF5, Arrow or Parquet storage."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Arrays, LazyArray, whole
from ..options import ReadOptions
from .hdf5 import open_tree
from .images import decoded_frames
from .nested import flatten, natural_order
from .tables import add_column, load_arrow, load_parquet, table_columns

METADATA = "metadata.json"
HDF5_FILE = "main_data.hdf5"


def read(path: Path, options: ReadOptions, stack: ExitStack) -> Iterator[Arrays]:
    """`path` is the dataset's HDF5 file, or the one file of an episode."""
    is_hdf5 = path.suffix == ".hdf5"
    metadata = json.loads((path.parent if is_hdf5 else path.parent.parent).joinpath(METADATA).read_bytes())
    shapes: dict[str, tuple[int, ...]] = {}
    for name, key in (("observations", "observation_space"), ("actions", "action_space")):
        if key in metadata:
            shapes |= _box_shapes(name, json.loads(metadata[key]))
    if is_hdf5:
        tree = open_tree(path, options.limits, stack)
        episodes = (_hdf5_episode(tree[name], shapes, options) for name in sorted(tree, key=natural_order))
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


def _hdf5_episode(group: dict[str, Any], shapes: dict[str, tuple[int, ...]], options: ReadOptions) -> Arrays:
    def restored(name: str, node: Any) -> Any:
        if isinstance(node, dict):
            keys = {re.sub(r"^_index_(?=\d+$)", "", key): key for key in node}
            return {key: restored(f"{name}/{key}".lstrip("/"), node[stored]) for key, stored in keys.items()}
        if len(shapes.get(name, ())) > 1 and (isinstance(node, list) or node.shape[1:] != shapes[name]):
            frames: Any = whole(node) if isinstance(node, LazyArray) else node
            return decoded_frames(name, frames, options.limits)
        return node

    arrays = flatten(restored("", group), options)
    arrays.extent = "whole"
    return arrays


def _table_episode(path: Path, shapes: dict[str, tuple[int, ...]], options: ReadOptions) -> Arrays:
    table = (load_parquet if path.suffix == ".parquet" else load_arrow)(path, options.limits)
    arrays = Arrays({}, extent="whole")
    # The last row holds the final observation; its action, reward and flags are padding.
    for name, column in table_columns(table, options.limits).items():
        steps = column if name.startswith(("observations", "infos")) else column.slice(0, len(table) - 1)
        if pa.types.is_binary(column.type) and name in shapes:
            arrays.fields[name] = decoded_frames(name, steps.to_pylist(), options.limits)
            continue
        add_column(arrays, name, steps)
        if name in shapes and name in arrays.fields:
            arrays.fields[name] = whole(arrays.fields[name]).reshape(len(steps), *shapes[name])
    return arrays
