"""JSON and JSON Lines as Python values, and records of one step each as a table."""

import itertools
import json
import re
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ....schema.errors import DataError
from ...arrays import as_text
from ...options import Limits, Options
from ...trees import leaves_of
from ..text import TextFile, measure_text
from .strings import tidied
from .table import Table

VALUE_BYTES = 256 << 20
"""The most for a line, or for a file that is one value: parsed, it takes several times as much memory."""

Batch = tuple[list[Any], list[int]]
"""Values, and the line on which each begins."""

_BATCH_CHARACTERS = 1 << 20
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_FILLED = re.compile(r"[^\s\ufeff]")


class CutShortError(DataError):
    """The file ends within a value. `whole` are those before it, if it is only half a last line."""

    def __init__(self, line: int, whole: Batch | None = None) -> None:
        super().__init__(f"it is cut short: the value that begins on line {line} never ends. Write or copy it again.")
        self.line, self.whole = line, whole


def measure_json(path: Path, options: Options) -> TextFile:
    return measure_text(path, options, VALUE_BYTES)


def batches(text: TextFile) -> Generator[Batch]:
    """The values of a file, whether it has one a line, a single one, or several spread over lines."""
    with text.open() as file:
        line = 1
        while lines := file.readlines(_BATCH_CHARACTERS):
            filled = {number: content for number, content in enumerate(lines, line) if _FILLED.search(content)}
            if line == 1 and filled and not re.search(r"[\]}]\s*$", next(iter(filled.values()))[-200:]):
                yield _spread_values("".join(lines) + file.read(VALUE_BYTES), text.limits)
                return
            try:
                if filled:
                    yield _line_values(filled, text.limits)
            except CutShortError as error:
                if error.whole and error.whole[0]:
                    yield error.whole
                raise
            line += len(lines)


def _line_values(lines: dict[int, str], limits: Limits) -> Batch:
    joined = ",".join(lines.values()).removeprefix("\ufeff")
    _check_depth(joined, limits)
    try:
        # One call for many lines is three times as fast.
        if len(values := json.loads(f"[{joined}]")) == len(lines):
            return values, list(lines)
    except json.JSONDecodeError:
        pass
    first = next(iter(lines))
    return _spread_values("".join(lines.get(number, "\n") for number in range(first, max(lines) + 1)), limits, first)


def _spread_values(content: str, limits: Limits, line: int = 1) -> Batch:
    if len(content) > VALUE_BYTES:
        raise DataError(
            f"it is one JSON value of more than the limit of {VALUE_BYTES:,} bytes. Write JSON Lines, with a step or "
            "an episode on each line."
        )
    _check_depth(content, limits)
    decoder, values, lines, start, end, first = json.JSONDecoder(), [], [], 0, 0, line
    while found := _FILLED.search(content, end):
        line, start = line + content.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            rest = _STRING.sub("", content[start:]).partition('"')[0]
            is_last_line = "\n" not in content[error.pos :].rstrip()
            if is_last_line and rest.count("[") + rest.count("{") > rest.count("]") + rest.count("}"):
                raise CutShortError(line, None if "\n" in content[start:] else (values, lines)) from None
            near = " ".join(content[max(error.pos - 15, 0) : error.pos + 15].split())
            raise DataError(
                f"line {first + error.lineno - 1} is not valid JSON near {near!r} ({error.msg}). It may be cut "
                "short, or have a comment, single quotes or a comma too many. Correct it."
            ) from None
        values.append(value)
        lines.append(line)
    return values, lines


def _check_depth(content: str, limits: Limits) -> None:
    """The parser recurses, so this comes first. Brackets within strings are discounted only if that would matter."""

    def depth(text: str) -> int:
        changes = np.frombuffer(text.encode(errors="replace").translate(_DEPTH_CHANGES, _NOT_BRACKETS), np.int8)
        return int(changes.cumsum(dtype=np.int32).max(initial=0)) - 1

    if depth(content) > limits.nesting:
        limits.check_nesting(depth(_STRING.sub("", content)))


def record_table(records: Iterable[Batch], limits: Limits, *, by_line: bool) -> Table:
    """A column for each key, with "parent/child" for nested ones, and null where a record lacks it."""
    chunks: dict[str, list[pa.Array]] = {}
    lines: list[Any] = []
    table = Table({}, (), by_line=by_line)

    def whole_records() -> Iterable[Batch]:
        try:
            yield from records
        except CutShortError as error:
            if error.whole is None:
                raise
            table.cut_off = error.line

    for values, numbers in whole_records():
        if (
            odd := next((n for value, n in zip(values, numbers, strict=True) if type(value) is not dict), None)
        ) is not None:
            raise DataError(f"{'line' if by_line else 'item'} {odd} is not an object like the others. Remove it.")
        if dict in set(map(type, itertools.chain.from_iterable(map(dict.values, values)))):
            values = [leaves_of(value, limits) for value in values]
        for key in dict.fromkeys(itertools.chain.from_iterable(values)):
            chunks.setdefault(key, [pa.nulls(sum(map(len, lines)))])
        limits.check_features(len(chunks) // 2)
        limits.check_bytes(8 * len(chunks) * (sum(map(len, lines)) + len(values)))
        for key, parts in chunks.items():
            parts.append(_column([value.get(key) for value in values]))
        lines.append(np.array(numbers, np.int64))
    joined = ((key, _joined(parts)) for key, parts in chunks.items())
    table.columns = {key: tidied(column) if column.type == pa.string() else column for key, column in joined}
    table.lines = np.concatenate(lines or [[]])
    return table


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return _as_strings(values)


def _as_strings(values: list[Any]) -> pa.Array:
    """Numbers mixed with words, such as "unavailable", are then read as those in a CSV are."""
    texts = (
        value if value is None else as_text(value if isinstance(value, str) else json.dumps(value)) for value in values
    )
    return pa.array(texts, pa.string())


def _joined(parts: list[pa.Array]) -> pa.ChunkedArray:
    try:
        return pa.concat_tables([pa.table({"": part}) for part in parts], promote_options="permissive")[0]
    except pa.ArrowException:
        return pa.chunked_array([part if part.type == pa.string() else _as_strings(part.to_pylist()) for part in parts])
