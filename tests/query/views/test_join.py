"""A table's columns, joined to the steps."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.loader import Samples, Take
from trajlake.query.views import Lookup
from trajlake.schema import DataError, Episode

from support import lake_of, trajlake

START, HOUR, BERLIN = datetime(2031, 3, 1), timedelta(hours=1), "Europe/Berlin"


def run(steps=6, clock="naive", start=START, every=HOUR, **labels):
    """With a final observation. `start` is in UTC where the clock has a zone."""
    made = Episode({"x": np.arange(steps + 1.0)}, np.zeros(steps), {"energy": np.ones(steps)}, labels=labels)
    offsets = np.arange(steps) * np.timedelta64(every, "us")
    made.columns["time"], made.clock = offsets if clock == "duration" else np.datetime64(start) + offsets, clock
    return made


def hours(*numbers, **columns):
    """By default a row's value is its hour."""
    return pl.DataFrame({"time": [START + n * HOUR for n in numbers]} | (columns or {"obs_p": list(numbers)}))


def joined(view, name="obs_p"):
    return view.steps().collect()[name].to_list()


def test_a_step_gets_the_latest_row_unless_that_is_older_than_the_usual_interval(tmp_path):
    view = lake_of(tmp_path, run(14)).join(hours(11, 3, 1, 5, 3, 13))
    assert joined(view) == [None, 1, 1, 3, 3, 5, 5, 5, None, None, None, 11, 11, 13]


@settings(max_examples=100)
@given(st.lists(st.lists(st.integers(0, 40), min_size=2, max_size=8, unique=True), min_size=1, max_size=3))
def test_the_look_up_agrees_with_a_plain_search(groups):
    rows = [(group, time, 100 * group + time) for group, own in enumerate(groups) for time in own]
    lookup = Lookup.of(pl.DataFrame(rows, ["g", "time", "obs_p"], orient="row"), "g")
    asked = pl.DataFrame([(g, t) for t in range(-1, 50) for g in range(len(groups))], ["g", "t"], orient="row")
    found = lookup.rows(lookup.groups(asked), asked["t"].to_numpy() * 10**6, "duration")
    for (group, time), row in zip(asked.rows(), found.tolist(), strict=True):
        intervals = sorted(np.diff(sorted(groups[group])))
        held = [own for own in groups[group] if 0 <= time - own <= intervals[(len(intervals) - 1) // 2]]
        assert (lookup.values["obs_p"][row] if row >= 0 else None) == (100 * group + max(held) if held else None)


def test_the_final_observation_gets_the_row_of_the_time_after_the_last_step(tmp_path):
    lake, table = lake_of(tmp_path, run(4)), hours(0, 1, 2, 3, 4, 5)
    for view in (lake.join(table).cut(2), lake.cut(2).join(table)):
        assert [item.final_columns["obs_p"] for item in view] == [2, 4]
    assert np.isnan(next(iter(lake.join(hours(1, 2)))).final_columns["obs_p"])
    assert np.isnan(next(iter(lake_of(tmp_path, run(1)).join(table))).final_columns["obs_p"])


def test_a_null_is_a_gap_and_an_empty_row_is_nothing(tmp_path):
    table = pl.concat([hours(0, 1, 2, obs_p=[1.0, None, np.nan], extra_s=["a", "b", None])] * 2)
    view = lake_of(tmp_path, run(3)).join(pl.concat([table, table.clear(1)]).lazy())
    assert joined(view) == [1, None, None] and joined(view, "extra_s") == ["a", "b", None]


@pytest.mark.parametrize(
    "times",
    [
        pl.col("time").dt.replace_time_zone("UTC"),
        pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ms"),
        pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone(BERLIN).dt.to_string("%FT%T%:z"),
    ],
)
def test_times_with_a_zone_are_compared_as_instants(tmp_path, times):
    lake = lake_of(tmp_path, run(3, BERLIN), run(3, "America/Chicago"))
    assert joined(lake.join(hours(*range(-9, 9)).with_columns(times))) == [0, 1, 2] * 2


def test_a_row_that_is_a_nanosecond_late_does_not_reach_the_step(tmp_path):
    table = hours(0, 1, 2).with_columns(pl.col("time").dt.cast_time_unit("ns").dt.offset_by("1ns"))
    assert joined(lake_of(tmp_path, run(3)).join(table)) == [None, 0, 1]


def test_days_and_months_last_as_long_as_the_calendar_says(tmp_path):
    long_day = lake_of(tmp_path, run(50, BERLIN, datetime(2031, 10, 25, 22), HOUR / 2))
    days = pl.DataFrame({"time": [date(2031, 10, day) for day in (24, 25, 26)], "obs_p": [24, 25, 26]})
    midnights = pl.col("time").cast(pl.Datetime).dt.replace_time_zone(BERLIN)
    for table in (days, days.with_columns(midnights), days.cast({"time": pl.String})):
        assert joined(long_day.join(table)) == [26] * 50
    months = pl.DataFrame({"time": [date(2031, 2, 1), date(2031, 3, 1)], "obs_p": [2, 3]})
    assert joined(lake_of(tmp_path, run(33, every=24 * HOUR)).join(months)) == [3] * 32 + [None]


@pytest.mark.parametrize("times", [[0, 7200], [0.0, 7200.0], [0 * HOUR, 2 * HOUR]])
def test_a_clock_that_counts_seconds_takes_seconds(tmp_path, times):
    view = lake_of(tmp_path, run(6, "duration")).join(pl.DataFrame({"time": times, "obs_p": [1, 2]}))
    assert joined(view) == [1, 1, 2, 2, 2, None]


def test_each_group_has_its_own_rows_and_interval(tmp_path):
    lake = lake_of(tmp_path, *(run(site=site) for site in "abcd"))
    table = hours(0, 1, 0, 3, 2, site=list("aabbc"), obs_p=[1, 2, 3, 4, 5])
    with pytest.warns(UserWarning, match="no row for site 'd': a gap in 1 episode"):
        view = lake.join(table, by="site")
    assert [joined(view.filter(pl.col("site") == site)) for site in "abcd"] == [
        [1, 2, 2, None, None, None],
        [3, 3, 3, 4, 4, 4],
        [None, None, 5, 5, None, None],
        [None] * 6,
    ]


@pytest.mark.parametrize(
    ("label", "keys"),
    [
        ("07", pl.Series([8, 7])),
        (7, pl.Series(["x", "7"], dtype=pl.Categorical)),
        (7, pl.Series([7.5, 7.0])),
        (0.1, pl.Series([None, 0.1], dtype=pl.Float32)),
        (2**60 + 1, pl.Series([2**60, 2**60 + 1], dtype=pl.UInt64)),
        (True, pl.Series(["False", "True"])),
        ("2031-03-01", pl.Series([date(2031, 2, 1), date(2031, 3, 1)])),
    ],
)
def test_a_table_without_time_joins_by_labels_of_whatever_type(tmp_path, label, keys):
    lake = lake_of(tmp_path, Episode([1.0, 2.0], [0.0], labels={"k": label, "site": "a"}))
    (found,) = lake.join(pl.DataFrame({"k": keys, "site": "a", "obs_p": [1, 2]}), by=["site", "k"])
    assert found.columns["obs_p"].tolist() == [2] and found.final_columns["obs_p"] == 2


def test_steps_without_their_reward_or_action_are_left_out_and_the_total_follows(tmp_path):
    table = hours(1, 2, 3, 4, reward_fee=[10, 20, 30, 40], action_on=[True, False, None, True])
    with pytest.warns(UserWarning, match="Left out 2 steps of 5"):
        view = lake_of(tmp_path, run(5)).join(table)
    assert view.episodes().select("first_step", "return_fee", "return_total").rows() == [(1, 30, 32), (4, 40, 41)]
    assert joined(view, "action_on") == [True, False, True]


def test_a_table_of_another_year_is_remarked_on(tmp_path):
    with pytest.warns(UserWarning, match="No step lies within the table's times"):
        lake_of(tmp_path, run()).join(hours(-9000, -8999))


@pytest.mark.parametrize(
    ("clock", "table", "by", "message"),
    [
        (BERLIN, hours(0, 1), (), "may be local or UTC.*replace_time_zone\\('Europe/Berlin'\\)"),
        ("naive", hours(0, 1).with_columns(pl.col("time").dt.replace_time_zone("UTC")), (), "clock has no zone"),
        ("duration", hours(0, 1), (), "`time` has dates, and the episodes' clock counts seconds"),
        (None, hours(0, 1), (), "have no clock"),
        ("naive", hours(0), (), "how long a row holds is not known"),
        ("naive", hours(0, 1, 1, obs_p=[1, 2, 3]), (), "several rows for time 2031-03-01 01:00:00"),
        ("naive", hours(0, 1, obs_X=[1, 2]), (), "have obs_x already"),
        ("naive", hours(0, 1, price=[1, 2]), (), "'price' should be is not known"),
        ("naive", hours(0, 1, obs_p=["a", "b"]), (), "obs_p must give numbers"),
        ("naive", hours(0, 1).clear(), (), "no row"),
        ("naive", hours(0, 1).drop("time"), (), "nothing tells which row"),
        ("naive", hours(0, 1), "site", "lacks a column of `by`"),
        ("naive", hours(0, 1).with_columns(sight=1), "sight", "Did you mean 'site'"),
        ("naive", pl.DataFrame({"time": [START, None], "obs_p": 1}), (), "1 of the table's rows have no `time`"),
        ("naive", pl.DataFrame({"time": ["01/03/2031"], "obs_p": 1}), (), "Parse it"),
        ("naive", pl.DataFrame({"site": ["1", "01"], "obs_p": [1, 2]}), "site", "in two ways"),
    ],
)
def test_what_cannot_be_known_is_refused(tmp_path, clock, table, by, message):
    lake = lake_of(tmp_path, run(clock=clock, site=1) if clock else Episode([1.0], [0.0]))
    with pytest.raises(DataError, match=message):
        lake.join(table, by)


def test_the_cache_notices_another_value_time_or_label(tmp_path, cache):
    lake = lake_of(tmp_path, run(2, site=0))

    def loaded(source, *times, values):
        view = source.join(hours(*times, *times, site=[0, 0, 1, 1], obs_p=values), "site")
        return Samples(view, {"p": Take("obs_p")}, numpy=True)[np.arange(2)]["p"].ravel().tolist()

    assert loaded(lake, 0, 1, values=[1, 2, 3, 4]) == [1, 2]
    assert loaded(lake, 0, 1, values=[1, 5, 3, 4]) == [1, 5]
    assert loaded(lake, 0, 2, values=[1, 2, 3, 4]) == [1, 1]
    assert loaded(lake.with_labels(site="site + 1"), 0, 1, values=[1, 2, 3, 4]) == [3, 4]


def test_the_shell_unstacks_and_joins_by_the_labels_in_a_file(tmp_path):
    made = run(2)
    made.columns["action_a_sp"] = made.columns["action_b_sp"] = made.columns.pop("action_0")
    hours(0, 1, 0, 1, zone=list("aabb"), reward_fee=[1, 2, 30, 40]).write_csv(path := tmp_path / "fees[1].csv")
    flags = "--unstack", "action_{zone}_sp", "--join", path, "--columns", "zone", "return_fee", "--csv"
    assert trajlake("episodes", lake_of(tmp_path, made).path, *flags).stdout.split()[1:] == ["a,3.0", "b,70.0"]
