"""A log that grows, in whatever way its files arrive, ends as if all had been there from the start."""

import datetime as dt
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from zoneinfo import ZoneInfo

import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from log_files import OPTIONS, column, export, ids, question, readings, whole, written

from trajlake.ingest import compact, ingest, remove, vacuum, verify
from trajlake.query import Lake
from trajlake.schema import DataError

from support import files_in, in_order, trajlake

SEEDED = settings(max_examples=25, deadline=None, derandomize=True, phases=[Phase.generate])
SIMPLE = {"every": "15m", "keys": {"obs": "room", "action": "valve"}}


@pytest.fixture
def logs(tmp_path):
    """A folder with the first 20 hours, and a lake that has them."""
    export(tmp_path / "logs/1.csv", 0, 20)
    ingest(tmp_path / "logs", tmp_path / "lake", **OPTIONS)
    return tmp_path / "logs", tmp_path / "lake"


def stored_readings(lake):
    vacuum(lake)
    return sum(pq.read_metadata(path).num_rows for path in (lake / "_meta/logs").glob("*.parquet"))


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


@SEEDED
@given(st.lists(st.integers(1, 299), min_size=1, max_size=3, unique=True), st.data())
def test_any_order_and_split_of_the_files_gives_the_episodes_of_one_ingest(tmp_path_factory, cuts, data):
    folder, paths = tmp_path_factory.mktemp("split"), []
    for number, (first, last) in enumerate(pairwise([0, *sorted(cuts), 300])):
        rows = list(readings(max(0, first - data.draw(st.integers(0, 40))) / 10, last / 10))
        groups = data.draw(
            st.sampled_from([["room oat kwh valve"], ["room kwh", "oat valve"], ["valve", "kwh oat room"]])
        )
        for index, names in enumerate(groups):
            own = [(t, name.upper() if number and index else name, v) for t, name, v in rows if name in names.split()]
            paths += [written(folder / f"{number}/{index}.csv", own[:: data.draw(st.sampled_from([1, -1]))])] * bool(
                own
            )
    paths = data.draw(st.permutations(paths))
    calls = sorted(data.draw(st.sets(st.integers(1, len(paths)), max_size=3)) | {0, len(paths)})
    ingest(paths, folder / "at once", **OPTIONS)
    for start, end in pairwise(calls):
        # The log may have no step so far, and its readings are then kept.
        assert not ingest(paths[start:end], folder / "lake", **OPTIONS, skip_bad=True).questions
    assert ids(folder / "lake") == ids(folder / "at once")
    assert Lake(folder / "lake").layouts == Lake(folder / "at once").layouts
    expected = Lake(whole_lake(folder, 30))
    assert [episode.obs.tobytes() for episode in in_order(Lake(folder / "lake"))] == [
        e.obs.tobytes() for e in in_order(expected)
    ]


def whole_lake(folder, last):
    ingest(export(folder / "whole/all.csv", 0, last), folder / "whole/lake", **OPTIONS)
    return folder / "whole/lake"


CHANGES = (
    {},
    {"every": "1h"},
    {"timezone": "Asia/Tokyo"},
    {"values": {"3": None}, "max_gap": "5h"},
    {"keys": {"obs": "oat", "action": "valve", "ignore": "spare"}, "how": {}},
)


@SEEDED
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 30), st.sampled_from([*CHANGES, compact, vacuum])), max_size=6)
)
def test_nothing_that_is_done_to_a_rolling_export_loses_a_reading(tmp_path_factory, steps):
    folder, last, options = tmp_path_factory.mktemp("rolling"), 16, OPTIONS
    path, lake = export(folder / "x.csv", 0, last), folder / "lake"
    ingest(path, lake, **options)
    for hours, overlap, then in steps:
        first, last = max(0, last - overlap), last + hours
        ingest(export(path, first, last), lake, **options, replace=bool(hours % 2))
        if callable(then):
            then(lake)
        else:
            ingest(path if overlap % 2 else [], lake, **(options := OPTIONS | then), replace=True)
    assert stored_readings(lake) == len(list(readings(0, last)))
    everything = {"every": "5m", "keys": {"obs": "*", "action": "valve"}, "how": {}}
    ingest([], lake, **everything, replace=True)
    assert ids(lake) == whole(folder, last, **everything)


def test_a_later_version_masks_what_it_corrects_or_deletes_and_compact_drops_that(tmp_path):
    path, lake = tmp_path / "x.csv", tmp_path / "lake"
    rows = [(0, "valve", 1)] + [(15 * n, "room", n) for n in range(12)]
    ingest(written(path, rows), lake, **SIMPLE)
    ingest(written(path, [(15 * n, "room", 50 if n == 6 else n) for n in range(4, 14) if n != 8]), lake, **SIMPLE)
    expected, before = [0, 1, 2, 3, 4, 5, 50, 7, 7, 9, 10, 11, 12, 13], ids(lake)
    assert column(lake, "obs_room") == expected and stored_readings(lake) > 14
    compact(lake)
    assert (stored_readings(lake), ids(lake)) == (14, before)
    ingest([], lake, replace=True, hold="1h")
    assert column(lake, "obs_room") == expected
    ingest(written(path, rows), lake, **SIMPLE, hold="1h")
    assert column(lake, "obs_room") == list(range(14))


def test_a_slow_point_that_reaches_further_back_masks_no_fast_one(tmp_path):
    for first, last in ((0, 8), (6, 12)):
        rows = [(0, "valve", 1)] + [(15 * n, "room", n) for n in range(first, last)]
        ingest(written(tmp_path / "x.csv", rows), tmp_path / "lake", **SIMPLE)
    assert column(tmp_path / "lake", "obs_room") == list(range(12))


def test_a_rolling_export_of_a_point_that_did_not_change(tmp_path):
    for hour in range(4):
        written(tmp_path / "logs/room.csv", [(60 * hour + 15 * n, 4 * hour + n) for n in range(4)], "time,value")
        written(tmp_path / "logs/valve.csv", [[(0, 1)], [(60, 1)], [], [(0, 1)]][hour], "time,value")
        ingest([*(tmp_path / "logs").iterdir()], tmp_path / "lake", **SIMPLE)
    assert (column(tmp_path / "lake", "obs_room"), column(tmp_path / "lake", "action_valve")) == (
        [*range(16)],
        [1] * 16,
    )


@pytest.mark.parametrize("cut", range(1, 30, 2))
def test_a_half_written_last_line_stops_nothing(tmp_path, cut):
    path = written(tmp_path / "x.csv", [(0, "valve", 1)] + [(15 * n, "room", 20.25 + n) for n in range(8)])
    text = path.read_text()
    for content in (text[:-cut], text):
        path.write_text(content)
        ingest(path, tmp_path / "lake", **SIMPLE)
    assert column(tmp_path / "lake", "obs_room") == [20.25 + n for n in range(8)]


@pytest.mark.parametrize("window", [3, 5, 100])
@pytest.mark.parametrize("is_one_file", [True, False])
def test_a_log_grows_all_through_the_repeated_hour(tmp_path, window, is_one_file):
    first, zone = dt.datetime(2031, 11, 2, 5, tzinfo=dt.UTC), "America/Chicago"
    walls = [(first + dt.timedelta(minutes=15 * n)).astimezone(ZoneInfo(zone)) for n in range(16)]
    rows = [f"{wall:%F %T},{n},{n // 3}\n" for n, wall in enumerate(walls)]
    for end in range(2, 17):
        path = tmp_path / ("x.csv" if is_one_file else f"{end}.csv")
        path.write_text("".join(["time,room,valve\n", *rows[max(0, end - window) : end]]))
        ingest(path, tmp_path / "lake", **SIMPLE, timezone=zone)
        assert column(tmp_path / "lake", "obs_room") == list(range(end))


def test_a_file_that_was_appended_to_stores_only_its_new_readings(logs):
    ingest(export(logs[0] / "1.csv", 0, 21), logs[1], **OPTIONS)
    assert stored_readings(logs[1]) == len(list(readings(0, 21)))


def test_a_sentinel_that_is_given_later_reaches_the_earlier_files(tmp_path):
    path = written(tmp_path / "x.csv", [(0, "valve", 1), (0, "room", 20), (15, "room", -40), (30, "room", 21)])
    ingest(path, tmp_path / "lake", **SIMPLE)
    path.unlink()
    (answer,) = question([], tmp_path / "lake", values={"-40": None}).answers
    ingest([], tmp_path / "lake", values={"-40": None}, **answer.options)
    assert column(tmp_path / "lake", "obs_room") == [20, None, 21]


def test_other_options_need_replace_unless_they_change_nothing(logs, tmp_path):
    before, hourly = ids(logs[1]), OPTIONS | {"every": "1h"}
    assert "(every)" in question(*logs, **hourly).text and ids(logs[1]) == before
    ingest(*logs, **OPTIONS | {"every": "900s", "values": {"x": 1}})
    ingest(export(logs[0] / "2.csv", 20, 30), logs[1], every="15m")
    assert ids(logs[1]) == whole(tmp_path, 30)
    shutil.rmtree(logs[0])
    assert trajlake("ingest", "--into", logs[1], "--replace", "--every", "1h").returncode == 0
    assert ids(logs[1]) == whole(tmp_path, 30, every="1h")
    with pytest.raises(DataError, match="No point 'attic'"):
        ingest([], logs[1], keys={"obs": "attic"}, replace=True)


def test_another_column_of_times_needs_the_files(tmp_path):
    rows = [(15 * n, f"2031-03-01 {(n + 1) // 4:02}:{(n + 1) % 4 * 15:02}", n, 1) for n in range(4)]
    path, lake = written(tmp_path / "x.csv", rows, "start,end,room,valve"), tmp_path / "lake"
    start, end = (answer.options for answer in question(path, lake, **SIMPLE).answers)
    ingest(path, lake, **SIMPLE | start)
    with pytest.raises(DataError, match=r"other keys \(time\).*x\.csv"):
        ingest([], lake, **SIMPLE | end, replace=True)
    ingest(path, lake, **SIMPLE | end, replace=True)
    assert Lake(lake).episodes()["start_time"].to_list() == [dt.datetime(2031, 3, 1, 0, 15)]


def test_a_moved_folder_is_the_same_log(logs, tmp_path):
    moved = logs[0].rename(tmp_path / "moved")
    assert ingest(moved, logs[1], **OPTIONS).moved == [(moved / "1.csv").as_posix()]
    ingest(export(moved / "1.csv", 0, 30), logs[1], **OPTIONS)
    assert ids(logs[1]) == whole(tmp_path, 30)


@pytest.mark.parametrize("names", [("a/1.csv", "b/1.csv"), ("a_log.csv", "b_log.csv"), ("log-a.csv", "log-b.csv")])
def test_two_buildings_in_one_folder_are_a_question(tmp_path, names):
    for name, level in zip(names, (20, 60), strict=True):
        export(tmp_path / "logs" / name, 0, 20, level)
    asked = question(tmp_path / "logs", tmp_path / "lake", **OPTIONS)
    assert f"'room' is 20 in {names[0]} and 60 in {names[1]}" in asked.text
    ingest(tmp_path / "logs", tmp_path / "lake", **OPTIONS, **asked.answers[0].options)
    levels = Lake(tmp_path / "lake").with_labels(warm=pl.col("obs_room").mean() > 50).episodes()
    assert levels.sort("building")[["building", "warm"]].rows() == [("a", False)] * 2 + [("b", True)] * 2


@pytest.mark.parametrize("name", ["0.csv", "1.csv"])
def test_readings_that_contradict_the_log_stand_only_as_a_correction(logs, name):
    before, path = ids(logs[1]), export(logs[0] / name, 0, 20, 60)
    asked = question(path, logs[1], **OPTIONS)
    assert "--labels" in asked.text and ids(logs[1]) == before
    ingest(path, logs[1], **OPTIONS, **asked.answers[-1].options)
    ingest(export(logs[0] / "2.csv", 20, 22, 60), logs[1], **OPTIONS)
    assert min(filter(None, column(logs[1], "obs_room"))) >= 60


@pytest.mark.parametrize("has_files", [True, False])
def test_files_take_their_readings_along_to_other_labels(tmp_path, has_files):
    folder, lake = tmp_path / "logs", tmp_path / "lake"
    for first, last in ((0, 20), (18, 30)):
        ingest(export(folder / "a/1.csv", first, last).parents[1], lake, **OPTIONS)
    given = folder if has_files else []
    assert question(given, lake, **OPTIONS, labels="{site}/*").answers[0].options == {"replace": True}
    ingest(given, lake, **OPTIONS, labels="{site}/*", replace=True)
    assert Lake(lake).episodes().sort("length")[["site", "length"]].rows() == [("a", 40), ("a", 63)]
    assert stored_readings(lake) == len(list(readings(0, 30)))


def test_buildings_with_equal_files_are_both_kept(tmp_path):
    for name in "ab":
        export(tmp_path / f"logs/{name}/1.csv", 0, 20)
    for added in (4, 0):
        report = ingest(tmp_path / "logs", tmp_path / "lake", **OPTIONS, labels="{site}/*", partition_by="site")
        assert (report.added, report.warnings) == (added, [])


def test_a_grown_episode_keeps_constant_labels_and_names_computed_ones(logs):
    Lake(logs[1]).add_labels(season=pl.lit("spring"), warmth=pl.col("obs_room").mean())
    report = ingest(export(logs[0] / "2.csv", 20, 30), logs[1], **OPTIONS)
    episodes = Lake(logs[1]).episodes().sort("start_time")
    assert episodes["season"].to_list() == ["spring"] * 2 and episodes["warmth"].is_null().to_list() == [False, True]
    assert "warmth: null" in str(report)


def test_a_table_and_a_log_of_one_file_are_not_both_kept(tmp_path):
    path, lake = (
        written(tmp_path / "x.csv", [(5 * n, n, 1) for n in range(12)], "time,obs_x,action_y"),
        tmp_path / "lake",
    )
    ingest(path, lake)
    ingest(path, lake, every="15m", **question(path, lake, every="15m").answers[0].options)
    with pytest.raises(DataError, match=r"part of a log.*--every"):
        ingest(path, lake, replace=True)
    assert Lake(lake).episodes()["length"].to_list() == [4]


def test_a_copy_of_a_lake_does_not_double_the_episode_that_it_cannot_extend(logs, tmp_path):
    ingest(logs[1], tmp_path / "copy")
    export(logs[0] / "2.csv", 20, 30)
    assert ids(logs[1])[1] in question(logs[0], tmp_path / "copy", **OPTIONS).text
    ingest(logs[0], tmp_path / "copy", **OPTIONS, replace=True)
    assert ids(tmp_path / "copy") == whole(tmp_path, 30)


def test_a_removed_episode_stays_out_until_a_rescan(logs, tmp_path):
    remove(logs[1], ids(logs[1])[:1])
    ingest(export(logs[0] / "2.csv", 20, 30), logs[1], **OPTIONS)
    assert ids(logs[1]) == whole(tmp_path, 30)[1:]
    assert ingest(*logs, **OPTIONS, rescan=True).added == 1


def test_readings_leave_the_lake_only_with_their_source(logs, tmp_path):
    for last in (25, 30):
        ingest(export(logs[0] / "2.csv", last - 7, last), logs[1], **OPTIONS)
    remove(logs[1], ids(logs[1]))
    vacuum(logs[1])
    ingest([], logs[1], replace=True)
    assert ids(logs[1]) == whole(tmp_path, 30)
    assert trajlake("remove", logs[1], "--source", logs[0] / "2.csv").returncode == 0
    assert ids(logs[1]) == whole(tmp_path, 20)
    with pytest.raises(DataError, match=r"No source '3\.csv'"):
        remove(logs[1], source="3.csv")
    assert (remove(logs[1], source="1.csv"), stored_readings(logs[1]), len(Lake(logs[1]))) == (2, 0, 0)


def test_damaged_readings_are_found_and_made_again(logs, tmp_path):
    next((logs[1] / "_meta/logs").glob("*.parquet")).write_bytes(b"x")
    assert len(verify(logs[1], drop_damaged=True)) == 1 and not verify(logs[1])
    with pytest.raises(DataError, match=r"lost the readings of 1\.csv"):
        ingest(export(logs[0] / "2.csv", 20, 30), logs[1], **OPTIONS)
    ingest(*logs, **OPTIONS)
    assert ids(logs[1]) == whole(tmp_path, 30)


def test_ingests_at_once_double_nothing(logs, tmp_path):
    paths = [export(logs[0] / f"{first}.csv", first, first + 4) for first in (20, 24, 28)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: ingest(path, logs[1], **OPTIONS), [*paths, logs[0]]))
    assert ids(logs[1]) == whole(tmp_path, 32)


def test_the_files_are_read_on_the_executor(tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        ingest(export(tmp_path / "x.csv", 0, 20), tmp_path / "lake", **OPTIONS, executor=pool)
        assert pool._processes
    assert ids(tmp_path / "lake") == whole(tmp_path, 20)
