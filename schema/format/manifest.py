"""The manifest: which files make up a lake as of one commit. docs/format.md describes it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..errors import DataError
from ..layout import Layout

FIRST_VERSION = 1
CLOCK_VERSION = 2  # From the first segment with a clock, whose times a reader of version 1 would drop.
FORMAT_KEY = "_meta/format.json"
COMMITS = "_meta/commits"
CHECKPOINTS = "_meta/checkpoints"
SUMMARIES = "_meta/summaries"
STAGING = "_meta/staging"
RETIRED = "_meta/retired"
VACUUMED = "_meta/vacuumed"
LOGS = "_meta/logs"
_KINDS = ("steps", "episodes", "stats", "details")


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

    @staticmethod
    def joined(changes: Iterable["Change"]) -> "Change":
        """One change with the effect of all these, in turn."""
        added, dropped, rest = dict[str, Segment](), list[str](), Change()
        for change in changes:
            dropped += [key for key in change.drop if added.pop(key, None) is None]
            added.update((segment.key, segment) for segment in change.add)
            for name in ("layouts", "labels", "selections", "logs"):
                getattr(rest, name).update(getattr(change, name))
        return replace(rest, add=tuple(added.values()), drop=tuple(dropped))

    def files(self) -> list[DataFile]:
        named = [*self.selections.values(), *self.logs.values()]
        return [*(file for segment in self.add for file in segment.files), *filter(None, named)]

    @property
    def weight(self) -> int:
        """About how many files a reader takes in to follow it."""
        return 1 + len(self.add) + len(self.drop)

    def to_json(self) -> dict[str, Any]:
        return {
            "add": [s._asdict() | {kind: getattr(s, kind)._asdict() for kind in _KINDS} for s in self.add],
            "drop": list(self.drop),
            "layouts": {name: layout.to_json() for name, layout in self.layouts.items()},
            "labels": self.labels,
            "selections": {name: file and file._asdict() for name, file in self.selections.items()},
            **({"logs": {name: file and file._asdict() for name, file in self.logs.items()}} if self.logs else {}),
        }

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Change":
        def segment(row: dict[str, Any]) -> Segment:
            files = (data_file(row[kind]) for kind in _KINDS)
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
    summarised: int = field(default=0, compare=False)
    """The last commit that a summary is known to cover."""
    backlog: int = field(default=0, compare=False)
    """The weight of the commits since."""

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
        backlog = self.backlog + change.weight + commit - self.commit - 1
        parts = {"segments": segments, "layouts": layouts, "labels": labels, "selections": selections, "logs": logs}
        return replace(self, commit=commit, backlog=backlog, **parts)

    def files_leaving(self, change: Change) -> list[DataFile]:
        """The files that `change` drops or replaces. It may also add some of them again."""
        named = [*map(self.selections.get, change.selections), *map(self.logs.get, change.logs)]
        return [*(file for key in change.drop for file in self.segments[key].files), *filter(None, named)]

    def as_change(self) -> Change:
        """The one change that leads from an empty lake to this one."""
        return Change(
            tuple(self.segments.values()), (), self.layouts, self.labels, dict(self.selections), dict(self.logs)
        )
