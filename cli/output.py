"""Writing tables: aligned for a terminal; CSV, JSON or Parquet for pipes and files."""

import argparse
import io
import json
import shutil
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

_FORMATS = {"table": "aligned text", "csv": "CSV", "json": "an array of row objects", "parquet": "Parquet"}
_TERMINAL_ROWS = 200
# What a spreadsheet would run as a formula.
_FORMULA = r"^([=@\t\r]|[-+].*[^\d.eE+\-])"


def add_output(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output", "aligned on a terminal and CSV in a pipe, unless:")
    formats = group.add_mutually_exclusive_group()
    for name, text in _FORMATS.items():
        formats.add_argument(f"--{name}", dest="output_format", action="store_const", const=name, help=text)
    group.add_argument("-o", "--output", metavar="FILE", help="write to a file, in the format of its suffix")


def chosen_format(args: argparse.Namespace) -> str:
    if args.output_format or not args.output:
        return args.output_format or ("table" if sys.stdout.isatty() else "csv")
    suffix = Path(args.output).suffix.lower()[1:].replace("txt", "table")
    if suffix not in _FORMATS:
        raise ValueError(f"{args.output}: end the name in .csv, .json or .parquet, or pass --csv, --json or --parquet.")
    return suffix


def write(table: "pl.DataFrame", args: argparse.Namespace) -> None:
    import polars as pl

    from ..schema.storage.local import replacing

    kind, on_terminal = chosen_format(args), not args.output and sys.stdout.isatty()
    if kind == "parquet":
        if on_terminal:
            raise ValueError("Parquet is not for a terminal. Add -o FILE, or pipe it.")
        table.write_parquet(buffer := io.BytesIO())
        content = buffer.getvalue()
    elif kind == "table":
        content = (aligned(table, _TERMINAL_ROWS if on_terminal else len(table)) + "\n").encode()
    else:
        # Neither format has durations.
        table = table.with_columns(pl.selectors.duration().dt.total_microseconds() / 1e6)
        content = (table.write_json() + "\n" if kind == "json" else _as_csv(table)).encode()
    if args.output:
        with replacing(args.output) as draft:
            draft.write_bytes(content)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)


def _as_csv(table: "pl.DataFrame") -> str:
    """Text that a spreadsheet would run gets a leading apostrophe. JSON and Parquet are exact."""
    import polars as pl

    def guarded(text: pl.Series) -> pl.Series:
        return text.str.replace(_FORMULA, "'${1}")

    columns = []
    for column, name in zip(table.get_columns(), guarded(pl.Series(table.columns, dtype=pl.String)), strict=True):
        column = column.alias("")
        if column.dtype.is_nested():
            column = pl.Series(
                [None if v is None else json.dumps(v, default=str) for v in column.to_list()], dtype=pl.String
            )
        columns.append((guarded(column) if column.dtype == pl.String else column).alias(name))
    return pl.DataFrame(columns).write_csv()


def printable(text: str) -> str:
    """Control characters would move the cursor or restyle the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def aligned(table: "pl.DataFrame", most_rows: int = _TERMINAL_ROWS) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
        return (
            ""
            if value is None
            else printable(textwrap.shorten(str(value), 60) if isinstance(value, list) else str(value))
        )

    rows = [list(map(printable, table.columns)), *(list(map(cell, row)) for row in table.head(most_rows).iter_rows())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if dtype.is_numeric() else str.ljust for dtype in table.dtypes]
    lines = [
        "  ".join(pad(text, width) for pad, text, width in zip(pads, row, widths, strict=True)).rstrip() for row in rows
    ]
    if len(table) > most_rows:
        lines.append(f"... and {len(table) - most_rows:,} more rows; --csv, --json or -o FILE gives them all")
    return "\n".join(lines)


def wrapped(text: str, indent: str) -> str:
    width = min(shutil.get_terminal_size().columns, 120)
    return textwrap.fill(
        printable(text), width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
