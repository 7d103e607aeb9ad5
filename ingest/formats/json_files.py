"""JSON and JSON Lines: a record for each step, one for each episode, or arrays in one document."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.errors import DataError
from ..arrays import EPISODE_NAME_LABEL, Arrays, NotTrajectoriesError
from ..options import Options
from ..reading import Reading
from ..trees import leaves_of
from . import rllib
from .attributes import as_labels
from .base import Format
from .blame import blaming_the_file
from .compressed import open_bytes, suffixed_within
from .tables.records import Batch, CutShortError, batches, measure_json, record_table
from .tables.steps import check_names, concerning, steps_of
from .tables.table import Table

LINES_SUFFIXES = (".jsonl", ".ndjson")
SUFFIXES = (".json", *LINES_SUFFIXES)

_SEARCHED_BYTES = 1 << 20


def read(path: Path, options: Options, reading: Reading) -> Iterator[Table | list[Arrays]]:
    if options.every:
        yield load_json(path, options)
        return
    with _looking_into(path, options, reading):
        text = measure_json(path, options)
    with closing(batches(text)) as parsed:
        for runs in _runs(path, parsed, options, reading):
            for arrays in runs:
                _widen_measurements(arrays, reading)
            yield runs


def load_json(path: Path, options: Options) -> Table:
    with closing(batches(measure_json(path, options))) as parsed:
        first, values, is_document = _opened(parsed)
        records = _records_in(first)[0] if is_document else None
        if is_document and records is None:
            raise NotTrajectoriesError("it holds no list of records. Write one object for each row.")
        return record_table([_numbered(records)] if records else values, options.limits, by_line=not records)


@contextmanager
def _looking_into(path: Path, options: Options, reading: Reading) -> Iterator[None]:
    """A faulty file of settings is passed over. Any other may hold steps."""
    try:
        with blaming_the_file("JSON"):
            yield
    except (NotTrajectoriesError, CutShortError):
        raise
    except DataError as error:
        if not _holds_settings(path, options, reading):
            raise
        raise NotTrajectoriesError(str(error).partition("\n")[0]) from None


def _holds_settings(path: Path, options: Options, reading: Reading) -> bool:
    """Whether it has keys, of which none for observations holds a list or a table, or comes up again and again."""
    with ExitStack() as stack:
        start = open_bytes(path, options.limits, stack).read(_SEARCHED_BYTES)
    text = start.replace(b"\0", b"").decode("latin-1")
    found = re.findall(r"""["']([^"'\n]{1,100})["']\s*:\s*([\[{]?)""", text)
    recurring = [key for key, count in Counter(key for key, _ in found).items() if count > 1]
    nested = dict.fromkeys(key for key, bracket in found if bracket)
    roles = reading.naming.roles_if_any(nested)
    names_steps = "" in roles.obs or (roles.obs and roles.action) or reading.naming.recognised(recurring) > 1
    return bool(found) and len(start) < _SEARCHED_BYTES and not names_steps


def _opened(parsed: Iterator[Batch]) -> tuple[Any, Iterable[Batch], bool]:
    """The first value, all the values, and whether there is only that one."""
    head = list(itertools.islice(parsed, 1))
    if not (head and head[0][0]):
        raise NotTrajectoriesError("the file is empty. Write it again, or delete it.")
    if len(head[0][0]) == 1:
        head += itertools.islice(parsed, 1)
    return head[0][0][0], itertools.chain(head, parsed), len(head) == len(head[0][0]) == 1


def _runs(path: Path, parsed: Iterator[Batch], options: Options, reading: Reading) -> Iterable[list[Arrays]]:
    """The runs of steps, those that are in memory together in one list."""
    with _looking_into(path, options, reading):
        first, values, is_document = _opened(parsed)
        if rllib.is_batch(first):
            return ([arrays] for arrays in rllib.runs(values, options))
        records, beside = _records_in(first) if is_document else (None, {})
        if is_document and not (records and _is_step(records[0], options, reading)):
            return [reading.naming.screened(_with_gaps(first), options)]
        sample = records[0] if records else first
        if not (is_step := _is_step(sample, options, reading)):
            reading.naming.screened(_with_gaps(sample if isinstance(sample, dict) else [sample]), options)
        elif not records or len(records) > 1:
            check_names(list(leaves_of(sample, options.limits)), options, reading, needs_both=True)
    if not is_step:
        return _episodes(values, options, reading)
    table = record_table([_numbered(records)] if records else values, options.limits, by_line=not records)
    arrays = steps_of(table, options, reading)
    arrays.labels, notes = as_labels(beside)
    arrays.notes += notes
    return [[arrays]]


def _episodes(values: Iterable[Batch], options: Options, reading: Reading) -> Iterator[list[Arrays]]:
    reading.notes.add("each record is an episode; if each is one step, pass --time-axis 0 (time_axis=0)")
    names = map(str, itertools.count())
    for episodes, lines in values:
        runs = []
        for episode, line, name in zip(episodes, lines, names, strict=False):
            with concerning(f"line {line}:"):
                tree = _with_gaps(episode if isinstance(episode, dict) else [episode])
                found = reading.naming.screened(tree, options)
            runs += [replace(run, extent="episode", labels=run.labels | {EPISODE_NAME_LABEL: name}) for run in found]
        yield runs


def _numbered(records: list[Any]) -> Batch:
    return records, list(range(1, len(records) + 1))


def _records_in(document: Any) -> tuple[list[Any] | None, dict[str, Any]]:
    """A document's one list of objects, as pandas and web services lay it out, and what stands beside it."""

    def is_records(value: Any) -> bool:
        return isinstance(value, list) and bool(value) and isinstance(value[0], dict)

    if not isinstance(document, dict):
        return document if is_records(document) else None, {}
    names, rows = document.get("columns"), document.get("data")
    if _is_list_of(str, names) and _is_list_of(list, rows):
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]], {}
    columns = list(document.values())
    is_by_column = _is_list_of(dict, columns) and all(column.keys() == columns[0].keys() for column in columns)
    if is_by_column and len(columns) > 1 and "".join(columns[0]).isdigit():
        return [{name: column[key] for name, column in document.items()} for key in columns[0]], {}
    if _is_list_of(dict, columns) and "".join(document).isdigit():
        return columns, {}
    holders = [name for name, value in document.items() if is_records(value)]
    if len(holders) != 1:
        return None, {}
    return document[holders[0]], {name: value for name, value in document.items() if name != holders[0]}


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _is_step(record: Any, options: Options, reading: Reading) -> bool:
    """An episode has as many rewards as actions, and as many observations or one more. A step has one of each."""
    if not isinstance(record, dict):
        return False
    leaves = leaves_of(record, options.limits)
    roles = reading.naming.roles_if_any(leaves, is_table=True)
    if not (roles.obs and roles.action):
        return not any(isinstance(value, list) for value in leaves.values())
    obs, action, *reward = (
        leaves[next(iter(group.values()))] for group in (roles.obs, roles.action, roles.reward) if group
    )
    if options.time_axis == 0 or not all(isinstance(value, list) for value in (obs, action, *reward)):
        return True
    is_nested = any(isinstance(value[0], list) for value in (obs, action) if value)
    if reward:
        return not is_nested and not (len(reward[0]) == len(action) and len(obs) - len(action) in (0, 1))
    return not (is_nested and len(obs) - len(action) in (0, 1))


def _widen_measurements(arrays: Arrays, reading: Reading) -> None:
    """Many programs write 20.0 as 20, and a file must not get another layout for that. Images stay whole."""
    roles = reading.naming.roles_if_any([*arrays.fields, *arrays.unreadable], is_table=arrays.is_table)
    for name in (*roles.obs.values(), *roles.next_obs.values(), *roles.reward.values()):
        if isinstance(array := arrays.fields.get(name), np.ndarray) and array.dtype.kind == "i" and array.ndim < 3:
            arrays.fields[name] = array.astype(np.float64)


def _with_gaps(node: Any) -> Any:
    """JSON has no NaN, so most programs write null for a gap."""
    if isinstance(node, dict):
        return {key: np.nan if value is None else _with_gaps(value) for key, value in node.items()}
    if not isinstance(node, list):
        return node
    kinds = set(map(type, node))
    if kinds & {list, dict}:
        return [_with_gaps(item) for item in node]
    return [np.nan if item is None else item for item in node] if type(None) in kinds and str not in kinds else node


FORMAT = Format("json", suffixed_within(*SUFFIXES), read, signatures=())
