"""Whether other options would make something else of a source that the lake has already."""

import hashlib
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from ..schema.arrays import Columns, run_starts
from ..schema.block import Block, repeated
from ..schema.errors import DataError
from ..schema.format.index import StoredSource
from ..schema.format.segments import row_groups
from ..schema.ids import content_key, split_id
from ..schema.labels import Label
from ..schema.layout import TIME
from ..schema.storage import Store
from .options import Options
from .patterns import LabelPattern
from .report import Outcome, Reading
from .vocabulary import Vocabulary


@dataclass(frozen=True)
class _Digest:
    """Of one episode: equal `steps` mean equal steps, flags and final observation."""

    steps: tuple[Any, ...]
    labels: dict[str, Label]


def is_worth_a_look(stored: StoredSource, options: Options) -> bool:
    """The first release kept no options, so its sources are read again only when that is asked for."""
    return options.rescan or bool(_changed(stored, options)) or (options.replace and not stored.options)


def reread(
    stored: StoredSource,
    store: Store,
    read: Callable[[str], Iterator[Block]],
    vocabulary: Vocabulary,
    options: Options,
    outcome: Outcome,
) -> Generator[Block]:
    """What to stage of a known source: nothing, unless it is rescanned or replaced.

    `read(key)` gives its episodes under the present options, with ids that begin with `key`.
    """
    changed = _changed(stored, options)
    stays = f"it stays in the lake as it was read {f'with {changed}' if changed else 'before'}"
    # The first release read no clocks, and that alone must not change ids.
    old = _digests(stored.blocks(store), with_time=bool(stored.options))
    try:
        fitted = (vocabulary.fit(block, outcome.reading)[0] for block in read(stored.key))
        new = _digests(fitted, with_time=bool(stored.options))
    except DataError as error:
        if options.rescan:
            raise
        outcome.status, outcome.reading = "known", Reading()
        outcome.reading.warnings.update([f"{stays}. With the present options it is not read: {error}"] * bool(changed))
        return
    pattern = json.loads(stored.options or "{}").get("labels")
    from_path = LabelPattern(pattern).names if pattern else []
    same_steps = all(position in new and new[position].steps == digest.steps for position, digest in old.items())
    # Labels that were added since stay. A new pattern takes the place of the old one.
    lost = from_path if options.labels else []
    labels = {p: {name: value for name, value in d.labels.items() if name not in lost} for p, d in old.items()}
    is_same = same_steps and all(_are_equal(labels[p] | new[p].labels, old[p].labels) for p in old)
    if options.replace and not is_same:
        outcome.replaces = True
        if same_steps:
            for block in read(stored.key):
                positions = [split_id(name)[1] for name in block.about["episode_id"]]
                kept = np.flatnonzero([options.rescan or position in old for position in positions])
                yield _over(block, [labels.get(position, {}) for position in positions], pattern).take(kept)
        else:
            of_path = {name: value for name, value in next(iter(labels.values())).items() if name in from_path}
            key = content_key(hashlib.sha256(f"{stored.key} {options.as_json}".encode()).hexdigest())
            yield from (_over(block, [of_path] * len(block), pattern) for block in read(key))
        return
    if same_steps and options.rescan:
        yield from read(stored.key)
    else:
        outcome.status, outcome.reading = "known", Reading()
    if not is_same and (changed or not same_steps):
        outcome.reading.warnings.add(
            f"{stays}, though it would now be read otherwise. To read it again: --replace (replace=True)"
        )


def _changed(stored: StoredSource, options: Options) -> str:
    """The stored options that differ from the present ones. Leaving out `labels` asks for no change."""
    if stored.options in ("", options.as_json):
        return ""
    before, now = json.loads(stored.options), options.for_reading()
    names = [name for name in before | now if before.get(name) != now.get(name) and (name != "labels" or name in now)]
    return ", ".join(f"{name}={before.get(name)!r}" for name in names)


def _are_equal(first: dict[str, Label], second: dict[str, Label]) -> bool:
    return first.keys() == second.keys() and all(v == second[n] or v != v for n, v in first.items())


def _over(block: Block, labels: list[dict[str, Label]], pattern: str | None) -> Block:
    """The block with these labels wherever it has none of that name, and with the pattern that gave them."""
    names = dict.fromkeys(name for own in labels for name in own)
    older = {name: np.array([own.get(name) for own in labels], object) for name in names}
    options = ({"labels": pattern} if pattern else {}) | json.loads(block.about["options"][0])
    kept = repeated(json.dumps(options, sort_keys=True), len(block))
    return replace(block.with_about(options=kept), labels=older | block.labels)


def _digests(blocks: Iterable[Block], *, with_time: bool) -> dict[int, _Digest]:
    """By each episode's position in its source."""
    return {position: digest for block in blocks for position, digest in _of_block(block, with_time)}


def _of_block(block: Block, with_time: bool) -> Iterator[tuple[int, _Digest]]:
    ends, sums, about = np.cumsum(block.lengths), [0] * len(block), block.about
    for steps in row_groups(block):
        rows = _bytes({name: values for name, values in block.read(steps).items() if with_time or name != TIME})
        owners = np.searchsorted(ends, steps, side="right")
        starts = run_starts(owners)
        for owner, part in zip(owners[starts].tolist(), np.split(rows, starts[1:]), strict=True):
            sums[owner] = crc32(part, sums[owner])
    finals = _bytes(block.read_final(np.arange(len(block)))) if about["has_final"].any() else None
    for index, name in enumerate(about["episode_id"]):
        final = crc32(finals[index]) if finals is not None and about["has_final"][index] else None
        ending = about["length"][index], about["terminated"][index], about["truncated"][index]
        labels = {label: values[index] for label, values in block.labels.items() if values[index] is not None}
        yield (
            split_id(name)[1],
            _Digest((block.layout.id, with_time and block.clock, sums[index], final, *ending), labels),
        )


def _bytes(columns: Columns) -> NDArray[np.uint8]:
    """[rows, bytes], with a checksum in place of each text."""
    parts = []
    for values in columns.values():
        if values.dtype.kind in "UO":
            values = np.array([crc32(repr(row).encode()) for row in values.tolist()])
        parts.append(np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8))
    return np.hstack(parts)
