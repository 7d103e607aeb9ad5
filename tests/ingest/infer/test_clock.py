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

from support import in_order, needs_fork, python, spelt

START = dt.datetime(2031, 3, 13)


def at(*minutes, start=START, spelling="%F %R"):
    return [spelt(start + dt.timedelta(minutes=minute), spelling) for minute in minutes]


def table(path, when, name="when", **columns):
    pl.DataFrame({name: when, "obs_x": np.arange(float(len(when))), "action_y": 0.5} | columns).write_csv(path)
    return path


def episodes_of(source, folder, **options):
    """As ingested with these options. The report's recipe must give the same ones, with no guess."""
    lake = folder / f"lake{len(list(folder.iterdir()))}"
    report = ingest(source, lake, **options)
    lake.with_suffix(".toml").write_text(report.recipe)
    ingest(source, lake.with_suffix(".again"), recipe=lake.with_suffix(".toml"))
    episodes, again = in_order(Lake(lake)), in_order(Lake(lake.with_suffix(".again")))
    assert report.warnings == []
    np.testing.assert_equal(*([(e.id, e.clock, e.columns) for e in found] for found in (episodes, again)))
    return episodes


def rows_of(episodes):
    return [episode.obs[:, 0].tolist() for episode in episodes]


def read(tmp_path, when, name="when", columns=None, **options):
    return episodes_of(table(tmp_path / "t.csv", when, name, **columns or {}), tmp_path, **options)


def lengths(tmp_path, *arguments, **options):
    return [*map(len, read(tmp_path, *arguments, **options))]


def ask(tmp_path, when, name="when", columns=None, **options):
    """The question's text, and the episodes that each of its answers gives."""
    source = table(tmp_path / "t.csv", when, name, **columns or {})
    (question,) = ingest(source, tmp_path / "none", skip_bad=True, **options).questions
    return question.text, [episodes_of(source, tmp_path, **options | answer.options) for answer in question.answers]


def test_a_clock_becomes_time_and_stays_an_extra(tmp_path):
    (episode,) = read(tmp_path, at(0, 15, 30))
    assert (episode.clock, episode.extras["when"].tolist()) == ("naive", at(0, 15, 30))
    assert episode.columns["time"].tolist() == [START + dt.timedelta(minutes=n) for n in (0, 15, 30)]


def test_separate_mondays_are_separate_episodes_of_the_layout_that_the_file_had(tmp_path):
    minutes = [week * 7 * 1440 + hour * 60 for week in range(54) for hour in range(24)]
    episodes = read(tmp_path, at(*minutes), columns={"day": at(*minutes, spelling="%F"), "site": "a"})
    assert rows_of(episodes) == np.arange(54 * 24).reshape(54, 24).tolist()
    assert (list(episodes[0].extras), episodes[0].labels) == (["when", "day"], {"site": "a"})


@pytest.mark.parametrize(("max_gap", "expected"), [(None, [4, 4, 4, 4]), ("30m", [8, 4, 4]), ("1d", [12, 4])])
def test_a_jump_ends_the_episode(tmp_path, max_gap, expected):
    minutes = [0, 15, 30, 52, 82, 97, 112, 127, 600, 615, 630, 645, 15, 30, 45, 60]
    assert lengths(tmp_path, at(*minutes), max_gap=max_gap) == expected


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
    episodes = read(tmp_path, at(630, 615, 600, 30, 15, 0), columns=columns)
    assert rows_of(episodes) == expected
    assert all(np.diff(episode.columns["time"]).tolist() == [dt.timedelta(minutes=15)] * 2 for episode in episodes)


def test_falling_seconds_may_be_a_countdown(tmp_path):
    assert [*map(rows_of, ask(tmp_path, [30, 20, 10], "time")[1])] == [[[2, 1, 0]], [[0, 1, 2]]]
    assert rows_of(read(tmp_path, [30, 20, 10], "time", {"step": [0, 1, 2]})) == [[0, 1, 2]]


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("day", [dt.datetime(2031, 3, 29, 20), dt.datetime(2031, 10, 25, 20)])
def test_daylight_saving_is_no_jump_given_the_zone_and_a_question_without(tmp_path, day, minutes):
    instants = [day + dt.timedelta(minutes=n) for n in range(0, 600, minutes)]
    when = [f"{instant.replace(tzinfo=dt.UTC).astimezone(ZoneInfo('Europe/Berlin')):%F %R}" for instant in instants]
    source = table(tmp_path / "t.csv", when, obs_x=20.0)  # Equal values are no repeated rows here.
    (question,) = ingest(source, tmp_path / "none", skip_bad=True).questions
    assert question.answers[-1].options == {"timezone": "naive"}
    (episode,) = episodes_of(source, tmp_path, **question.answers[0].options)
    assert (episode.clock, episode.columns["time"].tolist()) == ("Europe/Berlin", instants)


def test_an_hour_that_was_written_once_is_a_question(tmp_path):
    when = at(0, 60, 120, 180, 240, start=dt.datetime(2031, 10, 26))
    text, answers = ask(tmp_path, when, timezone="Europe/Berlin")
    assert "02:00" in text and [[*map(len, episodes)] for episodes in answers] == [[5], [3, 2], [2, 3]]


@pytest.mark.parametrize(("days", "zone"), [([0], "Etc/GMT-1"), ([0, 100], "Europe/Berlin")])
def test_times_with_offsets_show_the_hour_that_was_written(tmp_path, days, zone):
    start = START.replace(tzinfo=ZoneInfo("Europe/Berlin"))
    when = [(start + dt.timedelta(day, hours=hour)).isoformat() for day in days for hour in range(3)]
    episodes = read(tmp_path, when)
    assert [episode.clock for episode in episodes] == [zone] * len(days)
    assert episodes[0].columns["time"][0] == np.datetime64("2031-03-12T23")


UNEVEN = {
    "on change": np.random.default_rng(0).exponential(9, 200).round().cumsum() + np.arange(200),
    "two rates": np.array([*range(0, 900, 5), *range(900, 1500, 60)]),
}
MONTH = 31 * 1440


@pytest.mark.parametrize("columns", [{}, {"episode_id": 1}])
@pytest.mark.parametrize("minutes", UNEVEN.values(), ids=UNEVEN)
def test_an_uneven_clock_is_cut_only_at_a_hole(tmp_path, minutes, columns):
    assert lengths(tmp_path, at(*minutes.tolist()), columns=columns) == [len(minutes)]
    holed = minutes + MONTH * (np.arange(len(minutes)) >= 30)
    assert lengths(tmp_path, at(*holed.tolist()), columns=columns) == [30, len(minutes) - 30]


@pytest.mark.parametrize(
    "columns", [{"episode_id": 1}, {"done": [0, 0, 0, 0, 0, 1]}, {"next_obs_x": [1, 2, 3, 4, 5, 6]}, {"step": range(6)}]
)
def test_a_hole_cuts_a_marked_episode(tmp_path, columns):
    first, second = read(tmp_path, at(0, 15, 30, 120, 135, 150), columns=columns)
    assert (rows_of([first, second]), first.terminated) == ([[0, 1, 2], [3, 4, 5]], False)
    assert second.terminated == ("done" in columns)
    assert lengths(tmp_path, at(0, 15, 30, 120, 135, 150), columns=columns, max_gap="1h30m") == [6]


def test_a_hole_leaves_labels_and_a_filler_row_what_they_were(tmp_path):
    action = [None, 1, 2, 3, 4, 5, None, 7, 8]
    columns = {"episode_id": [1] * 6 + [2] * 3, "policy": [*"aaaaaabbb"], "action_y": action, "reward": action}
    episodes = read(tmp_path, at(0, 15, 30, 600, 615, 630, 0, 15, 30), columns=columns)
    assert [(e.labels["policy"], e.actions[:, 0].tolist()) for e in episodes] == [
        ("a", [1, 2]), ("a", [4, 5]), ("b", [7, 8])
    ]  # fmt: skip


def test_a_program_that_pauses_keeps_its_episode_and_a_long_pause_is_a_question(tmp_path):
    def seconds(pause):
        return 1.9e9 + np.random.default_rng(0).uniform(0.009, 0.011, 40).cumsum() + pause * (np.arange(40) >= 10)

    marked = {"name": "timestamp", "columns": {"episode_id": 1}}
    assert lengths(tmp_path, seconds(20), **marked) == [40]
    assert [[*map(len, episodes)] for episodes in ask(tmp_path, seconds(900), **marked)[1]] == [[10, 30], [40]]
    assert lengths(tmp_path, seconds(MONTH * 60), **marked) == [10, 30]


@pytest.mark.parametrize(
    ("when", "cut"),
    [
        ([f"2031-03-{day:02}" for day in range(3, 29) if day % 7 not in (1, 2)], [5] * 4),
        (at(30, 45, 60, 0, 15), [3, 2]),
    ],
    ids=["weekends", "back"],
)
def test_jumps_that_a_marked_episode_may_well_have_are_a_question(tmp_path, when, cut):
    answers = ask(tmp_path, when, columns={"episode_id": 1})[1]
    assert [[*map(len, episodes)] for episodes in answers] == [cut, [len(when)]]


@pytest.mark.parametrize("marks", [[], ["episode_id"], ["step"], ["done"]])
@pytest.mark.parametrize(
    "rows",
    [[0, 1, 2, 2, 3, 4, 5], [0, 0, 1, 1, 2, 3, 4, 4, 5], [0, 1, 2, 3, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 1, 5],
     [5, 4, 3, 3, 2, 1, 0]],
    ids=["one", "several", "joined exports", "an old one", "newest first"],
)  # fmt: skip
def test_a_repeated_row_counts_once(tmp_path, rows, marks):
    signs = {"episode_id": 1, "step": rows, "done": [int(row == 5) for row in rows]}
    columns = {"obs_x": rows, "obs_gap": float("nan"), "reward": 1, "line": range(len(rows))}
    (episode,) = read(tmp_path, at(*(15 * row for row in rows)), columns=columns | {m: signs[m] for m in marks})
    assert (episode.columns["obs_x"].tolist(), episode.rewards["total"].sum()) == ([0, 1, 2, 3, 4, 5], 6)
    assert episode.columns["time"].tolist() == [START + dt.timedelta(minutes=15 * row) for row in range(6)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_table_with_every_row_written_twice_raises_no_question(tmp_path, order):
    rows = np.repeat(np.arange(12), 2)[::order]
    columns = {"obs_x": rows, "step": rows % 6, "done": rows % 6 == 5}
    episodes = read(tmp_path, at(*(15 * rows).tolist()), columns=columns)
    assert rows_of(episodes) == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]


def test_equal_rows_are_steps_under_a_coarse_clock_and_in_a_run_that_starts_over(tmp_path):
    seconds = [f"2031-03-13 00:00:{row // 4:02}" for row in range(16)]
    assert lengths(tmp_path, seconds, columns={"obs_x": [0, 0, 0, 0, 0, 0, 1, 2, 3, 3, 3, 3, 3, 3, 3, 3]}) == [16]
    assert lengths(tmp_path, [0, 900, 1800] * 2, "time", {"obs_x": [1, 2, 3] * 2}) == [3, 3]


def test_two_rows_at_one_time_that_differ_are_a_question(tmp_path):
    text, answers = ask(tmp_path, at(0, 15, 30, 30, 45))
    assert "row 4" in text and [*map(rows_of, answers)] == [[[0, 1, 3, 4]], [[0, 1, 2, 3, 4]]]


def test_a_time_that_seldom_changes_may_name_episodes_or_events(tmp_path):
    answers = ask(tmp_path, at(*[0] * 20, *[90] * 30), "started")[1]
    assert [*map(len, answers[-1])] == [20, 30]
    assert lengths(tmp_path, [None, *at(*[0] * 20, *[90] * 30)], "last_alarm") == [51]


@pytest.mark.parametrize("order", [np.random.default_rng(0).permutation(30).tolist(), [0, 1, 3, 2, 4, 5, 6]])
def test_rows_out_of_order_are_a_question(tmp_path, order):
    _, (in_time, cut, plain) = ask(tmp_path, at(*order), columns={"obs_x": order})
    assert (rows_of(in_time), rows_of(plain)) == ([sorted(order)], [order])
    assert len(cut) > 1 and all((np.diff(episode.columns["time"]) > np.timedelta64(0)).all() for episode in cut)


@pytest.mark.parametrize("odd", ["soon", None, "2031-03-13 25:15", "1970-01-01 00:00", "2301-03-13 00:30"])
def test_one_bad_cell_of_the_clock_is_refused_by_its_row(tmp_path, odd):
    text, answers = ask(tmp_path, [*at(0, 15), odd, *at(45, 60, 75)])
    assert "row 3 " in text and (rows_of(answers[-1]), answers[-1][0].clock) == ([[0, 1, 2, 3, 4, 5]], None)


@pytest.mark.parametrize("row", [0, 4])
def test_a_first_or_last_time_that_is_years_off_is_refused_by_its_row(tmp_path, row):
    when = at(0, 15, 30, 45, 60)
    when[row] = "1970-01-01 00:00"
    assert f"row {row + 1} of the data has 1970" in ask(tmp_path, when)[0]


def test_a_clock_in_an_unknown_spelling_is_not_passed_over(tmp_path):
    text, ((episode,),) = ask(tmp_path, at(0, 15, 30, spelling="%d marca %Y %R"), "Timestamp")
    assert "13 marca 2031 00:00" in text and episode.clock is None


def test_a_midnight_tells_the_day_from_the_month_and_otherwise_it_is_a_question(tmp_path):
    when = at(*range(0, 2880, 60), start=dt.datetime(2031, 2, 1), spelling="%d/%m/%Y %R")
    assert [str(episode.columns["time"][0]) for episode in read(tmp_path, when)] == ["2031-02-01T00:00:00.000000"]
    assert [str(e.columns["time"][0])[:10] for (e,) in ask(tmp_path, when[:24])[1]] == ["2031-02-01", "2031-01-02"]


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %R", "%m/%d/%y %I:%M %p"])
def test_the_other_files_of_a_folder_tell_the_day_from_the_month(tmp_path, spelling):
    (folder := tmp_path / "days").mkdir()
    for day in (11, 12):
        table(folder / f"{day}.csv", at(0, 60, 120, start=dt.datetime(2031, 4, day), spelling=spelling))
    (question,) = ingest(folder, tmp_path / "none", skip_bad=True).questions
    assert len(question.files) == 2
    for day in (13, 14):
        table(folder / f"{day}.csv", at(0, 60, 120, start=dt.datetime(2031, 4, day), spelling=spelling))
    starts = sorted(str(episode.columns["time"][0])[:10] for episode in episodes_of(folder, tmp_path))
    assert starts == ["2031-04-11", "2031-04-12", "2031-04-13", "2031-04-14"]


def test_a_second_clock_is_a_question_only_if_it_gives_other_episodes(tmp_path):
    when = at(0, 15, 30, 45, 60, 75)
    text, answers = ask(tmp_path, when, columns={"sim_time": [0, 900, 1800] * 2})
    assert "after row 3" in text and [[*map(len, episodes)] for episodes in answers] == [[6], [3, 3]]
    assert len(ask(tmp_path, when, "valve_time", {"room_time": at(0, 5, 10, 15, 20, 25)})[1]) == 2
    assert lengths(tmp_path, when, "measured", {"received": at(1, 16, 41, 46, 62, 76)}) == [6]
    holed = (0, 15, 30, 600, 615, 630)
    others = {"sim_time": np.array(holed) * 60, "next_when": at(*holed[1:], 645), "started": at(0) * 6}
    assert lengths(tmp_path, at(*holed), columns=others) == [3, 3]


@pytest.mark.parametrize(
    "when",
    [[*range(24)] * 2, [0.3, 0.1, 0.4, 0.2, 0.5, 0.1], ["2031-03-13"] * 3 + ["2031-03-20"] * 3, at(0, 0, 0)],
)
def test_what_does_not_tell_the_time_of_a_step_is_no_clock(tmp_path, when):
    (episode,) = read(tmp_path, when, "time")
    assert (len(episode), episode.clock) == (len(when), None)


def test_an_option_for_a_clock_asks_for_one_that_has_no_such_name(tmp_path):
    answers = ask(tmp_path, [0, 60, 120, 900, 960], "clk", max_gap="5m")[1]
    assert [[*map(len, episodes)] for episodes in answers] == [[3, 2], [5]]


def test_simulator_seconds_that_start_again_begin_an_episode(tmp_path):
    episodes = read(tmp_path, [0, 900, 1800] * 2, "sim_time")
    assert (rows_of(episodes), episodes[1].clock) == ([[0, 1, 2], [3, 4, 5]], "duration")
    assert episodes[1].columns["time"].tolist() == [dt.timedelta(minutes=n) for n in (0, 15, 30)]
    assert rows_of(read(tmp_path, [0, 900, 1800] * 2, "clk", keys={"time": "clk"})) == rows_of(episodes)


def test_energyplus_s_rows_are_shifted_within_each_design_day(tmp_path):
    when = [f" {day}  {hour:02}:00:00" for day in ("01/21", "07/21", "01/01", "01/02") for hour in (8, 16, 24)]
    episodes = read(tmp_path, when, "Date/Time", {"action_y": range(12)})
    assert rows_of(episodes) == [[0, 1], [3, 4], [6, 7, 8, 9, 10]]
    assert (episodes[0].actions[:, 0].tolist(), str(episodes[0].columns["time"][0])[:13]) == ([1, 2], "2017-01-21T08")
    assert lengths(tmp_path, when, "Date/Time", action_row="same") == [3, 3, 6]
    assert lengths(tmp_path, when, "Date/Time", keys={"time": []}) == [11]
    variable = "LAB:Zone Thermostat Heating Setpoint Temperature [C](Hourly)"
    assert lengths(tmp_path, at(0, 60, 120), columns={variable: 20}, keys={"action": variable}) == [2]
    assert lengths(tmp_path, at(0, 15, 30, spelling="%d/%m %R")) == [3]


def test_five_energyplus_years_are_one_episode(tmp_path):
    days = [dt.date(2001, 1, 1) + dt.timedelta(day) for day in range(365)] * 5
    when = [f" {day:%m/%d}  {hour}:00:00" for day in days for hour in (12, 24)]
    assert lengths(tmp_path, when, "Date/Time") == [5 * 365 * 2 - 1]


def test_each_room_of_a_table_is_cut_by_its_own_clock(tmp_path):
    when = [*at(0, 15, 30, 45), *at(615, 600, 30, 15, 0), *at(0)]
    assert rows_of(read(tmp_path, when, columns={"room": [*"aaaabbbbbc"]}, keys={"owner": "room"})) == [
        [0, 1, 2, 3], [8, 7, 6], [5, 4], [9]
    ]  # fmt: skip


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


@pytest.mark.parametrize("ending", [{}, {"terminals": [0, 0, 0, 0, 0, 1]}])
def test_a_hole_leaves_the_final_observation_with_the_last_piece(tmp_path, ending):
    stamps = np.datetime64("2031-03-13T00") + np.array([0, 1, 2, 90, 91, 92, 93])
    steps = {"obs": np.arange(7.0), "actions": np.ones(6), "rewards": np.ones(6), "stamps": stamps}
    np.savez(tmp_path / "t.npz", **steps, **ending)
    first, second = episodes_of(tmp_path / "t.npz", tmp_path)
    assert (rows_of([first, second]), first.final_obs, second.final_obs.tolist()) == ([[0, 1, 2], [3, 4, 5]], None, [6])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(5, 12), st.integers(2, 5000)), min_size=1, max_size=3),
    st.sets(st.integers(0, 4), max_size=3),
    st.sampled_from([1, -1]),
    st.sampled_from(["%F %T", "%d/%m/%Y %R", "%-m/%-d/%y %-I:%M %p", "%FT%R-06:00"]),
    st.sampled_from([{}, {"episode_id": 7}]),
)
def test_holes_repeats_order_and_spelling_leave_each_stretch_whole(
    tmp_path_factory, stretches, repeats, order, spelling, marks
):
    ticks, expected = [], []
    for length, hole in stretches:
        start = ticks[-1] + hole if ticks else 0
        expected.append([*range(start, start + length)])
        ticks += expected[-1]
    rows = sorted([*ticks, *repeats])[::order]
    when = at(*(5 * row for row in rows), start=dt.datetime(2031, 5, 13), spelling=spelling)
    episodes = read(tmp_path_factory.mktemp("t"), when, columns={"obs_x": rows} | marks)
    assert rows_of(episodes) == expected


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


@pytest.mark.filterwarnings("ignore:.*it has no step yet")
@settings(max_examples=40, deadline=None, derandomize=True)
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
def test_any_content_of_a_clock_is_read_or_refused_by_name(tmp_path_factory, cells, name, beside):
    folder = tmp_path_factory.mktemp("odd")
    columns = {name: cells, "obs_x": 1.0, "action_y": 1.0} | ({beside: cells[::-1]} if beside else {})
    pl.DataFrame(columns).write_parquet(folder / "t.parquet")
    for options in (
        {},
        {"timezone": "America/Chicago"},
        {"every": "1d"},
        {"every": "1d", "timezone": "America/Chicago"},
    ):
        try:
            report = ingest(folder / "t.parquet", folder / "lake", dry_run=True, skip_bad=True, **options)
        except DataError as error:
            assert "damaged" not in str(error)
        else:
            assert not any("damaged" in cause for _, cause in report.rejected)


@needs_fork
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


@pytest.mark.parametrize(
    ("date", "days"),
    [
        ("24-03-13", [(2013, 3, 24), (2024, 3, 13)]),
        ("24/3/13", [(2013, 3, 24), (2024, 3, 13)]),
        ("11-03-05", [(2005, 3, 11), (2005, 11, 3), (2011, 3, 5)]),
    ],
)
def test_one_day_with_a_short_year_at_either_end_is_a_question(tmp_path, date, days):
    _, answers = ask(tmp_path, [f"{date} 00:{minute}" for minute in (10, 20, 30)])
    assert [episode.columns["time"][0].item() for (episode,) in answers] == [dt.datetime(*d, 0, 10) for d in days]


@pytest.mark.parametrize("every", [None, "10m"])
@pytest.mark.parametrize(
    ("spelling", "days"),
    [
        ("%y-%m-%d", [(2024, 3, 13), (2024, 3, 14)]),
        ("%y.%m.%d", [(2024, 3, 13), (2024, 3, 14)]),
        ("%y-%m-%d", [(2024, 12, 31), (2025, 1, 1)]),
        ("%d-%m-%y", [(2024, 12, 31), (2025, 1, 1)]),
        ("%d/%m/%y", [(2024, 3, 13), (2024, 3, 14)]),
        ("%m/%d/%y", [(2024, 3, 12), (2024, 3, 13)]),
        ("%y/%-m/%-d", [(2024, 3, 5)]),
        ("%y-%m-%d", [(2031, 4, 13)]),
        ("%d.%m.%y", [(2024, 3, 13)]),
    ],
)
def test_the_files_of_other_days_or_the_date_itself_show_where_a_short_year_stands(tmp_path, spelling, days, every):
    (tmp_path / "in").mkdir()
    for day in days:
        table(tmp_path / f"in/{day[2]}.csv", at(0, 10, 20, 30, start=dt.datetime(*day), spelling=f"{spelling} %R"))
    ingest(tmp_path / "in", tmp_path / "lake", every=every, keys={"obs": "obs_x", "action": "action_y"})
    assert sorted(Lake(tmp_path / "lake").episodes()["start_time"]) == [dt.datetime(*day) for day in days]
