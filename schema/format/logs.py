"""What a lake records of each log: its files, its options, and the rules and episodes that came of them."""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..readings import Rule
from ..storage import Store
from .files import read_bytes
from .manifest import LOGS, DataFile, Manifest
from .staging import Stage

READINGS = "-readings"
"""Ends the names in `Manifest.logs` that are of readings. The others are of records."""


@dataclass(frozen=True)
class Version:
    """One content of one file of a log. `place` and `content` are hashes, and `options` are those it was read with."""

    name: str
    place: str
    content: str
    options: dict[str, Any]
    key: str = ""
    """The name of its readings in `Manifest.logs`. Empty until they are staged."""
    rank: int = 0
    """Above zero for a file that was given as a correction of others."""
    is_partial: bool = False
    """From format 2, which kept only the points in use, with their words mapped and their times placed."""

    @property
    def identity(self) -> tuple[str, str]:
        """With the name, since that may be all that tells two points apart."""
        return self.content, posixpath.basename(self.name)


@dataclass(frozen=True)
class Log:
    """`versions` are in the order in which they came. `ids` are those of its episodes, also of removed ones."""

    key: str
    labels: dict[str, str]
    options: dict[str, Any] = field(default_factory=dict)
    versions: list[Version] = field(default_factory=list)
    clock: str = ""
    rules: list[Rule] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    source: str = ""
    max_gap: int | None = None
    """The silence that counted as an outage, in microseconds."""
    units: dict[str, str] = field(default_factory=dict)
    """By point in use, that of its values, where its files name one."""
    statuses: dict[str, bool] = field(default_factory=dict)
    """Whether each status that its files have is bad, where that is known."""
    first_clock: str = ""
    """That of a log which began in format 2. It stays the zone of times that name their offset."""
    counts: list[dict[str, int]] = field(default_factory=list)
    """Only in a record of format 2, where one file holds all readings: each version's number of them, by point."""

    @property
    def reading_rules(self) -> tuple[Any, ...]:
        """Equal for logs that make the same rows of the same readings."""
        options = (self.options.get(name) for name in ("every", "values", "rules"))
        return self.clock, self.rules, self.max_gap, self.units, *options

    def names(self) -> set[str]:
        """Its entries in `Manifest.logs`."""
        return {self.key, *(version.key for version in self.versions)}


def log_start(episode_id: str) -> str | None:
    """What the id of a log's episode has in common with its id once it has grown. None for any other episode."""
    return episode_id[:15] if episode_id.rfind("-") == 29 else None


def read_logs(store: Store, manifest: Manifest) -> Iterator[Log]:
    for name, file in manifest.logs.items():
        if not name.endswith(READINGS):
            record = json.loads(read_bytes(store, file))
            yield _of_format_2(record) if "parts" in record else log_from_json(record)


def log_from_json(record: dict[str, Any]) -> Log:
    versions, rules = [Version(**row) for row in record["versions"]], [Rule(**row) for row in record["rules"]]
    return Log(**record | {"versions": versions, "rules": rules})


def _of_format_2(record: dict[str, Any]) -> Log:
    key, parts, clock = record["key"], record["parts"], record["clock"]
    options = {name: value for name, value in record["options"].items() if value is not None}
    versions = [Version(p["name"], p["place"], p["content"], options, key + READINGS, is_partial=True) for p in parts]
    counts = [part["counts"] for part in parts]
    return Log(key, record["labels"], options, versions, clock, ids=record["ids"], first_clock=clock, counts=counts)


def stage_log(stage: Stage, log: Log) -> DataFile:
    key = stage.new_key("json")
    stage.store.draft(key).write_bytes(json.dumps(log, default=vars, separators=(",", ":")).encode())
    return stage.seal(key, LOGS)
