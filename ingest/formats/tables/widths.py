"""Rows with fewer cells than the header has names: their last cells are blank, or one in the middle is lost."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....schema.errors import DataError, counted, listing
from ...options import Options
from ...questions import Answer, Question
from ...reading import Reading
from .header import HEAD_ROWS, SPACES, Header
from .rows import Row

# EnergyPlus ends a row after the last variable that it has a value for.
_RARELY_REPORTED = re.compile(r".*\((Hourly|Daily|Monthly|RunPeriod|Annual)( ?:\w+)?\)")


class UnevenRowError(DataError):
    def __init__(self, line: int, values: int, names: int) -> None:
        super().__init__(
            f"line {line} has {counted(values, 'value')}, but the header has {counted(names, 'name')}. Give every "
            "column a name and every row a value for each; with decimal commas, separate by semicolons."
        )


def check_short_rows(
    columns: list[pa.ChunkedArray],
    lines: Any,
    widths: NDArray[np.int32],
    names: Row,
    header: Header,
    options: Options,
    reading: Reading,
) -> None:
    """`columns` have the short rows padded. This raises unless the file shows that that is right."""
    full = np.flatnonzero(widths >= len(names))
    if len(full) == len(widths):
        return
    roles = reading.naming.roles_if_any([name for name in names if name], is_table=True)
    # A log's rows are readings, which any point may lack.
    needed = set() if options.every else {*roles.action.values(), *roles.reward.values()}
    for width in np.unique(widths[widths < len(names)]).tolist():
        rows, lacking = np.flatnonzero(widths == width), names[width:]
        if needed.intersection(lacking) or (header.delimiter == SPACES and not options.rules.ragged):
            raise UnevenRowError(lines[rows[0]], width, len(names))
        is_sure = options.rules.ragged or all(map(_RARELY_REPORTED.fullmatch, lacking))
        if not (is_sure or (len(full) and _lack_last_cells(columns[width - 1], columns[len(names) - 1], rows, full))):
            raise Question(
                f"line {lines[rows[0]]} has {counted(width, 'value')}, but the header has {len(names)} names. If a "
                "value is missing from the middle of the row, put in an empty cell for it.",
                [Answer(f"it lacks its last cells, for {listing(map(repr, lacking), 3)}", rules={"ragged": True})],
            )
    reading.fate("rows with too few cells", "their last cells are blank")


def _lack_last_cells(own: Any, last: Any, rows: NDArray[np.int64], full: NDArray[np.int64]) -> bool:
    """Had a cell been lost from the middle, a short row would end, in column `own`, with a value of column `last`."""
    if len(rows) > len(full):
        return True
    ending, usual, moved = _typical(own, rows), _typical(own, full), _typical(last, full)
    if moved is None:
        return (ending is None) == (usual is None)
    if len(rows) == 1:
        return False
    return ending is None or (usual is not None and abs(ending - usual) < abs(ending - moved))


def _typical(column: Any, rows: NDArray[np.int64]) -> float | None:
    """The median of some of these cells. None if they hold no numbers."""
    cells = ((column[row].as_py() or "").strip() for row in rows[:: len(rows) // HEAD_ROWS + 1].tolist())
    numbers = [float(cell.replace(",", ".")) for cell in cells if re.fullmatch(r"-?\d+([.,]\d*)?([eE][-+]?\d+)?", cell)]
    return float(np.median(numbers)) if numbers else None
