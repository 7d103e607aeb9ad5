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
from ..schema.frames import identity
from ..schema.ids import content_key, split_id
from ..schema.labels import Label
from ..schema.layout import TIME
from ..schema.storage import Store
from .options import Options
from .patterns import LabelPattern
from .report import Outcome
from .vocabulary import Vocabulary


@dataclass(frozen=True)
class _Digest:
    """Of one episode: equal `steps` mean equal steps, flags and final observation."""

    steps: tuple[Any, ...]
    labels: dict[str, Label]


def is_worth_a_look(stored: StoredSource, options: Options) -> bool:
    """A dry run reads a known source to show its plan."""
    return options.rescan or options.replace or options.dry_run or bool(_changed(stored, options))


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
    changed, is_asked = _changed(stored, options), options.replace or options.rescan
    # Format 1 kept no options and no clocks, and the lack of a clock alone must not change ids.
    with_time = bool(stored.options)
    try:
        new = _digests((vocabulary.fit(block, outcome.reading)[0] for block in read(stored.key)), with_time=with_time)
    except DataError:
        # Options that say nothing new, as when an answer is left out, ask for no other reading.
        if is_asked or changed.keys() & options.for_reading().keys():
            raise
        outcome.status, outcome.reading.cast = "known", None
        return
    if outcome.reading.is_doubtful:
        return
    old = _digests(stored.blocks(store), with_time=with_time)
    same_steps = all(position in new and new[position].steps == digest.steps for position, digest in old.items())
    labels = _staying_labels(stored, old, options)
    is_same = same_steps and all(_are_equal(labels[p] | new[p].labels, old[p].labels) for p in old)
    if options.replace and not is_same:
        outcome.replaces = True
        yield from _replacing(stored, read, labels, options, keeps_ids=same_steps)
    elif not is_same and (changed or (options.rescan and not same_steps)):
        raise _read_otherwise(changed)
    elif options.rescan:
        yield from read(stored.key)
    else:
        outcome.status = "known"


def have_like_steps(first: list[Block], second: list[Block]) -> bool:
    """Whether the observations, actions and rewards agree, as far as another kind of file keeps their digits."""

    def numbers(block: Block) -> NDArray[np.float64]:
        columns = block.read(np.arange(block.step_count))
        chosen = (values for name, values in columns.items() if name.startswith(("obs_", "action_", "reward_")))
        return np.hstack([values.reshape(block.step_count, -1) for values in chosen], dtype=np.float64).reshape(-1)

    one, other = (np.concatenate([np.zeros(0), *map(numbers, blocks)]) for blocks in (first, second))
    return len(one) == len(other) and np.allclose(one, other, rtol=1e-4, atol=1e-6, equal_nan=True)


def _read_otherwise(changed: dict[str, Any]) -> DataError:
    before = f"with {', '.join(f'{name}={value!r}' for name, value in changed.items())}" if changed else "before"
    return DataError(
        f"the lake has it as it was read {before}, and it would now be read otherwise. To read it again: --replace "
        "(replace=True)"
    )


def _pattern(stored: StoredSource) -> LabelPattern | None:
    text = json.loads(stored.options or "{}").get("labels")
    return LabelPattern(text) if text else None


def _staying_labels(stored: StoredSource, old: dict[int, _Digest], options: Options) -> dict[int, dict[str, Label]]:
    """By position. Labels that were added since stay, but a new pattern takes the place of the old one."""
    lost = pattern.names if options.labels and (pattern := _pattern(stored)) else []
    return {position: {n: v for n, v in digest.labels.items() if n not in lost} for position, digest in old.items()}


def _replacing(
    stored: StoredSource,
    read: Callable[[str], Iterator[Block]],
    labels: dict[int, dict[str, Label]],
    options: Options,
    *,
    keeps_ids: bool,
) -> Iterator[Block]:
    """With the same steps, episodes keep their ids and labels. With others, only the labels from the path stay."""
    text, from_path = (pattern.text, pattern.names) if (pattern := _pattern(stored)) else (None, [])
    if not keeps_ids:
        of_path = {name: value for name, value in next(iter(labels.values())).items() if name in from_path}
        key = content_key(hashlib.sha256(f"{stored.key} {options.as_json}".encode()).hexdigest())
        yield from (_over(block, [of_path] * len(block), text) for block in read(key))
        return
    for block in read(stored.key):
        positions = [split_id(name)[1] for name in block.about["episode_id"]]
        kept = np.flatnonzero([options.rescan or position in labels for position in positions])
        yield _over(block, [labels.get(position, {}) for position in positions], text).take(kept)


def _changed(stored: StoredSource, options: Options) -> dict[str, Any]:
    """The stored options that differ from the present ones. Leaving out `labels` asks for no change."""
    if stored.options in ("", options.as_json):
        return {}
    before, now = json.loads(stored.options), options.for_reading()
    names = [name for name in before | now if before.get(name) != now.get(name) and (name != "labels" or name in now)]
    return {name: before.get(name) for name in names}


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
    for values in map(identity, columns.values()):
        if values.dtype.kind in "UO":
            values = np.array([crc32(repr(row).encode()) for row in values.tolist()])
        parts.append(np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8))
    return np.hstack(parts)
