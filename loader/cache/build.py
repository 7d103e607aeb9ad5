"""What a cache file holds, and how it is made from a segment. No polars: this may run in a forked worker.

Each episode takes one row more than it has steps. That row holds the final observation (NaN if there is none) and
zeros otherwise.
"""

import hashlib
import json
import math
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...schema.arrays import Columns
from ...schema.arrow import from_arrow, to_arrow
from ...schema.errors import DataError
from ...schema.format.files import open_checked, read_columns, read_finals
from ...schema.format.manifest import Segment
from ...schema.layout import Field, Layout
from ...schema.storage import Store
from ..returns import returns_to_go

_VERSION = 1
_IN_MEMORY_BYTES = 256 << 20
_TRANSPOSE_ROWS = 2048


class Variant(NamedTuple):
    """The default holds all that most loaders read. Others hold only returns of another kind, or one extra."""

    gamma: float = 1.0
    horizon: int | None = None
    extra: str | None = None

    def columns(self, layout: Layout) -> dict[str, Field]:
        """By name. `ahead` is the undiscounted return-to-go of the objectives' sum."""
        if self.extra:
            return {field.name: field for field in layout.fields if field.name == self.extra}
        objectives = len(layout.objectives)
        widths = {"rtg": objectives, "total_rtg": min(objectives, 1)}
        if self != BASE:
            return {name: Field(name, "float32", (width,)) for name, width in widths.items() if width}
        widths |= {"obs": len(layout.obs_keys), "action": len(layout.action_keys)}
        widths |= {"reward": objectives, "total_reward": min(objectives, 1)}
        columns = {name: Field(name, "float32", (width,)) for name, width in widths.items() if width}
        if objectives:
            columns["ahead"] = Field("ahead", "float64", (1,))
        return columns | {field.name: field for field in layout.tensors}


BASE = Variant()


@dataclass(frozen=True)
class CacheFile:
    store: Store
    segment: Segment
    layout: Layout
    variant: Variant

    @cached_property
    def stem(self) -> str:
        """Keyed by content, so nothing stale can be served and copies of a lake share their cache."""
        return _digest([_VERSION, self.segment.steps.sha256, self.segment.details.sha256])[:24]

    @cached_property
    def name(self) -> str:
        return self.stem + _digest(self.variant)[:8]

    @property
    def rows(self) -> int:
        return self.segment.step_count + self.segment.episode_count

    @property
    def size(self) -> int:
        return self.rows * sum(field.step_bytes for field in self.variant.columns(self.layout).values())

    def write(self, target: Path, scratch: Path) -> None:
        """`scratch` is where a remote steps file may be put meanwhile."""
        arrays = {name: self._zeros(field, target.parent) for name, field in self.variant.columns(self.layout).items()}
        with open_checked(self.store, self.segment.steps, scratch) as handle:
            has_gaps = self._fill(pq.ParquetFile(handle), arrays)
        # Arrow packs bools into bits, which cannot be gathered.
        flat = {name: (a.view(np.uint8) if a.dtype == bool else a).reshape(self.rows, -1) for name, a in arrays.items()}
        batch = pa.record_batch({name: to_arrow(array) for name, array in flat.items()})
        schema = batch.schema.with_metadata({"gaps": str(int(has_gaps))})
        with pa.OSFile(str(target), "wb") as sink, pa.ipc.new_file(sink, schema) as writer:
            writer.write_batch(batch)

    def _zeros(self, field: Field, folder: Path) -> NDArray[Any]:
        shape = (self.rows, math.prod(field.shape))
        if self.rows * field.step_bytes < _IN_MEMORY_BYTES:
            return np.zeros(shape, field.dtype)
        with tempfile.TemporaryFile(dir=folder) as backing:
            return np.memmap(backing, field.dtype, "w+", shape=shape)

    def _fill(self, parquet: pq.ParquetFile, arrays: Columns) -> bool:
        """Returns whether any observation is missing."""
        layout = self.layout
        vectors = {role: layout.scalars(role) for role in ("obs", "action") if role in arrays}
        own = [field for field in layout.fields if field.name in arrays]
        rewarded = layout.scalars("reward") if "rtg" in arrays else ()
        names = [field.name for group in (*vectors.values(), own, rewarded) for field in group]
        rewards: dict[str, list[NDArray[Any]]] = {field.key: [] for field in rewarded}
        placed, steps_seen, episodes_seen, has_gaps = [], 0, 0, False
        for group in range(parquet.num_row_groups):
            table = read_columns(parquet, group, ["step", *names])
            episodes = episodes_seen + np.cumsum(from_arrow(table["step"]) == 0)
            rows = steps_seen + np.arange(table.num_rows) + episodes - 1
            steps_seen, episodes_seen = steps_seen + table.num_rows, int(episodes[-1])
            placed.append(rows)
            for role, fields in vectors.items():
                has_gaps |= self._interleave(fields, [from_arrow(table[f.name]) for f in fields], arrays[role], rows)
            for field in own:
                arrays[field.name][rows] = from_arrow(table[field.name], field.shape).reshape(len(rows), -1)
            for field in rewarded:
                rewards[field.key].append(from_arrow(table[field.name]))
        rows = np.concatenate(placed)
        ends = np.append(np.flatnonzero(np.diff(rows) > 1) + 1, len(rows))
        if rewards:
            self._fill_rewards({key: np.concatenate(parts) for key, parts in rewards.items()}, arrays, rows, ends)
        if self.variant == BASE:
            self._fill_finals(arrays, rows[ends - 1] + 1)
        return has_gaps

    def _interleave(
        self, fields: tuple[Field, ...], columns: list[NDArray[Any]], target: NDArray[Any], rows: NDArray[np.int64]
    ) -> bool:
        """Write columns as rows of float32, and say whether any value is not finite."""
        with np.errstate(over="ignore"):
            narrowed = np.array(columns, np.float32)
        finite = [bool(np.isfinite(row).all()) for row in narrowed]
        for field, column, narrow, is_finite in zip(fields, columns, narrowed, finite, strict=True):
            overflows = not is_finite and (np.isfinite(column) & ~np.isfinite(narrow)).any()
            if overflows or (field.role == "action" and field.is_discrete and (narrow != column).any()):
                raise self._too_large(field.name)
        # In pieces that stay in the processor's cache.
        for start in range(0, len(rows), _TRANSPOSE_ROWS):
            target[rows[start : start + _TRANSPOSE_ROWS]] = narrowed[:, start : start + _TRANSPOSE_ROWS].T
        return not all(finite)

    def _fill_rewards(
        self, rewards: Columns, arrays: Columns, rows: NDArray[np.int64], ends: NDArray[np.int64]
    ) -> None:
        lengths, objectives = np.diff(ends, prepend=0), self.layout.objectives
        for key, values in rewards.items():
            to_go = returns_to_go(values, lengths, self.variant.gamma, self.variant.horizon)
            if max(np.abs(to_go).max(), np.abs(values.astype(np.float64)).max()) > np.finfo(np.float32).max:
                raise self._too_large(f"reward_{key}")
            places = [("", objectives.index(key))] if key in objectives else []
            for prefix, column in places + ([("total_", 0)] if key == "total" else []):
                arrays[f"{prefix}rtg"][rows, column] = to_go
                if "reward" in arrays:
                    arrays[f"{prefix}reward"][rows, column] = values
            if places and "ahead" in arrays:
                arrays["ahead"][rows, 0] += to_go

    def _too_large(self, name: str) -> DataError:
        return DataError(
            f"{self.store.address(self.segment.steps.path)}: {name!r} has values too large for the loader's float32. "
            "Rescale it at the source, or ingest without it (--key ignore=...)."
        )

    def _fill_finals(self, arrays: Columns, rows: NDArray[np.int64]) -> None:
        has_final, finals = read_finals(self.store, self.segment, self.layout)
        if "obs" in arrays:
            fields = self.layout.scalars("obs")
            if finals:
                self._interleave(fields, [finals[field.name] for field in fields], arrays["obs"], rows)
            arrays["obs"][rows[~has_final]] = np.nan
        for name in finals.keys() & arrays.keys():
            arrays[name][rows] = finals[name].reshape(len(rows), -1)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
