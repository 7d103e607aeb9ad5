import datetime

import numpy as np
import openpyxl
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading_formats import ROWS, SAMPLES, both_episodes
from support import in_order

GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


@pytest.mark.parametrize("name", ["steps.xls", "steps.ods"])
def test_other_kinds_of_workbook(tmp_path, name):
    assert both_episodes(SAMPLES / name, tmp_path)[0].terminated


@pytest.mark.parametrize(
    "sheets",
    [
        {"Log": GRID},
        {"About": [["Site", "North"], ["Year", 2031]], "Empty": [], "Log": GRID, "hidden": GRID},
        {
            "Log": [
                ["Trend report"],
                [],
                *([None, None, *row] for row in GRID[:3]),
                [],
                *([None, None, *r] for r in GRID[3:]),
            ]
        },
        {"Log": [[f" {cell} " for cell in row] for row in GRID]},
        {"Log": [GRID[0], ["°C", "%", "-"], *GRID[1:]]},
    ],
)
def test_the_steps_are_found_wherever_they_lie(tmp_path, sheets):
    assert both_episodes(workbook(tmp_path, **sheets), tmp_path)[0].actions.dtype == np.int64


def test_each_sheet_of_steps_is_read_and_labelled(tmp_path):
    path = workbook(tmp_path, March=GRID[:4], April=[GRID[0], *GRID[4:]], Notes=[["by", "hand"]])
    assert [item.labels["sheet"] for item in both_episodes(path, tmp_path)] == ["March", "April"]
    assert "left out: the sheet 'Notes'" in str(ingest(path, tmp_path / "again"))


@pytest.mark.parametrize("decimal", [None, ","])
def test_cells_keep_their_values(tmp_path, decimal):
    days = [datetime.datetime(2031, 3, 1), datetime.datetime(2031, 3, 1, 0, 15), datetime.datetime(2031, 3, 1, 0, 30)]
    rows = zip(days, [1.234, "#N/A", 1 / 3], [0.125, 2, 3], strict=True)
    ingest(workbook(tmp_path, Log=[["when", "obs", "action"], *rows]), tmp_path / "lake", decimal=decimal)
    (item,) = in_order(Lake(tmp_path / "lake"))
    np.testing.assert_allclose(item.obs[:, 0], [1.234, np.nan, 1 / 3], rtol=1e-15)
    assert item.extras["when"].tolist() == list(map(str, days)) and item.actions[0, 0] == 0.125


def test_a_fault_is_named_by_sheet_and_row(tmp_path):
    with pytest.raises(DataError, match="in the sheet 'Log', row 4: 'warm' in column 'obs'"):
        ingest(workbook(tmp_path, Log=[[], ["obs", "action"], [1, 2], ["warm", 2]]), tmp_path / "lake")


def test_a_stray_cell_in_the_far_corner_is_refused(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path, Log=GRID))
    book.active["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(DataError, match="stray cell"):
        ingest(path, tmp_path / "lake")


@pytest.mark.parametrize(("content", "cause"), [("obs\taction\n1\t2\n", "--format csv"), ("<html><table>", "web page")])
def test_text_under_a_workbooks_name_is_not_called_damaged(tmp_path, content, cause):
    (tmp_path / "a.xls").write_text(content)
    with pytest.raises(DataError, match=cause):
        ingest(tmp_path / "a.xls", tmp_path / "lake")


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    day = datetime.date(2031, 3, 1)
    rows = [[None, "Date", "Time", "obs", None, "action"], [None, None, None, "in", "out", None]]
    rows += [[None, None if hour else day, datetime.time(hour), 20 + hour, 5, 1] for hour in range(3)]
    book = openpyxl.load_workbook(path := workbook(tmp_path, Log=[[], *rows]))
    for cells in ("B2:B3", "C2:C3", "D2:E2", "F2:F3", "B4:B6"):
        book.active.merge_cells(cells)
    book.save(path)
    ingest(path, tmp_path / "lake")
    (item,) = Lake(tmp_path / "lake")
    assert (item.obs_keys, item.obs.tolist()) == (["in", "out"], [[20, 5], [21, 5], [22, 5]])
    assert item.columns["time"].tolist() == [datetime.datetime(2031, 3, 1, hour) for hour in range(3)]


def test_a_duration_goes_on_past_a_day(tmp_path):
    rows = [[datetime.timedelta(hours=hours), 20, 1] for hours in (23, 23.5, 24, 24.5)]
    ingest(workbook(tmp_path, Log=[["time", "obs", "action"], *rows]), tmp_path / "lake")
    (item,) = Lake(tmp_path / "lake")
    assert item.columns["time"].astype("m8[m]").astype(int).tolist() == [1380, 1410, 1440, 1470]


@pytest.mark.parametrize(("cell", "content"), [("A1048576", 1), ("B1048576", "x"), ("H900", 0), ("A1048576", " ")])
def test_a_stray_cell_far_below_is_no_step(tmp_path, cell, content):
    book = openpyxl.load_workbook(path := workbook(tmp_path, Log=GRID))
    book.active[cell] = content
    book.save(path)
    assert not both_episodes(path, tmp_path)[0].extras


def test_a_sheet_with_one_more_column_is_read(tmp_path):
    path = workbook(tmp_path, A=[["obs_a", "action"], [1, 2]], B=[["obs_a", "obs_b", "action"], [3, 4, 5]])
    ingest(path, tmp_path / "lake")
    assert [item.obs.tolist() for item in in_order(Lake(tmp_path / "lake"))] == [[[1]], [[3, 4]]]


@pytest.mark.parametrize(
    ("rows", "cause"), [([[3, 4, 5]], "has no header"), ([["room", "out", "fan"], [3, 4, 5]], "has no column 'valve'")]
)
def test_a_sheet_that_has_lost_a_name_is_not_just_left_out(tmp_path, rows, cause):
    path = workbook(tmp_path, March=[["room", "out", "valve"], [1, 2, 3]], April=rows)
    with pytest.raises(DataError, match=f"'April' is like 'March', but {cause}"):
        ingest(path, tmp_path / "lake", keys={"obs": "room,out", "action": "valve"})
