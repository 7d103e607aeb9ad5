"""A log's rows as episodes, with ids that stand for their values."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np

from ...schema.arrays import Columns, Indices
from ...schema.arrow import as_times
from ...schema.block import Block, repeated, rows_of
from ...schema.columns import reward_columns
from ...schema.ids import episode_id
from ...schema.layout import TIME, Layout
from ...schema.times import SECOND
from .rows import Rows


def episodes_of(rows: Rows, labels: Mapping[str, str], source: str) -> Block:
    """Every episode counts as truncated, since a building goes on when its log stops."""
    steps, count = np.flatnonzero(rows.is_step), len(rows.starts)

    def columns(role: str, chosen: Indices | slice) -> Columns:
        return {rule.column: values[chosen] for rule, values in rows.of_role(role)}

    def read(chosen: Indices) -> Columns:
        at = steps[chosen]
        at = slice(at[0], at[-1] + 1) if at[-1] - at[0] + 1 == len(at) else at
        rewards = {rule.key: values[at] for rule, values in rows.of_role("reward")}
        features = columns("obs", at) | columns("action", at) | reward_columns(rewards or None)
        return features | {TIME: as_times(rows.times[at], rows.clock)}

    layout = Layout.of(read(np.zeros(1, np.int64)))
    about = {
        "episode_id": np.array(_ids(rows, layout, labels), object),
        "source": repeated(source, count),
        "place": repeated("", count),
        "length": rows.ends - rows.starts,
        "terminated": np.zeros(count, bool),
        "truncated": np.ones(count, bool),
        "has_final": rows.has_final,
    }
    finals = rows_of(columns("obs", np.where(rows.has_final, rows.ends, 0)))
    return Block(
        layout, about, {name: repeated(value, count) for name, value in labels.items()}, read, finals, rows.clock
    )


def _ids(rows: Rows, layout: Layout, labels: Mapping[str, str]) -> list[str]:
    """An id stands for all that its episode holds. It begins with the log and the time, so that ids sort by those."""
    log = hashlib.sha256(json.dumps([layout.id, rows.clock, labels], sort_keys=True).encode())
    observed = len(rows.of_role("obs"))
    ids = []
    for start, end, has_final in zip(rows.starts.tolist(), rows.ends.tolist(), rows.has_final.tolist(), strict=True):
        digest, values = log.copy(), rows.values[:, start:end]
        # A long episode is not copied.
        parts = [row.data for row in values] if end - start > 512 else [values.tobytes()]
        for part in (rows.times[start:end].data, *parts, rows.values[:observed, end : end + has_final].tobytes()):
            digest.update(part)
        seconds = int(rows.times[start]) // SECOND + 2**38
        ids.append(episode_id(f"e{log.hexdigest()[:4]}{seconds:010x}{digest.hexdigest()[:14]}", 0))
    return ids
