"""`ReplayBuffer`: a ring of named arrays, uniform or prioritized."""

import json
import operator
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.arrays import Columns, Indices
from ...schema.arrow import from_arrow, to_arrow
from ...schema.columns import to_numpy
from ...schema.errors import DataError, check_version, optional_number
from ...schema.storage.local import replacing
from .packing import RowFormat
from .priorities import SumTree
from .source import CHUNK_BYTES, ReplaySource, check_sample

if TYPE_CHECKING:
    from ..pytorch.tensors import Tensors

FORMAT_VERSION = 1
PRIORITY_KEYS = ("index", "weight")
_FIRST_ROWS = 1024
_BETA = 0.4


class ReplayBuffer(ReplaySource):
    """Rows in memory, to sample from. One thread may add while another samples.

    The first row fixes the fields, dtypes and shapes. A bad row changes nothing. `buffer[i]` is the row in slot i.

    Args:
        capacity: When the buffer is full, a new row replaces the oldest. With no capacity it grows.
        alpha: Draw rows by priority ** alpha. A new row gets the highest priority so far. Numba, if it is installed,
            makes this faster.
        beta: With `alpha`, the exponent of a sample's importance weights.
    """

    def __init__(
        self, capacity: int | None = None, *, seed: int = 0, alpha: float | None = None, beta: float = _BETA
    ) -> None:
        self.capacity = optional_number("capacity", capacity)
        if not (alpha is None or alpha >= 0) or not beta >= 0:
            raise ValueError(f"alpha and beta must not be negative, but they are {alpha!r} and {beta!r}.")
        if alpha is None and beta != _BETA:
            raise ValueError("beta corrects for priorities, which this buffer has none of. Pass alpha=0.6 as well.")
        self.alpha, self.beta = alpha, beta
        self._rng = np.random.default_rng(seed)
        self._lock = threading.Lock()
        self._format: RowFormat | None = None
        self._added = 0
        self._tree = SumTree(np.zeros(0))
        self._highest = 1.0
        self._in_tree = 0
        self._use(np.empty(0, np.uint8))

    def _use(self, rows: NDArray[Any]) -> None:
        self._rows, self._slots = rows, len(rows)
        self._bytes = rows.view(np.uint8).data
        self._opaque = rows.view(f"V{rows.itemsize}")

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            left_out = ("_lock", "_bytes", "_opaque", "_format", "_worker_passes")
            state = {k: v for k, v in self.__dict__.items() if k not in left_out}
            return state | {"_rows": self._rows[: len(self)].copy(), "_slots": self._slots}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
        self._format = RowFormat(self._rows.dtype) if self._rows.dtype.names else None
        self._use(np.concatenate([self._rows, np.zeros(self._slots - len(self._rows), self._rows.dtype)]))

    def _follow_rank(self) -> None:
        """Each rank fills a buffer of its own. Only a `Mix` moves its draws."""

    def _reseed(self, seed: int) -> None:
        super()._reseed(seed)
        self._lock = threading.Lock()  # The fork may have caught it held.

    def __len__(self) -> int:
        return min(self._added, self._slots)

    def __repr__(self) -> str:
        fields = list(self._format.names) if self._format else []
        return f"ReplayBuffer({len(self):,} rows, capacity={self.capacity}, fields={fields}, alpha={self.alpha})"

    def add(self, /, **fields: Any) -> None:
        """Add a copy of one row."""
        with self._lock:
            row_format = self._format or RowFormat.of(fields, batched=False)
            row = row_format.pack(fields)
            if self._added >= self._slots and self._slots != self.capacity:
                self._make_room(row_format, 1)
            start = self._added % self._slots * len(row)
            self._bytes[start : start + len(row)] = row
            self._added += 1

    def extend(self, /, **fields: Any) -> None:
        """Add many rows, exactly as if each had been added in turn."""
        if fields and all(hasattr(value, "__len__") and np.ndim(value) and not len(value) for value in fields.values()):
            return
        with self._lock:
            row_format = self._format or RowFormat.of(fields, batched=True)
            columns = row_format.conform(fields)
            count = len(columns[row_format.names[0]])
            if self._added + count > self._slots and self._slots != self.capacity:
                self._make_room(row_format, count)
            done = max(0, count - self._slots)
            while done < count:
                start = (self._added + done) % self._slots
                run = min(count - done, self._slots - start)
                for name, column in columns.items():
                    self._rows[name][start : start + run] = column[done : done + run]
                done += run
            self._added += count

    def _make_room(self, row_format: RowFormat, count: int) -> None:
        if self.alpha is not None and (clash := set(PRIORITY_KEYS) & set(row_format.names)):
            raise ValueError(f"Prioritized samples have their own {clash.pop()!r}. Give that field another name.")
        rows = np.zeros(self.capacity or max(_FIRST_ROWS, 2 * self._slots, self._added + count), row_format.dtype)
        if self._added:
            rows[: self._added] = self._rows[: self._added]
        if self.alpha is not None:
            self._tree = SumTree(np.pad(self._tree.leaves[: self._added], (0, len(rows) - self._added)))
        self._format = row_format
        self._use(rows)

    def __getitem__(self, index: int) -> "Tensors":
        """The row in this slot. Slots are reused in turn once the buffer is full."""
        with self._lock:
            if not -len(self) <= operator.index(index) < len(self):
                raise IndexError(f"Row {index} is outside this buffer of {len(self):,} rows.")
            rows = self._taken(np.array([index % len(self)]))
        return self._tensors({name: array[0, ...] for name, array in rows.items()})

    def sample(self, n: int, *, replace: bool = True) -> "Tensors":
        """A dict of tensors with `n` rows.

        With `alpha` it also has `index` and `weight`. The weight is (N * P) ** -beta, divided by the largest in the
        batch.
        """
        with self._lock:
            if self.alpha is None:
                return self._tensors(self._taken(self._draw(n, min(self._added, self._slots), replace)))
            index = self._draw_by_priority(n, replace)
            batch, odds = self._taken(index), self._tree.leaves[index]
        weights = ((odds[odds.argmin()] / odds) ** self.beta).astype(np.float32)
        return self._tensors(batch | {"index": index, "weight": weights})

    def _taken(self, index: Indices) -> Columns:
        return self._format.take(self._opaque, index) if self._format else {}

    def _draw_by_priority(self, n: int, replace: bool) -> NDArray[np.int64]:
        check_sample(self, n, len(self), replace)
        self._enter_new_rows()
        if replace and self._tree.has_mass:
            return self._tree.find(self._rng.random((self._tree.depth, n)))
        odds = self._tree.leaves[: len(self)]
        if np.count_nonzero(odds) < n:
            raise ValueError(
                f"Only {np.count_nonzero(odds):,} rows have a priority above zero. Add a small constant to them."
            )
        return self._rng.choice(len(odds), n, replace=False, p=odds / odds.sum())

    def _enter_new_rows(self) -> None:
        """Put off until now, since the tree takes many rows as fast as one."""
        if self._in_tree < self._added:
            self._tree.set(
                np.arange(max(self._in_tree, self._added - self._slots), self._added) % self._slots, self._highest
            )
            self._in_tree = self._added

    def update_priorities(self, index: Any, priorities: Any) -> None:
        """Set the priorities of the rows that a sample's `index` names. A row of priority zero is never drawn."""
        if self.alpha is None:
            raise ValueError("This buffer is not prioritized. Make it with ReplayBuffer(..., alpha=0.6).")
        slots, values = to_numpy(index).reshape(-1), to_numpy(priorities).astype(np.float64).reshape(-1)
        if len(slots) != len(values):
            raise ValueError(f"There are {len(slots):,} indices but {len(values):,} priorities.")
        if not len(slots):
            return
        # argmax is several times faster than max, and also finds a NaN.
        highest = values.argmax()
        if not (values[values.argmin()] >= 0 and values[highest] < np.inf):
            raise ValueError("Priorities must be finite and not negative, such as absolute TD errors.")
        with self._lock:
            if slots.dtype.kind not in "iu" or slots[slots.argmin()] < 0 or slots[slots.argmax()] >= len(self):
                raise ValueError(f"Indices must be whole numbers from 0 to {len(self) - 1}.")
            self._enter_new_rows()
            values = values**self.alpha if self.alpha else np.sign(values)
            self._tree.set(slots.astype(np.int64, copy=False), values)
            self._highest = max(self._highest, float(values[highest]))

    def _chunks(self) -> Iterator[Columns]:
        """Every row once."""
        stride = max(1, CHUNK_BYTES // self._rows.itemsize)
        for start in range(0, len(self), stride):
            with self._lock:
                chunk = self._taken(np.arange(start, min(start + stride, len(self))))
            yield chunk

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an Arrow IPC file with a column per field. It holds the generator and the priorities too."""
        with self._lock, replacing(path) as draft:
            names, rows = self._format.names if self._format else (), self._rows[: len(self)]
            if self.alpha is not None:
                self._enter_new_rows()
            state = {
                "format": FORMAT_VERSION,
                "settings": {"capacity": self.capacity, "alpha": self.alpha, "beta": self.beta},
                "shapes": {name: rows.dtype[name].shape for name in names},
                "added": self._added,
                "slots": self._slots,
                "highest": self._highest,
                "generator": self._rng.bit_generator.state,
            }
            columns = {name: rows[name] for name in names}
            columns |= {} if self.alpha is None else {"weight": self._tree.leaves[: len(rows)]}
            empty = pa.record_batch({name: to_arrow(column[:0]) for name, column in columns.items()})
            stride = max(1, CHUNK_BYTES // rows.itemsize)
            schema = empty.schema.with_metadata({"trajlake": json.dumps(state)})
            # Given a path, the writer would leave the file open, and Windows could not rename it.
            with pa.OSFile(str(draft), "wb") as file, pa.ipc.new_file(file, schema) as writer:
                for start in range(0, len(rows), stride):
                    chunk = {name: to_arrow(column[start : start + stride]) for name, column in columns.items()}
                    writer.write_batch(pa.record_batch(chunk))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "ReplayBuffer":
        """A buffer that goes on exactly as the saved one would have."""
        with pa.OSFile(os.fspath(path)) as file:
            try:
                table = pa.ipc.open_file(file).read_all()
                state = json.loads(table.schema.metadata[b"trajlake"])
            except (pa.ArrowException, OSError, KeyError, TypeError):
                raise DataError(f"{path}: not a whole saved ReplayBuffer. Make one with ReplayBuffer.save.") from None
        check_version(os.fspath(path), state["format"], FORMAT_VERSION)
        buffer = cls(state["settings"]["capacity"], alpha=state["settings"]["alpha"])
        buffer.beta = state["settings"]["beta"]
        for batch in table.to_batches():
            buffer.extend(**{name: from_arrow(batch[name], tuple(shape)) for name, shape in state["shapes"].items()})
        if buffer.alpha is not None and len(buffer):
            # The tree's shape decides how draws are used, so it must be as wide as it was.
            buffer._use(np.resize(buffer._rows, state["slots"]))
            buffer._tree = SumTree(np.pad(from_arrow(table["weight"]), (0, state["slots"] - len(buffer))))
        buffer._added = buffer._in_tree = state["added"]
        buffer._highest, buffer._rng.bit_generator.state = state["highest"], state["generator"]
        return buffer
