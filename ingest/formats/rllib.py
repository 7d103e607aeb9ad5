"""RLlib's offline JSON: a batch of steps on each line, in which episodes may begin, go on or be interleaved."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...schema.errors import DataError
from ..arrays import Arrays, Unreadable, whole
from ..options import Limits, Options
from ..trees import flatten
from .compressed import pieces
from .tables.records import Batch
from .unpickle import unpickle

_PACKED = "BCJNG"
"""How an LZ4 frame begins in base64."""
_AGENT = "agent_index"


def is_batch(record: Any) -> bool:
    return isinstance(record, dict) and record.get("type") in ("SampleBatch", "MultiAgentBatch")


def runs(values: Iterable[Batch], options: Options) -> Iterator[Arrays]:
    """The steps of each agent of each policy."""
    by_policy: dict[str | None, list[Arrays]] = {}
    size = 0
    for record, line in (pair for batch in values for pair in zip(*batch, strict=True)):
        if not is_batch(record):
            raise DataError(f"line {line} is not a batch of RLlib's, as the first is. Remove it.")
        for policy, columns in record.get("policy_batches", {None: record}).items():
            tree = {name: _unpacked(column, options.limits) for name, column in columns.items() if name != "type"}
            arrays = flatten(tree, options.limits)
            size += sum(whole(array).nbytes for array in arrays.fields.values() if array.ndim)
            options.limits.check_bytes(size)
            if any(array.ndim and len(array) for array in arrays.fields.values()):
                by_policy.setdefault(policy, []).append(arrays)
    for policy, parts in by_policy.items():
        yield from _by_agent(replace(_joined(parts), labels={} if policy is None else {"policy_id": policy}))


def _unpacked(column: Any, limits: Limits) -> Any:
    """`compress_columns`, by default the observations, are pickled and compressed."""
    if not (isinstance(column, str) and column.startswith(_PACKED)):
        return column
    with pa.CompressedInputStream(pa.BufferReader(base64.b64decode(column)), "lz4") as file:
        content = b"".join(pieces(file, limits))
    if not content.startswith(b"\x80"):
        return Unreadable("was packed by an early RLlib. Write it again with output_compress_columns=[].")
    return unpickle(content, limits)


def _joined(parts: list[Arrays]) -> Arrays:
    joined = Arrays(
        {}, rows_are_steps=True, unreadable={name: cause for part in parts for name, cause in part.unreadable.items()}
    )
    for name in dict.fromkeys(name for part in parts for name in part.fields if name not in joined.unreadable):
        columns: list[Any] = [part.fields.get(name) for part in parts]
        if all(column is not None and column.ndim for column in columns) and len({c.shape[1:] for c in columns}) == 1:
            joined.fields[name] = np.concatenate(columns)
        else:
            joined.unreadable[name] = "is missing from some batches, or changes its shape. Write those apart."
    return joined


def _by_agent(arrays: Arrays) -> Iterator[Arrays]:
    """Agents that share a policy also share each episode's id."""
    agents = whole(arrays.fields[_AGENT]) if _AGENT in arrays.fields else np.zeros(0)
    if len(distinct := np.unique(agents)) < 2:
        yield arrays
        return
    stepwise = {name: whole(array) for name, array in arrays.fields.items() if len(array) == len(agents)}
    for agent in distinct.tolist():
        fields = arrays.fields | {name: array[agents == agent] for name, array in stepwise.items()}
        yield replace(arrays, fields=fields, labels=arrays.labels | {"agent": agent})
