"""The manifest: which files make up a lake as of one commit. docs/format.md describes it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..errors import DataError, check_version
from ..layout import Layout
from ..storage import Store

FIRST_VERSION = 1
CLOCK_VERSION = 2  # From the first segment with a clock, whose times a reader of version 1 would drop.
FORMAT_KEY = "_meta/format.json"
COMMITS = "_meta/commits"
CHECKPOINTS = "_meta/checkpoints"
STAGING = "_meta/staging"
RETIRED = "_meta/retired"
LOGS = "_meta/logs"


@dataclass(frozen=True)
class DataFile:
    """An immutable file. It moves from `staged` to `path` to `retired`, and is never written again."""

    path: str
    size: int
    sha256: str

    @property
    def staged(self) -> str:
        return f"{STAGING}/{self.path.rpartition('/')[2]}"

    @property
    def retired(self) -> str:
        return f"{RETIRED}/{self.path.rpartition('/')[2]}"


@dataclass(frozen=True)
class Segment:
    """Four files about the same episodes, in the same order. With a `clock`, their steps have a `time`."""

    layout: str
    partition: tuple[str, ...]
    episode_count: int
    step_count: int
    steps: DataFile
    episodes: DataFile
    stats: DataFile
    details: DataFile
    clock: str | None = None

    @property
    def key(self) -> str:
        return self.episodes.path

    @property
    def files(self) -> tuple[DataFile, ...]:
        return self.steps, self.episodes, self.stats, self.details


@dataclass(frozen=True)
class Change:
    """What one commit does. `drop` holds segment keys; a selection or log file set to None is deleted."""

    add: tuple[Segment, ...] = ()
    drop: tuple[str, ...] = ()
    layouts: dict[str, Layout] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    selections: dict[str, DataFile | None] = field(default_factory=dict)
    logs: dict[str, DataFile | None] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {
            "add": [asdict(segment) for segment in self.add],
            "drop": list(self.drop),
            "layouts": {name: layout.to_json() for name, layout in self.layouts.items()},
            "labels": self.labels,
            "selections": {name: file and asdict(file) for name, file in self.selections.items()},
            **({"logs": {name: file and asdict(file) for name, file in self.logs.items()}} if self.logs else {}),
        }

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Change":
        def segment(row: dict[str, Any]) -> Segment:
            files = (data_file(row[kind]) for kind in ("steps", "episodes", "stats", "details"))
            counts = row["episode_count"], row["step_count"]
            return Segment(row["layout"], tuple(row["partition"]), *counts, *files, clock=row.get("clock"))

        return Change(
            add=tuple(map(segment, record["add"])),
            drop=tuple(record["drop"]),
            layouts={name: Layout.from_json(rows) for name, rows in record["layouts"].items()},
            labels=record["labels"],
            selections={name: row and data_file(row) for name, row in record["selections"].items()},
            logs={name: row and data_file(row) for name, row in record.get("logs", {}).items()},
        )


def data_file(row: dict[str, Any]) -> DataFile:
    if {"", ".."} & set(row["path"].split("/")):
        raise DataError(f"The manifest names {row['path']!r}, outside the lake. Restore _meta/ from a copy.")
    return DataFile(row["path"], row["size"], row["sha256"])


@dataclass(frozen=True)
class Manifest:
    """`labels` gives the kind of each: text, number or bool."""

    partition_by: tuple[str, ...]
    version: int = FIRST_VERSION
    logs: dict[str, DataFile] = field(default_factory=dict)
    commit: int = 0
    segments: dict[str, Segment] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    selections: dict[str, DataFile] = field(default_factory=dict)

    def files(self) -> Iterator[DataFile]:
        for segment in self.segments.values():
            yield from segment.files
        yield from self.selections.values()
        yield from self.logs.values()

    def after(self, change: Change, commit: int) -> "Manifest":
        segments = dict(self.segments)
        for key in change.drop:
            del segments[key]
        segments.update((segment.key, segment) for segment in change.add)
        selections = {name: file for name, file in (self.selections | change.selections).items() if file}
        layouts, labels = self.layouts | change.layouts, self.labels | change.labels
        logs = {name: file for name, file in (self.logs | change.logs).items() if file}
        return replace(
            self, commit=commit, segments=segments, layouts=layouts, labels=labels, selections=selections, logs=logs
        )

    def as_change(self) -> Change:
        """The one change that leads from an empty lake to this one."""
        return Change(
            tuple(self.segments.values()), (), self.layouts, self.labels, dict(self.selections), dict(self.logs)
        )


def numbered(folder: str, commit: int, suffix: str = "json") -> str:
    return f"{folder}/{commit:010d}.{suffix}"


def encode_record(record: dict[str, Any]) -> bytes:
    return json.dumps({**record, "checksum": _checksum(record)}, separators=(",", ":")).encode()


def read_record(store: Store, key: str) -> dict[str, Any]:
    try:
        record = json.loads(store.read(key))
        if record.pop("checksum") == _checksum(record):
            return record
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise DataError(f"{store.address(key)} is damaged. Restore it from a copy of the lake, or ingest into a new lake.")


def _checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def load_manifest(store: Store) -> Manifest:
    """The lake as of its last commit."""
    manifest = _read_format(store)
    if checkpoint := _highest(store, CHECKPOINTS):
        manifest = manifest.after(Change.from_json(read_record(store, numbered(CHECKPOINTS, checkpoint))), checkpoint)
    last = _highest(store, COMMITS)
    manifest = catch_up(store, manifest)
    if manifest.commit < last:
        missing = store.address(numbered(COMMITS, manifest.commit + 1))
        raise DataError(f"{missing} is missing. Restore it from a copy of the lake, or ingest into a new lake.")
    return manifest


def catch_up(store: Store, manifest: Manifest) -> Manifest:
    """`manifest` with all later commits applied."""
    while True:
        try:
            record = read_record(store, numbered(COMMITS, manifest.commit + 1))
        except FileNotFoundError:
            return manifest
        manifest = manifest.after(Change.from_json(record), manifest.commit + 1)


def _highest(store: Store, folder: str) -> int:
    stems = (entry.key.rpartition("/")[2].partition(".")[0] for entry in store.entries(folder))
    return max((int(stem) for stem in stems if stem.isdigit()), default=0)


def encode_format(version: int, partition_by: Sequence[str]) -> bytes:
    return json.dumps({"format": version, "partition_by": list(partition_by)}).encode()


def _read_format(store: Store) -> Manifest:
    try:
        record = json.loads(store.read(FORMAT_KEY))
        check_version(store.root, record["format"], FIRST_VERSION, CLOCK_VERSION)
        return Manifest(tuple(record["partition_by"]), record["format"])
    except DataError:
        raise
    except FileNotFoundError:
        raise DataError(
            f"{store.root} is not a lake: it has no {FORMAT_KEY}. Make one: trajlake ingest FILES --into LAKE"
        ) from None
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{store.address(FORMAT_KEY)} is damaged. Restore it from a copy of the lake.") from None
