"""A log that grows, in whatever way its files arrive, ends as if all had been there from the start."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import compact, ingest, remove, vacuum, verify
from trajlake.query import Lake
from trajlake.schema import DataError

from support import files_in, in_order

START = np.datetime64("2031-03-01T00:00")
OPTIONS = {
    "every": "15m",
    "keys": {"obs": "room,oat", "action": "valve", "reward": "kwh"},
    "how": {"room": "mean", "kwh": "difference"},
}


def export(path, first, last, level=20):
    """These hours of a log with an outage from hour 10 to 14. The valve changes every nine hours."""
    rows = ["time,point,value"]
    for minute in range(first * 60, last * 60):
        readings = {"room": level + minute % 13} if minute % 7 == 0 else {}
        readings |= {"kwh": minute * minute, "oat": minute % 17} if minute % 5 == 0 else {}
        readings |= {"valve": minute / 540} if minute % 540 == 0 else {}
        rows += [f"{START + minute},{name},{value}" for name, value in readings.items() if not 600 < minute < 840]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(rows) + "\n")
    return path


def ids(lake):
    return Lake(lake).episodes()["episode_id"].to_list()


def whole(tmp_path, last, **changes):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    ingest(export(folder / "all.csv", 0, last), folder / "lake", **OPTIONS | changes)
    return ids(folder / "lake")


@pytest.fixture
def logs(tmp_path):
    """A folder with the first 20 hours, and a lake that has them."""
    export(tmp_path / "logs/1.csv", 0, 20)
    ingest(tmp_path / "logs", tmp_path / "lake", **OPTIONS)
    return tmp_path / "logs", tmp_path / "lake"


def test_the_same_command_again_changes_nothing(logs):
    before = files_in(logs[1])
    report = ingest(*logs, **OPTIONS)
    assert (report.added, report.known, report.warnings, files_in(logs[1])) == (0, 1, [], before)


def test_a_new_file_extends_the_last_episode_and_leaves_the_others(logs, tmp_path):
    before = ids(logs[1])
    export(logs[0] / "2.csv", 18, 30)
    planned = ingest(*logs, **OPTIONS, dry_run=True)
    assert ids(logs[1]) == before
    report = ingest(*logs, **OPTIONS)
    for each in (planned, report):
        assert (each.added, each.steps, each.replaced, each.files, each.known, each.warnings) == (1, 63, 1, 1, 1, [])
    assert ids(logs[1]) == whole(tmp_path, 30) and ids(logs[1])[0] == before[0] and before[1] not in ids(logs[1])
    assert [len(episode) for episode in in_order(Lake(logs[1]))] == [40, 63]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 39), min_size=1, max_size=4, unique=True),
    st.integers(0, 3),
    st.sampled_from(["folder", "only the new file", "another folder", "old files deleted", "appended", "overwritten"]),
)
def test_every_way_of_growing_gives_the_same_episodes(tmp_path_factory, cuts, overlap, way):
    folder = tmp_path_factory.mktemp("growth")
    hours = [0, *sorted(set(cuts) - {10, 11, 12, 13, 14}), 40]
    for number, (first, last) in enumerate(pairwise(hours)):
        first = 0 if way == "appended" else max(0, first - overlap)
        name = {"another folder": f"{number}/x.csv", "appended": "logs/x.csv", "overwritten": "logs/x.csv"}
        if way == "old files deleted":
            (folder / f"logs/{number - 2}.csv").unlink(missing_ok=True)
        path = export(folder / name.get(way, f"logs/{number}.csv"), first, last)
        assert not ingest(path if way == "only the new file" else path.parent, folder / "lake", **OPTIONS).warnings
    assert ids(folder / "lake") == whole(folder, 40)


def test_an_earlier_file_may_come_later(tmp_path):
    for name, hours in {"3": (27, 40), "1": (0, 20), "2": (20, 27)}.items():
        ingest(export(tmp_path / f"logs/{name}.csv", *hours), tmp_path / "lake", **OPTIONS)
    assert ids(tmp_path / "lake") == whole(tmp_path, 40)


def test_a_file_of_other_points_alone_is_refused(logs):
    (logs[0] / "spare.csv").write_text(f"time,value\n{START},1\n")
    with pytest.raises(DataError, match="No point 'room'"):
        ingest(logs[0] / "spare.csv", logs[1], **OPTIONS)
    assert ingest(*logs, **OPTIONS).added == 0


def test_a_copy_of_a_lake_warns_of_the_episode_that_it_cannot_extend(logs, tmp_path):
    ingest(logs[1], tmp_path / "copy")
    export(logs[0] / "2.csv", 20, 30)
    report = ingest(logs[0], tmp_path / "copy", **OPTIONS)
    assert report.added == 1 and ids(logs[1])[1] in report.warnings[0]


def test_a_moved_folder_is_the_same_log(logs, tmp_path):
    moved = logs[0].rename(tmp_path / "moved")
    assert ingest(moved, logs[1], **OPTIONS).moved == [str(moved / "1.csv")]
    export(moved / "1.csv", 0, 30)
    ingest(moved, logs[1], **OPTIONS)
    assert ids(logs[1]) == whole(tmp_path, 30)


@pytest.mark.parametrize(("hours", "level"), [(20, 25), (30, 25), (16, 20)])
def test_a_file_that_takes_back_its_readings_needs_replace(logs, hours, level):
    before = ids(logs[1])
    export(logs[0] / "1.csv", 0, hours, level)
    with pytest.raises(DataError, match=r"1\.csv: it has changed.*--replace"):
        ingest(*logs, **OPTIONS)
    assert ids(logs[1]) == before
    ingest(*logs, **OPTIONS, replace=True)
    episodes = in_order(Lake(logs[1]))
    assert [len(episode) for episode in episodes] == [40, 4 * (max(hours, 20) - 14) - 1]
    assert level <= np.nanmin(episodes[0].obs[:, 0]) < level + 5


def test_replace_keeps_what_a_rolling_export_has_dropped(logs, tmp_path):
    for last in (25, 30):
        ingest(export(logs[0] / "1.csv", last - 14, last), logs[1], **OPTIONS)
    ingest(export(logs[0] / "1.csv", 26, 40), logs[1], **OPTIONS | {"every": "1h"}, replace=True)
    assert ids(logs[1]) == whole(tmp_path, 40, every="1h")
    with pytest.raises(DataError, match=r"also made of 1\.csv"):
        ingest(*logs, **OPTIONS, timezone="UTC", replace=True)


def test_a_saved_selection_of_a_growing_episode_needs_force(logs):
    Lake(logs[1]).save("all")
    export(logs[0] / "2.csv", 20, 30)
    with pytest.raises(DataError, match=r"saved selections 'all'.*--force"):
        ingest(*logs, **OPTIONS)
    assert ingest(*logs, **OPTIONS, force=True).replaced == 1


def test_other_options_are_named_and_need_replace(logs, tmp_path):
    before, hourly = ids(logs[1]), OPTIONS | {"every": "1h"}
    report = ingest(*logs, **hourly)
    assert (report.known, ids(logs[1])) == (1, before)
    assert "(every)" in report.warnings[0] and "--replace" in report.warnings[0]
    assert not ingest(*logs, **OPTIONS | {"every": "900s", "hold": "1d", "values": {"x": 1}}).warnings
    assert "(values)" in ingest(*logs, **OPTIONS, values={"21": None}).warnings[0]
    export(logs[0] / "2.csv", 20, 30)
    with pytest.raises(DataError, match=r"other options \(every\), so 2\.csv cannot extend it"):
        ingest(*logs, **hourly)
    ingest(*logs, **hourly, replace=True)
    assert ids(logs[1]) == whole(tmp_path, 30, every="1h")


def test_replace_does_not_lose_the_files_that_are_gone(logs, tmp_path):
    ingest(export(logs[0] / "2.csv", 18, 30), logs[1], **OPTIONS)
    (logs[0] / "1.csv").unlink()
    ingest(*logs, **OPTIONS | {"every": "1h"}, replace=True)
    assert ids(logs[1]) == whole(tmp_path, 30, every="1h")
    with pytest.raises(DataError, match=r"also made of 1\.csv.*--force"):
        ingest(*logs, **OPTIONS, timezone="UTC", replace=True)
    assert ingest(*logs, **OPTIONS, timezone="UTC", replace=True, force=True).replaced == 1


def test_two_buildings_in_one_call_conflict_until_labels_tell_them_apart(tmp_path):
    for name, level in (("a", 20), ("b", 60)):
        export(tmp_path / f"logs/{name}/1.csv", 0, 20, level)
    (warning,) = ingest(tmp_path / "logs", tmp_path / "lake", **OPTIONS).warnings
    assert "'room' is 20 in a/1.csv and 60 in b/1.csv" in warning and "--labels" in warning
    assert "(labels)" in ingest(tmp_path / "logs", tmp_path / "lake", **OPTIONS, labels="{site}/*").warnings[0]
    report = ingest(tmp_path / "logs", tmp_path / "lake", **OPTIONS, labels="{site}/*", replace=True)
    assert (report.added, report.replaced, report.warnings) == (4, 2, [])
    levels = {(e.labels["site"], bool(np.nanmin(e.obs[:, 0]) > 50)) for e in Lake(tmp_path / "lake")}
    assert levels == {("a", False), ("b", True)}


def test_buildings_with_equal_files_are_both_kept(tmp_path):
    for name in "ab":
        export(tmp_path / f"logs/{name}/1.csv", 0, 20)
    for added in (4, 0):
        report = ingest(tmp_path / "logs", tmp_path / "lake", **OPTIONS, labels="{site}/*", partition_by="site")
        assert (report.added, report.warnings) == (added, [])


def test_another_building_in_another_call_does_not_replace_the_first(logs, tmp_path):
    before = ids(logs[1])
    report = ingest(export(logs[0] / "other.csv", 0, 20, 60), logs[1], **OPTIONS)
    assert (report.added, report.replaced) == (2, 0) and "--labels" in report.warnings[0]
    ingest(export(logs[0] / "1.csv", 0, 30), logs[1], **OPTIONS)
    assert len(ids(logs[1])) == 4 and {*whole(tmp_path, 30), before[0]} <= set(ids(logs[1]))


def test_a_table_and_a_log_of_one_file_are_not_both_kept(tmp_path):
    path, lake = tmp_path / "wide.csv", tmp_path / "lake"
    path.write_text("time,obs_x,action_y\n" + "".join(f"{START + 5 * n},{n},1\n" for n in range(12)))
    ingest(path, lake)
    for options, steps_before, steps in (({"every": "15m"}, 12, 4), ({}, 4, 12)):
        report = ingest(path, lake, **options)
        assert report.known == 1 and "every" in report.warnings[0]
        assert Lake(lake).episodes()["length"].to_list() == [steps_before]
        ingest(path, lake, **options, replace=True)
        assert Lake(lake).episodes()["length"].to_list() == [steps]


def test_a_removed_episode_stays_out_until_a_rescan(logs, tmp_path):
    remove(logs[1], ids(logs[1])[:1])
    export(logs[0] / "2.csv", 20, 30)
    ingest(*logs, **OPTIONS)
    assert ids(logs[1]) == whole(tmp_path, 30)[1:]
    assert ingest(*logs, **OPTIONS, rescan=True).added == 1


def test_the_readings_leave_the_lake_with_the_last_episode(logs):
    remove(logs[1], ids(logs[1]))
    vacuum(logs[1])
    assert not files_in(logs[1] / "_meta/logs")
    assert ingest(*logs, **OPTIONS).added == 2


def test_a_log_grows_after_compact_and_vacuum(logs, tmp_path):
    for first in (20, 25):
        ingest(export(logs[0] / f"{first}.csv", first, first + 5), logs[1], **OPTIONS)
        compact(logs[1])
        vacuum(logs[1])
    assert ids(logs[1]) == whole(tmp_path, 30) and not verify(logs[1]) and len(files_in(logs[1] / "_meta/logs")) == 2


def test_damaged_readings_are_found_and_made_again(logs, tmp_path):
    next((logs[1] / "_meta/logs").glob("*.parquet")).write_bytes(b"x")
    assert len(verify(logs[1], drop_damaged=True)) == 1 and not verify(logs[1])
    export(logs[0] / "2.csv", 20, 30)
    ingest(*logs, **OPTIONS)
    assert ids(logs[1]) == whole(tmp_path, 30)


def test_ingests_at_once_double_nothing(logs, tmp_path):
    paths = [export(logs[0] / f"{first}.csv", first, first + 4) for first in (20, 24, 28)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: ingest(path, logs[1], **OPTIONS), [*paths, logs[0]]))
    assert ids(logs[1]) == whole(tmp_path, 32)
