"""One pass over a selection's steps, for what the stored statistics cannot tell."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Columns, Indices
from ..schema.arrow import from_arrow
from ..schema.format.files import StepReader
from ..schema.layout import Field
from .snapshot import Part, Snapshot
from .stats import feature_names, layouts_of

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Survey:
    digests: NDArray[np.uint64]
    """By episode: equal where observations, actions and rewards are."""
    repeats: int
    """Steps whose whole action is the one before."""
    followers: int
    """Steps that have one before."""
    common: dict[str, Counter[float]]
    """By feature, counts of values that are the median of some row group. A value that dominates must be among them."""


def step_chunks(snapshot: Snapshot, part: Part, fields: Sequence[Field]) -> Iterator[tuple[Columns, Indices, Indices]]:
    """These columns a row group at a time, with each row's episode (its place among the chosen) and step."""
    ends, done = np.cumsum(part.lengths), 0
    reader = StepReader(snapshot.store, part.segment.steps, part.layout)
    for table, inside in reader.groups(part.step_rows(), [field.name for field in fields]):
        rows = done + np.arange(len(inside))
        owners, done = np.searchsorted(ends, rows, side="right"), done + len(inside)
        columns = {field.name: from_arrow(table[field.name], field.shape)[inside] for field in fields}
        yield columns, part.chosen[owners], rows - (ends - part.lengths)[owners]


def survey(snapshot: Snapshot, parts: Sequence[Part]) -> Survey:
    result = Survey(np.zeros(sum(len(part.chosen) for part in parts), np.uint64), 0, 0, {})
    names = feature_names(layouts_of(parts))
    for part in parts:
        fields = [field for field in part.layout.fields if field.role != "extra"]
        pooled = dict(zip((field.name for field in part.layout.features), names[part.layout.id], strict=True))
        last: Columns = {}
        for columns, episodes, steps in step_chunks(snapshot, part, fields):
            np.add.at(result.digests, episodes, _row_digests(columns, steps))
            repeated = steps > 0
            result.followers += int(repeated.sum())
            for name, values in columns.items():
                if name.startswith("action_"):
                    before = np.concatenate([last.get(name, values[:1]), values[:-1]])
                    repeated &= (values == before).reshape(len(values), -1).all(axis=1)
                    last[name] = values[-1:]
                if name in pooled:
                    middle = np.sort(values[:: 1 + len(values) // 99])
                    value = middle[len(middle) // 2]
                    if np.isfinite(value):
                        result.common.setdefault(pooled[name], Counter())[float(value)] += int((values == value).sum())
            result.repeats += int(repeated.sum())
    return result


def _stirred(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _ODD
    return bits


def _row_digests(columns: Columns, steps: Indices) -> NDArray[np.uint64]:
    """Columns are summed, so their order and dtypes do not matter; names and step numbers do."""
    total = _stirred(steps.astype(np.uint64) + _ODD)
    for name, values in columns.items():
        salt = np.uint64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]))
        total += _stirred(_bits(values) ^ salt)
    return _stirred(total)


def _bits(values: NDArray[Any]) -> NDArray[np.uint64]:
    if values.ndim == 1:
        return values.astype(np.float64).view(np.uint64)
    return np.frombuffer(b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in values), np.uint64)
