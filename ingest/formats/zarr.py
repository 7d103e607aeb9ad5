"""Zarr groups of version 2 or 3, as a folder or a zip archive, read a piece at a time."""

import json
import math
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.errors import DataError, require
from ..arrays import Arrays, LazyArray, Unreadable
from ..options import Limits, Options
from ..trees import LABELS, NOTES
from .attributes import as_labels
from .base import Format, suffixed
from .compressed import ZIP, check_archive
from .screening import looking_into, screened

ROOT_FILES = (".zgroup", "zarr.json")

# An array's metadata names the code that decodes it, and zarr would as readily call pickle.
_CODECS = {"blosc", "zlib", "gzip", "bz2", "lzma", "lz4", "zstd", "bytes", "transpose", "sharding_indexed", "shuffle"}
_CODECS |= {"delta", "fixedscaleoffset", "quantize", "bitround", "packbits", "astype", "vlen-utf8"}
_CODECS |= {"crc32c", "crc32", "adler32", "fletcher32", "jenkins_lookup3"}
_METADATA = (".zarray", ".zattrs", "zarr.json")


def read(path: Path, options: Options) -> Iterator[Arrays]:
    with ExitStack() as stack:
        with looking_into("zarr"):
            tree = _tree(path, options.limits, stack)
            # Diffusion Policy's replay buffer: data/ holds the steps, and meta/episode_ends cuts them.
            if isinstance(tree.get("data"), dict) and "episode_ends" in tree.get("meta", {}):
                steps = tree.pop("data")
                tree |= steps
            found = screened(tree, options)
        yield from found


def _tree(path: Path, limits: Limits, stack: ExitStack) -> dict[str, Any]:
    zarr = require("zarr", "zarr", "Reading zarr")
    load: Callable[[str], bytes]
    if path.is_dir():
        store = zarr.storage.LocalStore(path, read_only=True)
        keys = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.name in _METADATA]
        top, load = "", lambda key: (path / key).read_bytes()
    else:
        archive = stack.enter_context(zipfile.ZipFile(path))
        check_archive(archive, limits)
        store = stack.enter_context(zarr.storage.ZipStore(path, mode="r"))
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        keys, load = [name for name in names if posixpath.basename(name) in _METADATA], archive.read
        # An archive may hold the group's folder rather than its files.
        top = posixpath.dirname(min((n for n in names if n.endswith(ROOT_FILES)), key=len, default=""))
    tree: dict[str, Any] = {}
    size = 0
    for key in sorted(set(keys)):
        inside, file = posixpath.split(key)
        parts = [part for part in inside.removeprefix(top).split("/") if part]
        limits.check_nesting(len(parts))
        metadata = json.loads(load(key))
        if file == ".zarray" or (file == "zarr.json" and metadata["node_type"] == "array"):
            size += _declared_bytes(array := _array(zarr, store, inside, metadata, limits))
            limits.check_bytes(size)
            _group(tree, parts[:-1])[parts[-1] if parts else "array"] = array
        elif isinstance(group := _group(tree, parts), dict):
            group[LABELS], group[NOTES] = as_labels(metadata if file == ".zattrs" else metadata.get("attributes", {}))
    return tree


def _group(tree: dict[str, Any], parts: list[str]) -> Any:
    for part in parts:
        tree = tree.setdefault(part, {})
    return tree


def _declared_bytes(array: Any) -> int:
    return 0 if isinstance(array, Unreadable) else math.prod(array.shape) * array.dtype.itemsize


def _codecs(node: Any) -> Iterator[str]:
    """The names of all codecs below a part of the metadata; a shard's lie inside its own."""
    if isinstance(node, dict):
        yield from (str(node[key]) for key in ("id", "name") if key in node)
        node = list(node.values())
    if isinstance(node, list):
        yield from (name for item in node for name in _codecs(item))


def _array(zarr: Any, store: Any, name: str, metadata: dict[str, Any], limits: Limits) -> Any:
    for codec in _codecs([metadata.get(key) for key in ("compressor", "filters", "codecs")]):
        if codec.removeprefix("numcodecs.") not in _CODECS:
            return Unreadable(f"is encoded with {codec!r}, which is never run. Save it again with Blosc or Zstandard.")
    array = zarr.open_array(store, path=name, mode="r", zarr_format=metadata["zarr_format"])
    limits.check_bytes(max(math.prod(array.shards or array.chunks), math.prod(array.shape)) * array.dtype.itemsize)

    def read_part(where: Any) -> Any:
        try:
            return np.asarray(array[where])
        except (RuntimeError, ValueError) as error:
            raise DataError(f"{name!r} is damaged ({error}). Write or copy it again.") from None

    if array.dtype.kind in "TO":
        return np.array(read_part(...).tolist(), str)
    return LazyArray(array.shape, array.dtype, read_part) if array.shape else read_part(...)


def _recognise(path: Path) -> bool:
    if path.is_dir():
        return any(child.name in ROOT_FILES for child in path.iterdir())
    return suffixed(".zarr.zip")(path)


FORMAT = Format("zarr", _recognise, read, signatures=ZIP)
