"""A log that format 2 stored goes on growing."""

import shutil

import pytest
from log_files import column, ids

from trajlake.ingest import compact, ingest, vacuum, verify
from trajlake.schema import DataError

from support import ROOT

OPTIONS = {"every": "15m", "timezone": "America/Chicago", "keys": {"obs": ["ZN-T", "OAT"], "action": "CLG-SP"}}


@pytest.fixture
def lake(tmp_path):
    """It has the first three hours."""
    return shutil.copytree(ROOT / "tests/frozen/2/lake", tmp_path / "lake")


def export(folder, hours):
    folder.mkdir()
    for point, factor in (("ZN-T", 1), ("OAT", -1), ("CLG-SP", 2)):
        rows = (f"2031-03-13 {q // 4:02}:{q % 4 * 15:02},{q * factor}\n" for q in range(4 * hours[0], 4 * hours[1]))
        (folder / f"{point}.csv").write_text("time,value\n" + "".join(rows), newline="")
    return folder


def test_its_unchanged_episode_keeps_its_id(lake, tmp_path):
    (before,) = ids(lake)
    report = ingest(export(tmp_path / "later", (8, 10)), lake, **OPTIONS)
    compact(lake)
    vacuum(lake)
    assert (report.added, report.replaced, ids(lake)[0], verify(lake)) == (1, 0, before, [])
    ingest(export(tmp_path / "between", (3, 8)), lake, **OPTIONS, force=True)
    assert column(lake, "obs_ZN-T") == list(range(40))


def test_what_its_readings_allow_needs_no_file(lake):
    ingest([], lake, every="30m", keys={"obs": "OAT"}, values={"-4": None}, replace=True, force=True)
    assert column(lake, "obs_OAT") == [0, -2, None, -6, -8, -10]


@pytest.mark.parametrize("change", [{"timezone": "Asia/Tokyo"}, {"keys": {"obs": "*T"}}, {"day_first": True}])
def test_a_change_that_needs_more_names_the_files_and_those_complete_it(lake, tmp_path, change):
    before = ids(lake)
    with pytest.raises(DataError, match=r"first/CLG-SP\.csv, first/OAT\.csv, first/ZN-T\.csv"):
        ingest([], lake, **change, replace=True)
    ingest(export(tmp_path / "first", (0, 3)), lake, **OPTIONS)
    assert ids(lake) == before
    assert ingest([], lake, **change, replace=True, dry_run=True).replaced == ("day_first" not in change)
