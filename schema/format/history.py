"""A lake's commits, and the summaries and checkpoints that stand for many of them: how the manifest is read."""

import contextlib
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..checksums import crc32
from ..errors import DataError, check_version
from ..storage import Store
from .manifest import (
    CHECKPOINTS,
    COMMITS,
    FORMAT_KEY,
    SUMMARIES,
    VERSION,
    Change,
    DataFile,
    Manifest,
    Segment,
)

_SUMMARY_NAME = re.compile(rf"{SUMMARIES}/(\d+)-(\d+)-(\d+)\.(\w+)")
_WAY_OUT = "Restore it from a copy of the lake, or ingest into a new lake."


class Span(NamedTuple):
    """The commits after `start` up to `end`, and the weight of their joined change."""

    start: int
    end: int
    weight: int

    def key(self, kind: str) -> str:
        return f"{SUMMARIES}/{self.start:010d}-{self.end:010d}-{self.weight}.{kind}"


def numbered(folder: str, commit: int, suffix: str = "json") -> str:
    return f"{folder}/{commit:010d}.{suffix}"


def number_of(key: str) -> int:
    """Zero for a stray file."""
    stem = key.rpartition("/")[2].partition(".")[0]
    return int(stem) if stem.isdecimal() else 0


def encode_record(record: dict[str, Any]) -> bytes:
    return json.dumps({**record, "checksum": _checksum(record)}, separators=(",", ":")).encode()


def read_record(store: Store, key: str) -> dict[str, Any]:
    try:
        record = json.loads(store.read(key))
        if record.pop("checksum") == _checksum(record):
            return record
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise DataError(f"{store.address(key)} is damaged. {_WAY_OUT}")


def _checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def load_manifest(store: Store) -> Manifest:
    """The lake as of its last commit."""
    empty = _read_format(store)
    checkpoint = last_checkpoint(store)
    manifest = _summarised(store, empty, checkpoint)
    if manifest.commit < checkpoint:
        try:
            record = read_record(store, numbered(CHECKPOINTS, checkpoint))
        except FileNotFoundError:
            if last_checkpoint(store) > checkpoint:
                return load_manifest(store)
            raise
        manifest = empty.after(Change.from_json(record), checkpoint)
    last = max(map(number_of, store.names(COMMITS, f"{manifest.commit:010d}")), default=0)
    manifest = catch_up(store, manifest)
    if manifest.commit < last:
        raise DataError(f"{store.address(numbered(COMMITS, manifest.commit + 1))} is missing. {_WAY_OUT}")
    return manifest


def manifest_or_empty(store: Store, partition_by: tuple[str, ...]) -> Manifest:
    return load_manifest(store) if store.exists(FORMAT_KEY) else Manifest(partition_by)


def catch_up(store: Store, manifest: Manifest) -> Manifest:
    """`manifest` with all later commits applied."""
    changes: list[Change] = []
    while True:
        commit = manifest.commit + len(changes)
        try:
            changes.append(read_change(store, commit + 1))
        except FileNotFoundError:
            return manifest.after(Change.joined(changes), commit) if changes else manifest
        except DataError:
            # A vacuum empties the commits that its checkpoint stands for.
            if last_checkpoint(store) > commit:
                return load_manifest(store)
            raise


def read_change(store: Store, commit: int) -> Change:
    return Change.from_json(read_record(store, numbered(COMMITS, commit)))


def last_checkpoint(store: Store) -> int:
    return max(map(number_of, store.names(CHECKPOINTS)), default=0)


def summary_sizes(store: Store) -> dict[tuple[Span, str], int]:
    """By span and kind."""
    found = ((_SUMMARY_NAME.fullmatch(entry.key), entry.size) for entry in store.entries(SUMMARIES))
    return {(Span(int(name[1]), int(name[2]), int(name[3])), name[4]): size for name, size in found if name}


def summary_chain(store: Store) -> list[Span]:
    """Spans that lead from the empty lake as far as any do. Two writers may have left some that overlap."""
    chains: dict[int, list[Span]] = {0: []}
    for span in sorted(span for span, kind in summary_sizes(store) if kind == "manifest"):
        if span.start in chains:
            chains.setdefault(span.end, [*chains[span.start], span])
    return chains[max(chains)]


def _summarised(store: Store, empty: Manifest, checkpoint: int) -> Manifest:
    """The lake as far as its summaries go. They are only copies, so `empty` if they are of no use."""
    tried, chain = [], summary_chain(store)
    while chain != tried and chain and chain[-1].end >= checkpoint:
        with contextlib.suppress(FileNotFoundError, DataError):
            change = Change.joined(read_spans(store, chain))
            return replace(empty.after(change, chain[-1].end), summarised=chain[-1].end, backlog=0)
        # A writer may have merged them meanwhile.
        tried, chain = chain, summary_chain(store)
    return empty


def read_spans(store: Store, spans: Sequence[Span]) -> list[Change]:
    changes = []
    for span in spans:
        record = json.loads(bytes(read_summary(store, span.key("manifest"))))
        # A copy that was made while the lake was being written may have summaries of commits that it lacks.
        if span == spans[-1] and record["last"] != _last_commit(store, span):
            raise DataError(f"{store.address(span.key('manifest'))} is of other commits.")
        if "//" in (paths := "/".join(["", *record["files"][::3], ""])) or "/../" in paths:
            raise DataError(f"{store.address(span.key('manifest'))} names a file outside the lake.")
        files = map(DataFile, *[iter(record["files"])] * 3)
        layouts, partitions, episodes, steps, clocks = record["segments"]
        added = map(Segment, layouts, map(tuple, partitions), episodes, steps, files, files, files, files, clocks)
        changes.append(replace(Change.from_json(record), add=tuple(added)))
    return changes


def _last_commit(store: Store, span: Span) -> str:
    return hashlib.sha256(store.read(numbered(COMMITS, span.end))).hexdigest()


def encode_span(store: Store, span: Span, change: Change) -> bytes:
    """Segments by column, which is read several times faster than a commit's rows."""
    names = ("layout", "partition", "episode_count", "step_count", "clock")
    record = replace(change, add=()).to_json() | {
        "last": _last_commit(store, span),
        "segments": [[getattr(segment, name) for segment in change.add] for name in names],
        "files": [value for s in change.add for file in s.files for value in (file.path, file.size, file.sha256)],
    }
    return json.dumps(record, separators=(",", ":")).encode()


def write_summary(store: Store, key: str, content: bytes, *, via: str) -> None:
    store.write(key, content + crc32(content).to_bytes(4), via=via)


def read_summary(store: Store, key: str) -> memoryview:
    content = memoryview(store.read(key))
    if len(content) < 4 or crc32(content[:-4]).to_bytes(4) != content[-4:]:
        raise DataError(f"{store.address(key)} is damaged.")
    return content[:-4]


def encode_format(partition_by: Sequence[str]) -> bytes:
    return json.dumps({"format": VERSION, "partition_by": list(partition_by)}).encode()


def _read_format(store: Store) -> Manifest:
    try:
        record = json.loads(store.read(FORMAT_KEY))
        check_version(store.root, record["format"], *range(1, VERSION + 1))
        return Manifest(tuple(record["partition_by"]), record["format"])
    except DataError:
        raise
    except FileNotFoundError:
        raise DataError(
            f"{store.root} is not a lake: it has no {FORMAT_KEY}. Make one: trajlake ingest FILES --into LAKE"
        ) from None
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{store.address(FORMAT_KEY)} is damaged. Restore it from a copy of the lake.") from None
