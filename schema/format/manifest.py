"""The manifest: which files make up a lake as of one commit. docs/format.md describes it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..errors import DataError
from ..layout import Layout
from ..system import slashed

VERSION = 3
FORMAT_KEY = "_meta/format.json"
COMMITS = "_meta/commits"
CHECKPOINTS = "_meta/checkpoints"
SUMMARIES = "_meta/summaries"
STAGING = "_meta/staging"
RETIRED = "_meta/retired"
VACUUMED = "_meta/vacuumed"
LOGS = "_meta/logs"
SAVED = "_meta/saved"
FRAMES = "frames"
_KINDS = ("steps", "episodes", "stats", "details")
# The parts of a change and of a manifest that are tables by name. A later entry stands over an earlier one.
_FACTS = ("layouts", "labels", "constants")
_NAMED_FILES = ("selections", "saved_files", "logs")


# Tuples, since opening a lake makes five for each segment.
class DataFile(NamedTuple):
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


class Segment(NamedTuple):
    """Four files about the same episodes, in the same order. With a `clock`, their steps have a `time`.

    Where the layout has encoded cameras, a fifth file holds their `frames`.
    """

    layout: str
    partition: tuple[str, ...]
    episode_count: int
    step_count: int
    steps: DataFile
    episodes: DataFile
    stats: DataFile
    details: DataFile
    clock: str | None = None
    frames: DataFile | None = None

    @property
    def key(self) -> str:
        return self.episodes.path

    @property
    def files(self) -> tuple[DataFile, ...]:
        tables = self.steps, self.episodes, self.stats, self.details
        return (*tables, self.frames) if self.frames else tables

    def with_files(self, files: Iterable[DataFile]) -> "Segment":
        """`files` stand for its own, in their order."""
        return self._replace(**dict(zip((*_KINDS, "frames"), files, strict=False)))


@dataclass(frozen=True)
class Change:
    """What one commit does. `drop` holds segment keys; a named file that is set to None is deleted."""

    add: tuple[Segment, ...] = ()
    drop: tuple[str, ...] = ()
    layouts: dict[str, Layout] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    selections: dict[str, DataFile | None] = field(default_factory=dict)
    logs: dict[str, DataFile | None] = field(default_factory=dict)
    constants: dict[str, bool] = field(default_factory=dict)
    saved_files: dict[str, DataFile | None] = field(default_factory=dict)

    @staticmethod
    def joined(changes: Iterable["Change"]) -> "Change":
        """One change with the effect of all these, in turn."""
        added, dropped, rest = dict[str, Segment](), list[str](), Change()
        for change in changes:
            dropped += [key for key in change.drop if added.pop(key, None) is None]
            added.update((segment.key, segment) for segment in change.add)
            for name in (*_FACTS, *_NAMED_FILES):
                getattr(rest, name).update(getattr(change, name))
        return replace(rest, add=tuple(added.values()), drop=tuple(dropped))

    def files(self) -> list[DataFile]:
        named = (file for part in _NAMED_FILES for file in getattr(self, part).values())
        return [*(file for segment in self.add for file in segment.files), *filter(None, named)]

    @property
    def weight(self) -> int:
        """About how many files a reader takes in to follow it."""
        return 1 + len(self.add) + len(self.drop)

    def to_json(self) -> dict[str, Any]:
        """Without its empty parts."""
        record = {
            "add": list(map(segment_json, self.add)),
            "drop": list(self.drop),
            "layouts": {name: layout.to_json() for name, layout in self.layouts.items()},
            "labels": self.labels,
            "constants": self.constants,
        }
        for part in _NAMED_FILES:
            record[part] = {name: file and file._asdict() for name, file in getattr(self, part).items()}
        return {part: entries for part, entries in record.items() if entries}

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Change":
        def named_files(rows: dict[str, Any]) -> dict[str, Any]:
            return {name: row and data_file(row) for name, row in rows.items()}

        return Change(
            add=tuple(map(segment_from_json, record.get("add", ()))),
            drop=tuple(record.get("drop", ())),
            layouts={name: Layout.from_json(rows) for name, rows in record.get("layouts", {}).items()},
            labels=record.get("labels", {}),
            constants=record.get("constants", {}),
            **{part: named_files(record.get(part, {})) for part in _NAMED_FILES},
        )


def segment_json(segment: Segment) -> dict[str, Any]:
    row = segment._asdict() | {kind: getattr(segment, kind)._asdict() for kind in _KINDS}
    frames = row.pop("frames")
    return row | {"frames": frames._asdict()} if frames else row


def segment_from_json(row: dict[str, Any]) -> Segment:
    files, counts = (data_file(row[kind]) for kind in _KINDS), (row["episode_count"], row["step_count"])
    frames = data_file(row["frames"]) if "frames" in row else None
    return Segment(row["layout"], tuple(row["partition"]), *counts, *files, clock=row.get("clock"), frames=frames)


def data_file(row: dict[str, Any]) -> DataFile:
    if {"", ".."} & set(slashed(row["path"]).split("/")):
        raise DataError(f"The manifest names {row['path']!r}, outside the lake. Restore _meta/ from a copy.")
    return DataFile(row["path"], row["size"], row["sha256"])


@dataclass(frozen=True)
class Manifest:
    """`labels` gives the kind of each: text, number or bool."""

    partition_by: tuple[str, ...]
    version: int = VERSION
    logs: dict[str, DataFile] = field(default_factory=dict)
    commit: int = 0
    segments: dict[str, Segment] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    selections: dict[str, DataFile] = field(default_factory=dict)
    constants: dict[str, bool] = field(default_factory=dict)
    """Of the labels that were added later: whether all their values were given, and none was computed."""
    saved_files: dict[str, DataFile] = field(default_factory=dict)
    """By their hash, the files that only saved selections use, such as a view's derived values."""
    summarised: int = field(default=0, compare=False)
    """The last commit that a summary is known to cover."""
    backlog: int = field(default=0, compare=False)
    """The weight of the commits since."""

    def files(self) -> Iterator[DataFile]:
        for segment in self.segments.values():
            yield from segment.files
        for part in _NAMED_FILES:
            yield from getattr(self, part).values()

    def after(self, change: Change, commit: int) -> "Manifest":
        segments = dict(self.segments)
        for key in change.drop:
            del segments[key]
        segments.update((segment.key, segment) for segment in change.add)
        parts = {part: getattr(self, part) | getattr(change, part) for part in (*_FACTS, *_NAMED_FILES)}
        parts |= {part: {name: file for name, file in parts[part].items() if file} for part in _NAMED_FILES}
        backlog = self.backlog + change.weight + commit - self.commit - 1
        return replace(self, commit=commit, backlog=backlog, segments=segments, **parts)

    def files_leaving(self, change: Change) -> list[DataFile]:
        """The files that `change` drops or replaces. It may also add some of them again."""
        named = (getattr(self, part).get(name) for part in _NAMED_FILES for name in getattr(change, part))
        return [*(file for key in change.drop for file in self.segments[key].files), *filter(None, named)]

    def as_change(self) -> Change:
        """The one change that leads from an empty lake to this one."""
        parts: dict[str, Any] = {part: dict(getattr(self, part)) for part in (*_FACTS, *_NAMED_FILES)}
        return Change(tuple(self.segments.values()), **parts)
