"""Any file that holds tables, as Arrow columns, whatever they are named."""

from pathlib import Path

from ..options import Options
from ..reading import Reading
from . import csv, excel, json_files, parquet
from .blame import blaming_the_file
from .compressed import inner_name
from .tables.table import Table

_TEXT = (*csv.SUFFIXES, *json_files.LINES_SUFFIXES)


def is_table_file(name: str) -> bool:
    """A .json file is more often settings, so it does not count, though `read_tables` reads one."""
    typed = (*excel.SUFFIXES, *parquet.PARQUET_SUFFIXES, *parquet.ARROW_SUFFIXES)
    return inner_name(name).endswith(_TEXT) or (name.lower().endswith(typed) and not Path(name).name.startswith("~$"))


def read_tables(path: Path, options: Options, reading: Reading) -> list[Table]:
    """Its table, or one for each sheet. A file of no known suffix is taken for CSV."""
    kinds = {
        "parquet": parquet.PARQUET_SUFFIXES,
        "arrow": parquet.ARROW_SUFFIXES,
        "excel": excel.SUFFIXES,
        "json": json_files.SUFFIXES,
    }
    by_name = next((kind for kind, suffixes in kinds.items() if inner_name(path.name).endswith(suffixes)), "csv")
    kind = options.format if options.format in (*kinds, "csv") else by_name
    with blaming_the_file(kind):
        if kind in ("parquet", "arrow"):
            load = parquet.load_parquet if kind == "parquet" else parquet.load_arrow
            return [parquet.typed_table(load(path, options.limits), options.limits)]
        if kind == "excel":
            return excel.load_workbook(path, options, reading)
        return [json_files.load_json(path, options) if kind == "json" else csv.load_csv(path, options, reading)]
