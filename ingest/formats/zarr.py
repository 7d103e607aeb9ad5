"""Zarr groups of version 2 or 3, as a folder or a zip archive, read a piece at a time."""

import json
import math
import os
import posixpath
import re
import statistics
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...schema.errors import DataError, listing, require
from ..arrays import Arrays, LazyArray, Unreadable, whole
from ..options import Options
from ..reading import Reading
from ..trees import LABELS, NOTES
from .attributes import as_labels
from .base import Flaw, Format, suffixed
from .compressed import ZIP, check_archive, zip_members
from .metadata import refuse_pointer
from .zarr_chunks import Files, check_chunks

ROOT_FILES = (".zgroup", "zarr.json")

# An array's metadata names the code that decodes it, and zarr would as readily call pickle.
_CODECS = {"blosc", "zlib", "gzip", "bz2", "lzma", "lz4", "zstd", "bytes", "transpose", "sharding_indexed", "shuffle"}
_CODECS |= {"delta", "fixedscaleoffset", "quantize", "bitround", "packbits", "astype", "vlen-utf8"}
_CODECS |= {"crc32c", "crc32", "adler32", "fletcher32", "jenkins_lookup3"}
_METADATA = (".zarray", ".zattrs", "zarr.json")
_CHUNK = re.compile(r"(.+?)/(?:c[./])?\d+(?:[./]\d+)*")


def read(path: Path, options: Options, reading: Reading) -> Iterator[list[Arrays] | Flaw]:
    with ExitStack() as stack:
        store = _Store(path, options, stack)
        tree = store.tree()
        yield from store.lost_arrays()
        # Diffusion Policy's replay buffer: data/ holds the steps, and meta/episode_ends cuts them.
        if isinstance(tree.get("data"), dict) and "episode_ends" in tree.get("meta", {}):
            yield from _whole_episodes(steps := tree.pop("data"), tree["meta"])
            tree |= steps
        yield reading.naming.screened(tree, options)


def _whole_episodes(steps: dict[str, Any], meta: dict[str, Any]) -> Iterator[Flaw]:
    """Cuts the arrays, and their ends, back to the episodes that both have."""
    arrays = {name: array for name, array in steps.items() if isinstance(array, LazyArray)}
    if not arrays or isinstance(meta["episode_ends"], Unreadable) or not len(ends := whole(meta["episode_ends"])):
        return
    rows, counted = statistics.mode(map(len, arrays.values())), int(ends[-1])
    # With one row too few, they may be the numbers of last rows, and `cut` says so.
    if counted not in (rows, rows - 1) and (ends <= rows).any():
        yield Flaw(f"meta/episode_ends counts {counted:,} steps, but data/ holds {rows:,}. Copy the dataset again.")
        meta["episode_ends"] = kept = ends[ends <= rows]
        steps |= {n: replace(a, shape=(int(kept[-1]), *a.shape[1:])) for n, a in arrays.items() if len(a) == rows}


class _Store:
    def __init__(self, path: Path, options: Options, stack: ExitStack) -> None:
        self._zarr, self._limits = require("zarr", "zarr", "Reading zarr"), options.limits
        self._are_blank = options.rules.blank_chunks
        self._beside: dict[str, list[Any]] = {}
        open_file: Callable[[str], IO[bytes]]
        if path.is_dir():
            self._store = self._zarr.storage.LocalStore(path, read_only=True)
            found = (Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
            sizes = {file.relative_to(path).as_posix(): file.stat().st_size for file in found}
            open_file = lambda key: (path / key).open("rb")  # noqa: E731
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            check_archive(archive, options.limits)
            self._store = stack.enter_context(self._zarr.storage.ZipStore(path, mode="r"))
            sizes, open_file = {m.filename: m.file_size for m in zip_members(archive)}, archive.open

        def read_start(key: str, count: int) -> bytes:
            with open_file(key) as file:
                return file.read(count)

        self._files = Files(sizes, read_start)
        self._described = sorted(key for key in sizes if posixpath.basename(key) in _METADATA)
        # An archive may hold the group's folder rather than its files.
        self._top = posixpath.dirname(min((key for key in sizes if key.endswith(ROOT_FILES)), key=len, default=""))

    def _load(self, key: str) -> Any:
        refuse_pointer(content := self._files.read(key, -1), key)
        return json.loads(content)

    def tree(self) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        size = 0
        for key in self._described:
            inside, file = posixpath.split(key)
            parts = [part for part in inside.removeprefix(self._top).split("/") if part]
            self._limits.check_nesting(len(parts))
            metadata = self._load(key)
            if file == ".zarray" or (file == "zarr.json" and metadata["node_type"] == "array"):
                size += _declared_bytes(array := self._array(inside, parts, metadata))
                self._limits.check_bytes(size)
                _group(tree, parts[:-1])[parts[-1] if parts else "array"] = array
            elif isinstance(group := _group(tree, parts), dict):
                attributes = metadata if file == ".zattrs" else metadata.get("attributes", {})
                group[LABELS], group[NOTES] = as_labels(attributes)
        return tree

    def lost_arrays(self) -> Iterator[Flaw]:
        """Those that have left chunks behind, or that consolidated metadata lists."""
        described = {posixpath.dirname(key) for key in self._files.sizes if key.endswith((".zarray", *ROOT_FILES))}
        listed = set[str]()
        if (key := posixpath.join(self._top, ".zmetadata")) in self._files.sizes:
            listed = {posixpath.dirname(name) for name in self._load(key)["metadata"]}
        if (key := posixpath.join(self._top, "zarr.json")) in self._files.sizes:
            listed = set((self._load(key).get("consolidated_metadata") or {}).get("metadata", ()))
        expected = {posixpath.join(self._top, name) for name in listed if name}
        for key in self._files.sizes:
            if (chunk := _CHUNK.fullmatch(key)) and not any(map(described.__contains__, _owners(key, chunk[1]))):
                expected.add(chunk[1])
        if lost := sorted(expected - described):
            yield Flaw(f"it lacks the description of {listing(lost, 3)}. Copy it again, hidden files included.")

    def _array(self, inside: str, parts: list[str], metadata: dict[str, Any]) -> Any:
        for codec in _codecs([metadata.get(key) for key in ("compressor", "filters", "codecs")]):
            if codec.removeprefix("numcodecs.") not in _CODECS:
                return Unreadable(
                    f"is encoded with {codec!r}, which is never run. Save it again with Blosc or Zstandard."
                )
        array = self._zarr.open_array(self._store, path=inside, mode="r", zarr_format=metadata["zarr_format"])
        largest = max(math.prod(array.shards or array.chunks), math.prod(array.shape))
        self._limits.check_bytes(largest * array.dtype.itemsize)
        # Where the ends of episodes are stored, they vouch for every row.
        ends = posixpath.join(self._top, "meta/episode_ends")
        has_ends = any(f"{ends}/{file}" in self._files.sizes for file in _METADATA)
        siblings = [] if has_ends else self._beside.setdefault(posixpath.dirname(inside), [])
        siblings.append(array)
        name = "/".join(parts[1:] if has_ends and parts[0] == "data" else parts)
        # Only when it is read, so that an array which is ignored rejects nothing.
        check = cache(lambda: check_chunks(name, array, metadata, self._files, siblings, self._are_blank))

        def read_part(where: Any) -> Any:
            try:
                check()
                return np.asarray(array[where])
            except DataError:
                raise
            except (RuntimeError, ValueError) as error:
                raise DataError(f"{name!r} is damaged ({error}). Write or copy it again.") from None

        if array.dtype.kind in "TO":
            return np.array(read_part(...).tolist(), str)
        return LazyArray(array.shape, array.dtype, read_part) if array.shape else read_part(...)


def _owners(key: str, shortest: str) -> Iterator[str]:
    """The folders whose chunk `key` may be, since an array's own name may be a number."""
    while len(key := posixpath.dirname(key)) >= len(shortest):
        yield key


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


def _recognise(path: Path) -> bool:
    if path.is_dir():
        return any(child.name in ROOT_FILES for child in path.iterdir())
    return suffixed(".zarr.zip")(path)


FORMAT = Format("zarr", _recognise, read, signatures=ZIP)
