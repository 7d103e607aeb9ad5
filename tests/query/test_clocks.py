import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from trajlake.cli import main
from trajlake.schema import DataError, Episode

from support import in_order, lake_of

BERLIN, CHICAGO = "Europe/Berlin", "America/Chicago"


def hourly(start, hours, clock=None, **options):
    """`start` is a time in UTC, or a number of hours."""
    made = Episode({"x": np.arange(hours + 1.0)}, np.zeros(hours), np.ones(hours), **options)
    first = np.datetime64(start) if isinstance(start, str) else np.timedelta64(start, "h")
    made.columns["time"], made.clock = first + np.arange(hours) * np.timedelta64(1, "h"), clock
    return made


def test_times_are_shown_in_their_zone(tmp_path):
    lake = lake_of(tmp_path, hourly("2031-01-31T23", 3, BERLIN), Episode({"x": [0.0]}, [0.0], [1.0]))
    times = [datetime(2031, 2, 1, hour, tzinfo=ZoneInfo(BERLIN)) for hour in range(3)]
    assert lake.episodes().sort("length").select("start_time", "end_time").rows() == [
        (None, None),
        (times[0], times[2]),
    ]
    steps = lake.sql("SELECT time FROM steps ORDER BY time")["time"]
    assert (steps.to_list(), steps.dtype.time_zone) == ([*times, None], BERLIN)
    (found,) = lake.filter("start_time >= '2031-02-01'")
    assert (found.clock, found.columns["time"][0]) == (BERLIN, np.datetime64("2031-01-31T23"))
    assert lake.labels == [] and "2031-02-01 00:00 to 2031-02-01 02:00 (Europe/Berlin)" in repr(lake)
    assert "time" not in lake.filter("length = 1").steps().collect_schema()
    labelled = lake.with_labels(month=pl.col("start_time").dt.month(), span="end_time - start_time")
    assert labelled.episodes().sort("length").select("month", "span").row(1) == (2, 7200)


def test_clocks_that_cannot_be_compared_share_no_column_and_each_episode_has_its_local_hours(tmp_path):
    clocks = (BERLIN, CHICAGO, "naive")
    lake = lake_of(tmp_path, *(hourly("2031-01-01T12", n, c) for n, c in enumerate(clocks, 1)), hourly(5, 4))
    noon = datetime(2031, 1, 1, 12)
    assert lake.episodes().sort("length").select(pl.col("^start_time.*$")).to_dict(as_series=False) == {
        "start_time": [noon.replace(tzinfo=UTC)] * 2 + [None] * 2,
        "start_time@naive": [None, None, noon, None],
        "start_time@duration": [None, None, None, timedelta(hours=5)],
    }
    assert lake.steps().select(pl.col("^time.*$").count()).collect().row(0) == (3, 3, 4)
    hour, dated = pl.col("time").dt.hour(), lake.filter("length < 4")
    assert dated.with_labels(hour=hour.first()).episodes().sort("length")["hour"].to_list() == [13, 6, 12]
    recent = dated.with_columns(obs_recent=pl.col("obs_x").sum().rolling("time", period="2h"))
    np.testing.assert_equal([e.final_obs[1] for e in sorted(recent, key=len)], [np.nan, 3, 5])
    view = sorted(dated.with_columns(obs_hour=hour), key=len)
    np.testing.assert_equal([(e.obs[0, 1], e.final_obs[1]) for e in view], [(13, np.nan), (6, 8), (12, 15)])


def test_a_date_in_a_condition_is_local(tmp_path):
    lake = lake_of(tmp_path, hourly("2031-01-31T21", 6, BERLIN))
    conditions = (
        "time >= '2031-02-01'",
        "DATE '2031-02-01' <= time",
        "time BETWEEN '2031-01-31T23:00Z' AND '2031-02-02'",
        pl.col("time").is_between(datetime(2031, 2, 1), datetime(2031, 2, 2)),
    )
    assert [lake.keep_steps(condition).episodes()["first_step"].item() for condition in conditions] == [2] * 4
    with pytest.raises(DataError, match="'1 Feb' is not a date"):
        lake.filter("start_time > '1 Feb'")


def test_a_condition_or_reward_on_time_is_refused_where_an_episode_has_no_clock(tmp_path):
    lake = lake_of(tmp_path, hourly("2031-01-31T21", 6, BERLIN), Episode({"x": [0.0]}, [0.0], [1.0]))
    for call in (lake.keep_steps, lambda expr: lake.with_columns(reward_total=expr)):
        with pytest.raises(DataError, match="lacks time"):
            call(pl.col("time").dt.hour() > 6)


def test_a_day_whose_midnight_is_skipped_begins_at_one(tmp_path):
    lake = lake_of(tmp_path, hourly("2031-03-09T04", 3, "America/Havana"))  # 23:00, 01:00 and 02:00
    time = pl.col("time")
    (found,) = lake.with_columns(obs_y=(time - time.dt.date()).dt.total_hours())
    assert found.columns["obs_y"].tolist() == [23, 0, 1]


def test_a_user_s_label_keeps_its_name(tmp_path):
    lake = lake_of(tmp_path, hourly("2031-01-01T00", 48, labels={"start_time": "mine", "time": 3}))
    table = lake.cut("1d").episodes()
    assert table.select("start_time", "time", pl.col("end_time").dt.day()).rows() == [("mine", 3, 1), ("mine", 3, 2)]


def test_cuts_follow_the_local_calendar(tmp_path):
    # From Friday noon, over the Sunday on which an hour is lost.
    lake = lake_of(tmp_path, hourly("2031-03-28T11", 100, BERLIN))
    assert lake.cut("1d").episodes()["length"].to_list() == [12, 24, 23, 24, 17]
    assert lake.cut("1w").episodes().select("length", pl.col("start_time").dt.weekday()).rows() == [(59, 5), (41, 1)]
    assert lake.cut("1mo").episodes()["length"].to_list() == [83, 17]
    hours = lake.cut(1).with_columns(obs_hour=pl.col("time").dt.hour())
    assert [e.final_obs[1] for e in in_order(hours)[36:39]] == [1, 3, 4]
    autumn = lake_of(tmp_path, hourly("2031-10-25T22", 30, BERLIN))
    assert autumn.cut("1d").episodes()["length"].to_list() == [25, 5] and len(autumn.cut("1h")) == 30
    elapsed = lake_of(tmp_path, hourly(20, 200))
    assert elapsed.cut("1w").episodes()["length"].to_list() == [148, 52]
    with pytest.raises(DataError, match="needs dates"):
        elapsed.cut("1mo")
    with pytest.raises(DataError, match="1 of these 1 episodes have no clock"):
        lake_of(tmp_path, Episode([0], [0])).cut("1w")
    for every in ("1 week", "0d", "-1d", "", 0, 1.5):
        with pytest.raises(ValueError, match=r"cut takes|whole number"):
            lake.cut(every)


def test_a_split_that_shares_its_time_is_found(tmp_path):
    lake = lake_of(
        tmp_path, hourly("2031-01-01T00", 48, BERLIN), hourly("2031-01-02T23", 9, CHICAGO), hourly(0, 5), hourly(0, 6)
    )
    days = lake.cut("1d")
    findings = days.filter("length IN (23, 24, 1, 5)").audit(against=lake.filter("length IN (9, 6)"))
    assert findings.filter(check="shared_time")["finding"].item().startswith("1 of")
    early, late = (days.filter(f"start_time {side} '2031-01-01 12:00:00'") for side in "<>")
    assert "shared_time" not in early.audit(against=late)["check"]


def test_the_shell_writes_times(tmp_path, capfd):
    path = lake_of(tmp_path, hourly("2031-01-31T23", 3, BERLIN), hourly(1, 2)).path

    def run(*args):
        assert main([args[0], path, *args[1:]]) == 0
        return capfd.readouterr().out

    command = ("episodes", "--sort", "length", "--columns", "start_time", "end_time@duration")
    assert run(*command).splitlines()[1:] == [",7200.0", "2031-02-01T00:00:00.000000+0100,"]
    assert json.loads(run(*command, "--json"))[1]["start_time"] == "2031-02-01T00:00:00+01:00"
    assert "2031-02-01 00:00:00+01:00" in run(*command, "--table")
    assert "time: 1:00:00 to 2:00:00 elapsed" in run("info")
    assert json.loads(run("info", "--json"))["clocks"][BERLIN]["end_time"] == "2031-02-01T02:00:00+01:00"
    run("report", "-o", str(tmp_path / "report.html"))
    assert "2031-02-01 00:00 to" in (tmp_path / "report.html").read_text("utf-8")
