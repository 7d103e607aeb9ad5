"""Tables whose columns have no role, as the logs of a building have."""

import gzip
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trajlake.ingest.formats.table_files import read_tables
from trajlake.ingest.formats.tables.written import readings
from trajlake.ingest.options import Options
from trajlake.ingest.reading import Reading
from trajlake.schema import DataError

ROWS = "02-Mar-22 11:48:41 AM CST,Occ\n02-Mar-22 11:53:41 AM CST,Unocc\n02-Mar-22 11:58:41 AM CST,Occ\n"


def table_of(folder, text, name="a.csv"):
    (folder / name).write_text(text, "utf-8", newline="")
    (table,) = read_tables(folder / name, Options(), Reading())
    return table


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "above",
    ["", "Trend report\n\n", "Trend report,\n", "Point:,ZN-T\n", "Point:,ZN-T\nFrom,2022-03-02\nInterval,300\n\n"],
)
def test_the_header_is_found_by_the_shape_of_the_table(tmp_path, above, delimiter):
    table = table_of(tmp_path, f"{above}Time stamp,Value (°F)\n{ROWS}".replace(",", delimiter))
    assert list(table.columns) == ["Time stamp", "Value (°F)"] and table.lines[0] == above.count("\n") + 2
    assert table.columns["Value (°F)"].to_pylist() == ["Occ", "Unocc", "Occ"]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        (ROWS, ["column_1", "column_2"], 3),
        ("2024-01-01 00:00,5\n2024-01-01 00:05,6\n", ["column_1", "column_2"], 2),
        ("sensor.a,on,2024-01-01T00:00Z\nsensor.b,2,2024-01-01T00:05Z\n", ["column_1", "column_2", "column_3"], 2),
        (
            "entity_id,state,last_changed\nsensor.a,on,2024-01-01T00:00:00.000Z\n",
            ["entity_id", "state", "last_changed"],
            1,
        ),
        ("Timestamp,1001,1002\n2024-01-01 00:00,5,6\n2024-01-01 00:05,6,7\n", ["Timestamp", "1001", "1002"], 2),
        ("Date/Time,Zone [C](Hourly)\n 01/01  01:00:00,5\n 01/01  02:00:00,5\n", ["Date/Time", "Zone [C](Hourly)"], 2),
        (
            "Zeit;Vorlauf;Ventil\n;°C;%\n01.02.2024 00:00;21,5;3\n01.02.2024 00:15;21,7;4\n",
            ["Zeit", "Vorlauf", "Ventil"],
            2,
        ),
        ('when,kW\n"Jan 5, 2024 1:00 PM",on\n"Jan 5, 2024 1:05 PM",off\n', ["when", "kW"], 2),
        ("when,point,value\n,,-\n2031-03-13 00:00,valve,0.25\n", ["when", "point", "value"], 1),
        ("reward\n-0,5\n-1,5\n", ["reward"], 2),
        ("when,kW\n", ["when", "kW"], 0),
    ],
)
def test_names_and_rows(tmp_path, text, names, rows):
    table = table_of(tmp_path, text)
    assert (list(table.columns), len(table.lines), len(table.columns[names[0]])) == (names, rows, rows)


def test_a_faulty_row_near_the_top_is_not_taken_for_the_end_of_a_title(tmp_path):
    with pytest.raises(DataError, match="line 3 has 3 values"):
        table_of(tmp_path, "when,kW\n2024-01-01,1\n2024-01-02,1,5\n" + "2024-01-03,2\n" * 20)


def test_every_kind_of_file_gives_the_same_cells_as_written(tmp_path):
    values = [1.5, "On", "unknown", "36.5 kW", "-$2", "72 °F {down,stale}", "5k", None]
    rows = [("point", "value"), *(("a", value) for value in values)]
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress("".join(f"{p};{v or ''}\n" for p, v in rows).encode()))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"point": p, "value": v}) + "\n" for p, v in rows[1:]))
    texts = pa.array([value and str(value) for value in values]).dictionary_encode()
    pq.write_table(pa.table({"point": ["a"] * 8, "value": texts}), tmp_path / "a.parquet")
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for path in tmp_path.iterdir():
        (table,) = read_tables(path, Options(), Reading())
        cells = readings(table, ["value"], Options(values={"1.5": None}), Reading())["value"]
        np.testing.assert_array_equal(cells.numbers, [1.5, np.nan, np.nan, 36.5, -2, 72, np.nan, np.nan], path.name)
        assert cells.text.to_pylist() == [None, "On", "unknown", "kW", "$", "°F", "5k", None]
        assert cells.status.to_pylist() == [None] * 5 + ["{down,stale}", None, None]
