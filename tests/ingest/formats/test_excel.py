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
