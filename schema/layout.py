"""Layouts: the names, dtypes and shapes of an episode's step columns."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import DataError

TIME = "time"
"""The step column of a clock. It is no part of a layout."""
DURATION, NAIVE = "duration", "naive"
"""Clocks that count from a start, or show a local time of no known zone. Any other clock is its zone's name."""
VIDEO, PICTURES = "video", "pictures"
"""The encodings of a camera: packets of a video, or a JPEG, PNG or TIFF for each frame."""

# Guesses; they only size buffers.
_TEXT_BYTES = 32
_COMPRESSION = {"": 1, PICTURES: 10, VIDEO: 100}


def is_default_key(key: str) -> bool:
    """Whether a key is a bare position, which names nothing outside its own layout."""
    return key.isascii() and key.isdigit()


def qualified(name: str, layout_id: str) -> str:
    """A name made particular to one layout."""
    return f"{name}@{layout_id}"


@dataclass(frozen=True)
class Field:
    """One step column. `dtype` is a NumPy name or "str"; `shape` is that of one step.

    A camera that is kept as its source had it has an `encoding`. The others then describe its decoded frames.
    """

    name: str
    dtype: str
    shape: tuple[int, ...] = ()
    encoding: str = field(default="", repr=False)  # The repr names cache files.

    @property
    def role(self) -> str:
        """One of obs, action, reward and extra."""
        return self.name.partition("_")[0]

    @property
    def key(self) -> str:
        return self.name.partition("_")[2]

    @property
    def is_numeric(self) -> bool:
        return self.dtype != "str" and np.dtype(self.dtype).kind in "biuf"

    @property
    def is_discrete(self) -> bool:
        return self.is_numeric and np.dtype(self.dtype).kind != "f"

    @property
    def step_bytes(self) -> int:
        return math.prod(self.shape) * (_TEXT_BYTES if self.dtype == "str" else np.dtype(self.dtype).itemsize)


@dataclass(frozen=True)
class Layout:
    """The ordered fields that a group of episodes has in common."""

    fields: tuple[Field, ...]

    def __hash__(self) -> int:
        return hash(self.id)

    @staticmethod
    def of(columns: Mapping[str, NDArray[Any]]) -> "Layout":
        return _layout(
            tuple((n, a.dtype, a.shape[1:], getattr(a, "encoding", "")) for n, a in columns.items() if n != TIME)
        )

    @staticmethod
    def from_json(rows: list[list[Any]]) -> "Layout":
        return Layout(tuple(Field(name, dtype, tuple(shape), *encoding) for name, dtype, shape, *encoding in rows))

    def to_json(self) -> list[list[Any]]:
        return [[f.name, f.dtype, list(f.shape), *filter(None, [f.encoding])] for f in self.fields]

    @cached_property
    def id(self) -> str:
        """A hash of the fields."""
        # The letter keeps readers of hive paths from taking the id for a number.
        return "l" + hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()[:12]

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    def scalars(self, role: str) -> tuple[Field, ...]:
        return self._scalars.get(role, ())

    @cached_property
    def _scalars(self) -> dict[str, tuple[Field, ...]]:
        roles = {field.role for field in self.fields}
        return {role: tuple(f for f in self.fields if f.role == role and not f.shape) for role in roles}

    @cached_property
    def observed(self) -> tuple[Field, ...]:
        """All that an observation consists of, tensors included."""
        return tuple(field for field in self.fields if field.role == "obs")

    @cached_property
    def encoded(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.encoding)

    @cached_property
    def videos(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.encoding == VIDEO)

    @cached_property
    def tabular(self) -> tuple[Field, ...]:
        """All but video, which is decoded only where it is asked for by name."""
        return tuple(field for field in self.fields if field.encoding != VIDEO)

    @cached_property
    def tensors(self) -> tuple[Field, ...]:
        """Observations and actions that are not plain numbers, such as images. Video is not among them."""
        return tuple(field for field in self.tabular if field.shape and field.role in ("obs", "action"))

    @cached_property
    def features(self) -> tuple[Field, ...]:
        """The fields that have statistics."""
        return tuple(field for field in self.fields if not field.shape and field.is_numeric)

    @cached_property
    def obs_keys(self) -> tuple[str, ...]:
        """The names of the plain observations."""
        return tuple(field.key for field in self.scalars("obs"))

    @cached_property
    def action_keys(self) -> tuple[str, ...]:
        """The names of the plain actions."""
        return tuple(field.key for field in self.scalars("action"))

    @cached_property
    def objectives(self) -> tuple[str, ...]:
        """The parts of the reward; `total` only if there is no other."""
        keys = tuple(field.key for field in self.scalars("reward"))
        return tuple(key for key in keys if key != "total") or keys

    @cached_property
    def step_bytes(self) -> int:
        """Of the `tabular` fields, decoded."""
        return sum(field.step_bytes for field in self.tabular)

    @cached_property
    def stored_bytes(self) -> int:
        """About what a step takes in memory while its frames stay encoded."""
        return sum(field.step_bytes // _COMPRESSION[field.encoding] for field in self.fields)


@lru_cache(maxsize=256)
def _layout(described: tuple[tuple[str, np.dtype[Any], tuple[int, ...], str], ...]) -> Layout:
    return Layout(tuple(Field(n, "str" if d.kind in "UO" else d.name, shape, how) for n, d, shape, how in described))


def check_distinct(names: list[str]) -> None:
    """Refuse names that are equal, or equal but for letter case, which SQL engines cannot tell apart."""
    if len({name.casefold() for name in names}) == len(names):
        return
    seen: dict[str, str] = {}
    for name in names:
        other = seen.get(name.casefold())
        if other == name:
            raise DataError(f"duplicate key: {name!r} appears twice. Rename one of them.")
        if other is not None:
            raise DataError(f"{other!r} and {name!r} differ only in letter case. Rename one of them.")
        seen[name.casefold()] = name
