"""A table with a clock: its time, its order and its episodes."""

import datetime as dt
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from support import in_order, python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

START = dt.datetime(2031, 3, 13)


def at(*minutes, start=START, spelling="%F %R"):
    return [(start + dt.timedelta(minutes=minute)).strftime(spelling) for minute in minutes]


def table(path, when, name="when", **columns):
    pl.DataFrame({name: when, "obs_x": [*map(float, range(len(when)))], "action_y": 0.5, **columns}).write_csv(path)
    return path


def read(tmp_path, when, name="when", columns=None, **options):
    """The rows of each episode, the warnings, and the episodes."""
    lake = tmp_path / f"lake{len(list(tmp_path.iterdir()))}"
    report = ingest(table(tmp_path / "t.csv", when, name, **columns or {}), lake, **options)
    episodes = in_order(Lake(lake))
    return [episode.obs[:, 0].tolist() for episode in episodes], report.warnings, episodes


def test_a_clock_becomes_time_and_stays_an_extra(tmp_path):
    rows, warnings, (episode,) = read(tmp_path, at(0, 15, 30))
    assert (rows, warnings, episode.clock) == ([[0, 1, 2]], [], "naive")
    assert episode.columns["time"].tolist() == [START + dt.timedelta(minutes=n) for n in (0, 15, 30)]
    assert episode.extras["when"].tolist() == at(0, 15, 30)


def test_separate_mondays_are_separate_episodes_of_the_layout_that_the_file_had(tmp_path):
    minutes = [week * 7 * 1440 + hour * 60 for week in range(54) for hour in range(24)]
    columns = {"day": at(*minutes, spelling="%F"), "site": "a"}
    rows, warnings, episodes = read(tmp_path, at(*minutes), columns=columns)
    assert (rows, warnings) == (np.arange(54 * 24).reshape(54, 24).tolist(), [])
    assert (list(episodes[0].extras), episodes[0].labels) == (["when", "day"], {"site": "a"})


@pytest.mark.parametrize(("max_gap", "expected"), [(None, [4, 4, 4, 4]), ("30m", [8, 4, 4]), ("1d", [12, 4])])
def test_a_jump_ends_the_episode(tmp_path, max_gap, expected):
    minutes = [0, 15, 30, 52, 82, 97, 112, 127, 600, 615, 630, 645, 15, 30, 45, 60]
    rows, warnings, _ = read(tmp_path, at(*minutes), max_gap=max_gap)
    assert ([*map(len, rows)], warnings) == (expected, [])


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, [[5, 4, 3], [2, 1, 0]]),
        ({"step": [5, 4, 3, 2, 1, 0]}, [[5, 4, 3], [2, 1, 0]]),
        ({"episode_id": [2, 2, 2, 1, 1, 1]}, [[5, 4, 3], [2, 1, 0]]),
        ({"done": [1, 0, 0, 1, 0, 0]}, [[5, 4, 3], [2, 1, 0]]),
        ({"episode_id": [2, 2, 2, 1, 1, 1], "step": [2, 1, 0, 2, 1, 0]}, [[2, 1, 0], [5, 4, 3]]),
    ],
)
def test_rows_that_run_newest_first_are_put_in_order(tmp_path, columns, expected):
    rows, warnings, episodes = read(tmp_path, at(630, 615, 600, 30, 15, 0), columns=columns)
    assert (rows, warnings) == (expected, [])
    assert all(np.diff(episode.columns["time"]).tolist() == [dt.timedelta(minutes=15)] * 2 for episode in episodes)


def test_falling_seconds_may_be_a_countdown(tmp_path):
    rows, (warning,), _ = read(tmp_path, [30, 20, 10], "time")
    assert rows == [[2, 1, 0]] and "--key ignore=time" in warning
    assert read(tmp_path, [30, 20, 10], "time", {"step": [0, 1, 2]})[:2] == ([[0, 1, 2]], [])


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("day", [dt.datetime(2031, 3, 29, 20), dt.datetime(2031, 10, 25, 20)])
def test_daylight_saving_is_no_jump_given_the_zone_and_a_warning_without(tmp_path, day, minutes):
    instants = [day + dt.timedelta(minutes=n) for n in range(0, 600, minutes)]
    when = [f"{instant.replace(tzinfo=dt.UTC).astimezone(ZoneInfo('Europe/Berlin')):%F %R}" for instant in instants]
    _, warnings, (episode,) = read(tmp_path, when, timezone="Europe/Berlin")
    assert (warnings, episode.clock, episode.columns["time"].tolist()) == ([], "Europe/Berlin", instants)
    (warning,) = read(tmp_path, when)[1]
    assert "daylight saving" in warning and "--timezone" in warning


@pytest.mark.parametrize(
    "columns", [{"episode_id": 1}, {"done": [0, 0, 0, 0, 0, 1]}, {"next_obs_x": [1, 2, 3, 4, 5, 6]}]
)
def test_a_jump_inside_a_marked_episode_is_a_warning(tmp_path, columns):
    rows, (warning,), _ = read(tmp_path, at(0, 15, 30, 120, 135, 150), columns=columns)
    assert len(rows) == 1 and "2031-03-13 00:30 to 2031-03-13 02:00" in warning and "--max-gap 1h30m" in warning
    assert not read(tmp_path, at(0, 15, 30, 120, 135, 150), columns=columns, max_gap="1h30m")[1]


@pytest.mark.parametrize(
    "minutes",
    [
        np.random.default_rng(0).integers(1, 40, 50).cumsum().tolist(),
        [*range(0, 200, 5), *range(200, 400, 15)],
        [0, 15, 30, 30, 45, 60, 75],
        np.random.default_rng(0).permutation(50).tolist(),
    ],
    ids=["on change", "two rates", "a repeated row", "shuffled"],
)
def test_an_uneven_clock_is_not_cut_and_points_to_every(tmp_path, minutes):
    rows, (warning,), _ = read(tmp_path, at(*minutes))
    assert len(rows) == 1 and "--every" in warning


def test_a_doubt_of_day_and_month_is_a_warning(tmp_path):
    when = at(*range(0, 2880, 60), start=dt.datetime(2031, 2, 1), spelling="%d/%m/%Y %R")
    rows, (warning,), (episode,) = read(tmp_path, when)
    assert "--day-first" in warning and episode.columns["time"][0] == np.datetime64("2031-02-01")
    assert read(tmp_path, when, day_first=True)[:2] == (rows, [])
    assert [str(e.columns["time"][0])[:10] for e in read(tmp_path, when, day_first=False)[2]] == [
        "2031-01-02",
        "2031-02-02",
    ]


@pytest.mark.parametrize("odd", ["soon", None, "2031-03-13 00:15 XYZ", "2031-03-13 00:15Z"])
def test_a_clock_that_cannot_be_read_stops_the_file_only_if_it_was_named(tmp_path, odd):
    when = [*at(0), odd, *at(30)]
    rows, (warning,), (episode,) = read(tmp_path, when)
    assert (rows, episode.clock) == ([[0, 1, 2]], None) and "without its clock" in warning
    with pytest.raises(DataError, match=r"--key time|--timezone"):
        read(tmp_path, when, keys={"time": "when"})


@pytest.mark.parametrize(
    "when", [[*range(24)] * 2, [0.3, 0.1, 0.4, 0.2, 0.5, 0.1], ["2031-03-13"] * 3 + ["2031-03-20"] * 3, at(0, 0, 0)]
)
def test_what_does_not_tell_the_time_of_a_step_is_no_clock(tmp_path, when):
    rows, warnings, (episode,) = read(tmp_path, when, "time")
    assert (rows, warnings, episode.clock) == ([[*range(len(when))]], [], None)
    assert "--key time" in read(tmp_path, when, "time", timezone="UTC")[1][0]


def test_simulator_seconds_that_start_again_begin_an_episode(tmp_path):
    rows, warnings, episodes = read(tmp_path, [0, 900, 1800] * 2, "sim_time")
    assert (rows, warnings, episodes[1].clock) == ([[0, 1, 2], [3, 4, 5]], [], "duration")
    assert episodes[1].columns["time"].tolist() == [dt.timedelta(minutes=n) for n in (0, 15, 30)]
    assert read(tmp_path, [0, 900, 1800] * 2, "clk", keys={"time": "clk"})[0] == rows


def test_energyplus_output_warns_of_its_rows_and_shifts_within_each_day(tmp_path):
    when = [f" {day}  {hour:02}:00:00" for day in ("01/21", "07/21", "01/01", "01/02") for hour in (8, 16, 24)]
    rows, (warning,), _ = read(tmp_path, when, "Date/Time")
    assert [*map(len, rows)] == [3, 3, 6] and "--action-row next" in warning
    rows, warnings, episodes = read(tmp_path, when, "Date/Time", action_row="next")
    assert (rows, warnings) == ([[0, 1], [3, 4], [6, 7, 8, 9, 10]], [])
    assert episodes[0].columns["time"][0] == np.datetime64("2017-01-21T08")


@pytest.mark.parametrize("timezone", [None, "America/Chicago"])
def test_a_zoned_parquet_column_keeps_its_instants(tmp_path, timezone):
    instants = [START + dt.timedelta(hours=n) for n in range(3)]
    when = pl.Series(instants).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    pl.DataFrame({"when": when, "obs_x": 1.0, "action_y": 1.0}).write_parquet(tmp_path / "t.parquet")
    ingest(tmp_path / "t.parquet", tmp_path / "lake", timezone=timezone)
    (episode,) = Lake(tmp_path / "lake")
    assert (episode.clock, episode.columns["time"].tolist()) == (timezone or "Asia/Tokyo", instants)


@pytest.mark.parametrize("extra_rows", [0, 1])
def test_an_array_of_datetime64_is_a_clock_in_any_file(tmp_path, extra_rows):
    stamps = np.datetime64("2031-03-13T00") + np.arange(3 + extra_rows)
    np.savez(tmp_path / "t.npz", obs=np.arange(3.0 + extra_rows), actions=np.ones(3), stamps=stamps)
    assert not ingest(tmp_path / "t.npz", tmp_path / "lake").warnings
    np.testing.assert_array_equal(next(iter(Lake(tmp_path / "lake"))).columns["time"], stamps[:3])


ODD_CELLS = st.sampled_from(
    [
        *(
            "2031-03-13",
            "2031-03-13 00:15",
            "0001-01-01 00:00",
            "9999-12-31 24:00",
            "1/2/31 1:00 PM",
            "13/13/2031",
            " ",
        ),
        *(" 02/29  24:00:00", " 01/01  01:00:00", "12:00", "999999:00", "2 days 01:00", "2031-03-13T00:00+19:59", None),
        *("2031-03-13 00:00 CST", ":", "::", "٣:٣", "1e308", "-5", "0", "45000.5", "20310313", "9" * 19, "1900000000"),
    ]
)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.lists(ODD_CELLS, min_size=1, max_size=3).flatmap(
        lambda some: st.lists(st.sampled_from(some), min_size=1, max_size=6)
    )
    | st.lists(st.floats(), min_size=1, max_size=6)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=6)
    | st.lists(st.datetimes() | st.none(), min_size=1, max_size=6),
    st.sampled_from(["time", "date", "time_ms", "Time [h]"]),
    st.sampled_from([None, "hour", "time of day"]),
)
def test_no_content_of_a_clock_stops_a_file(tmp_path_factory, cells, name, beside):
    folder = tmp_path_factory.mktemp("odd")
    columns = {name: cells, "obs_x": 1.0, "action_y": 1.0} | ({beside: cells[::-1]} if beside else {})
    pl.DataFrame(columns).write_parquet(folder / "t.parquet")
    assert ingest(folder / "t.parquet", folder / "lake", dry_run=True).steps == len(cells)
    for timezone in (None, "America/Chicago"):
        try:
            ingest(folder / "t.parquet", folder / "lake", dry_run=True, every="1d", timezone=timezone)
        except DataError as error:
            assert "damaged" not in str(error)


def test_a_forked_pool_reads_clocks_after_its_parent_has_used_polars(tmp_path):
    table(tmp_path / "t.csv", at(0, 15, 30, spelling="%d-%b-%y %I:%M %p"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        as_table = pool.submit(ingest, tmp_path / "t.csv", tmp_path / "a", timezone="Europe/Berlin")
        as_log = pool.submit(ingest, tmp_path / "t.csv", tmp_path / "b", every="5m")
        assert (as_table.result(60).steps, as_log.result(60).steps) == (3, 7)


def test_clocks_and_logs_do_not_import_polars(tmp_path):
    code = "import sys; from trajlake.ingest import ingest; ingest(*sys.argv[1:], every='5m')"
    code += "; assert 'polars' not in sys.modules"
    python(code, table(tmp_path / "t.csv", at(0, 15, 30)), tmp_path / "lake")
    assert Lake(tmp_path / "lake").episodes()["length"].to_list() == [7]
