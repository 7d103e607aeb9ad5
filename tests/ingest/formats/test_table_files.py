"""Tables whose columns have no role, as the logs of a building have."""

import gzip

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trajlake.ingest.formats.table_files import read_table
from trajlake.ingest.formats.tables.cells import readings, to_numbers
from trajlake.ingest.options import Options
from trajlake.schema import DataError

ROWS = "02-Mar-22 11:48:41 AM CST,Occ\n02-Mar-22 11:53:41 AM CST,Unocc\n02-Mar-22 11:58:41 AM CST,Occ\n"


def table_of(folder, text, name="a.csv"):
    (folder / name).write_text(text)
    return read_table(folder / name, Options())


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


def test_every_kind_of_file_gives_the_same_readings(tmp_path):
    points, values = ["a", "b", "a", "c"], ["1.5", "On", "unknown", "Heating"]
    text = "point,value\n" + "".join(f"{point},{value}\n" for point, value in zip(points, values, strict=True))
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    records = (
        f'{{"point": "{p}", "value": {v if v == "1.5" else chr(34) + v + chr(34)}}}\n'
        for p, v in zip(points, values, strict=True)
    )
    (tmp_path / "a.jsonl").write_text("".join(records))
    pq.write_table(pa.table({"point": points, "value": pa.array(values).dictionary_encode()}), tmp_path / "a.parquet")
    book = openpyxl.Workbook()
    for sheet, rows in (
        (book.active, [("a", 1.5), ("b", "On")]),
        (book.create_sheet(), [("a", "unknown"), ("c", "Heating"), ("c", 1)][:2]),
    ):
        for row in [("point", "value"), *rows]:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    for path in tmp_path.iterdir():
        table = read_table(path, Options())
        numbers, unknown = readings(table, ["value"], Options())["value"]
        np.testing.assert_array_equal(numbers, [1.5, 1, np.nan, np.nan], err_msg=path.name)
        assert table.columns["point"].to_pylist() == points and unknown.tolist() == [False, False, False, True]
        with pytest.raises(DataError, match="'Heating' in column 'value'"):
            to_numbers(table, ["value"], Options())
        mapped = to_numbers(table, ["value"], Options(values={"heating": 2, "1.5": None}))["value"]
        np.testing.assert_array_equal(mapped, [np.nan, 1, np.nan, 2])
