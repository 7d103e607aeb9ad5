"""Times as people write them, against Python's own datetime."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest.detect.clock_columns import find_clock, read_stamps
from trajlake.ingest.detect.clock_units import duration_text, parse_duration
from trajlake.ingest.detect.clock_zones import check_timezone, place
from trajlake.schema import DataError

START = dt.datetime(2031, 3, 13, 23, 30)
TIMES = [START + dt.timedelta(minutes=15 * n) for n in range(60)]
UTC = dt.UTC


def micro(moment):
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - dt.datetime(1970, 1, 1, tzinfo=UTC)) // dt.timedelta(
        microseconds=1
    )


def clock(columns, timezone=None, day_first=None, series=None):
    if not isinstance(columns, dict):
        columns = {"when": columns}
    columns = {name: pa.chunked_array([cells]) for name, cells in columns.items()}
    stamps = read_stamps(columns, find_clock(columns).names, day_first)
    assert stamps.valid.all() and stamps.swapped is None
    return place(stamps, timezone, series and np.array(series))


SPELLINGS = [
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S.%f", " %Y/%m/%d %H:%M ", "%Y.%m.%d %H:%M:%S,000"),
    *("%m/%d/%Y %H:%M", "%-m/%-d/%y %-I:%M %p", "%m-%d-%Y %I:%M:%S%p", "%-m/%-d/%Y, %-I:%M:%S\u202f%p"),
    *("%d/%m/%Y %H:%M", "%d.%m.%Y %H:%M:%S", "%-d.%-m.%y %-H.%M.%S", "%d-%m-%Y %H:%M", "%d. %m. %Y %H:%M"),
    *(
        "%d-%b-%y %-I:%M:%S %p",
        "%d %B %Y %H:%M",
        "%b %-d, %Y %-I:%M %p",
        "%A, %B %-d, %Y at %-I:%M %p",
        "%Y-%b-%d %H:%M",
    ),
    *("%a %b %d %H:%M:%S %Y", "%H:%M %d/%m/%Y", "%Y%m%dT%H%M%S", "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d %H:%M"),
    *("%Y-%m-%d_%H-%M-%S", "%Y年%-m月%-d日 %H:%M", "%d/%b/%Y:%H:%M:%S", "%d%b%Y %H:%M", "%d/%m/%Y %Hh%M"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_times(spelling):
    found = clock({"timestamp": [time.strftime(spelling) for time in TIMES]})
    assert (found.values.tolist(), found.kind, found.warnings) == ([*map(micro, TIMES)], "naive", ())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.datetimes(dt.datetime(1970, 1, 1), dt.datetime(2068, 1, 1)), min_size=1, max_size=8),
    st.sampled_from([s for s in SPELLINGS if "%Y%m" not in s]),
)
def test_any_time_reads_back(times, spelling):
    times = [time.replace(second=0, microsecond=0) for time in times]
    day_first = spelling.replace("%-", "%").find("%d") < spelling.replace("%-", "%").find("%m")
    found = clock([time.strftime(spelling) for time in times], day_first=day_first)
    assert found.values.tolist() == [*map(micro, times)]


def test_a_spreadsheet_drops_the_time_at_midnight():
    assert clock(["3/13/2031 23:45", "3/14/2031", "3/14/2031 0:15"]).values.tolist() == [*map(micro, TIMES[1:4])]


@pytest.mark.parametrize(
    ("suffix", "hours"),
    [("Z", 0), ("+01:00", 1), ("-0600", -6), (" +05:30", 5.5), (" UTC", 0), (" GMT-5", -5), (" EST", -5), (" CEST", 2),
     ("-06:00 Chicago", -6), ("+01:00[Europe/Berlin]", 1), (".000000000Z", 0)],
)  # fmt: skip
def test_an_offset_or_abbreviation_gives_the_instant(suffix, hours):
    cells = [time.isoformat() + suffix for time in TIMES]
    expected = [micro(time - dt.timedelta(hours=hours)) for time in TIMES]
    assert (clock(cells).values.tolist(), clock(cells).kind, clock(cells).warnings) == (expected, "UTC", ())
    assert (clock(cells, "Asia/Tokyo").values.tolist(), clock(cells, "Asia/Tokyo").kind) == (expected, "Asia/Tokyo")


def test_an_abbreviation_of_several_zones_is_a_doubt_that_the_zone_settles():
    cells = ["2031-01-20 08:00 CST"]
    assert "--timezone America/Chicago" in clock(cells).warnings[0]
    assert not clock([*cells, "2031-06-20 08:00 CDT"]).warnings
    china = clock(cells, "Asia/Shanghai")
    assert (china.values.tolist(), china.warnings) == ([micro(dt.datetime(2031, 1, 20))], ())
    with pytest.raises(DataError, match=r"'XYZ'.*--timezone"):
        clock(["2031-01-20 08:00 XYZ"])
    with pytest.raises(DataError, match=r"others do not.*--timezone America/Chicago"):
        clock([*cells, "2031-01-20 09:00"])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("per_second", [1, 1.0, 1000, 10**6, 10**9])
def test_epoch_numbers_show_their_unit_by_their_size(per_second, as_text):
    numbers = [micro(time) // 10**6 * per_second for time in TIMES]
    found = clock({"timestamp": [*map(str, numbers)] if as_text else numbers})
    assert (found.values.tolist(), found.kind) == ([*map(micro, TIMES)], "UTC")


@pytest.mark.parametrize("decimals", [5, 6, 15])
@pytest.mark.parametrize("name", ["Date", "time"])
def test_excel_serial_dates_lose_their_rounding(name, decimals):
    serials = [round((time - dt.datetime(1899, 12, 30)) / dt.timedelta(1), decimals) for time in TIMES]
    found = clock({name: serials})
    assert (found.values.tolist(), found.kind) == ([*map(micro, TIMES)], "naive")


@pytest.mark.parametrize(
    ("name", "cells"),
    [("time", [43200, 44100]), ("time (seconds)", ["43200.0", "44100.0"]), ("sim_time", [43200.0, 44100.0]),
     ("Time [h]", [12, 12.25]), ("time_ms", [43_200_000, 44_100_000]), ("time", ["12:00", "12:15"]),
     ("elapsed", ["0 days 12:00:00", "0 days 12:15:00"])],
)  # fmt: skip
def test_simulator_time_is_a_duration(name, cells):
    found = clock({name: cells}, "Europe/Berlin")
    assert (found.values.tolist(), found.kind) == ([43_200_000_000, 44_100_000_000], "duration")


def test_a_time_of_day_goes_on_past_midnight():
    assert np.diff(clock({"time": ["23:30", "23:45", "00:00", "00:15"]}).values).tolist() == [900_000_000] * 3


@pytest.mark.parametrize(
    "columns",
    [
        {"Date": [f"{t:%m/%d/%Y}" for t in TIMES], "Time": [f"{t:%I:%M %p}" for t in TIMES]},
        {"Uhrzeit": [f"{t:%H:%M:%S}" for t in TIMES], "Tag": [f"{t:%d.%m.%Y}" for t in TIMES]},
        {"date": [t.date() for t in TIMES], "time": [t.time() for t in TIMES]},
        {"date": [f"{t:%Y-%m-%d} 00:00:00" for t in TIMES], "time": [f"1899-12-30 {t:%H:%M:%S}" for t in TIMES]},
        {
            "date": [int(f"{t:%Y%m%d}") for t in TIMES],
            "hour": [t.hour for t in TIMES],
            "minute": [t.minute for t in TIMES],
        },
        {
            "started": ["2030-01-01 10:00"] * 60,
            "day": [f"{t:%F}" for t in TIMES],
            "stamp": [f"{t:%F %R}" for t in TIMES],
        },
    ],
)
def test_the_clock_may_lie_in_several_columns_or_beside_other_dates(columns):
    assert clock(columns).values.tolist() == [*map(micro, TIMES)]


@pytest.mark.parametrize(
    "columns",
    [{"T": [1, 2]}, {"run_time": [1, 2]}, {"count": [1.9e9, 1.9e9 + 1]}, {"ratio": ["1:2", "3:4"]},
     {"a": ["1/2", "3/4"]}, {"time": ["early", "late"]}, {"version": ["1.2.3", "1.2.4"]}, {"time": [None, None]}],
)  # fmt: skip
def test_other_columns_are_no_clock(columns):
    assert find_clock({name: pa.chunked_array([cells]) for name, cells in columns.items()}) is None


def test_day_and_month_are_told_apart_by_a_date_or_by_the_option():
    columns = {"when": pa.chunked_array([["01/02/2031 00:00"]])}
    assert read_stamps(columns, ["when"], None).swapped.tolist() == [micro(dt.datetime(2031, 2, 1))]
    assert clock(["01/02/2031 00:00"], day_first=False).values.tolist() == [micro(dt.datetime(2031, 1, 2))]
    assert clock(["01/02/2031 00:00", "13/02/2031 00:00"]).values[0] == micro(dt.datetime(2031, 2, 1))
    assert clock(["01.02.2031 00:00"]).values[0] == micro(dt.datetime(2031, 2, 1))
    with pytest.raises(DataError, match="Leave out --month-first"):
        clock(["13/02/2031 00:00"], day_first=False)


@pytest.mark.parametrize(
    "cell", ["2031-02-30 00:00", "2031-03-01 25:00", "2031-03-01 13:00 PM", "2031-03-01 01:61", "", "x"]
)
def test_an_impossible_time_is_not_valid(cell):
    columns = {"when": pa.chunked_array([["2031-03-01 00:00", cell]])}
    assert read_stamps(columns, ["when"], None).valid.tolist() == [True, False]


def test_energyplus_counts_to_24_and_runs_on_into_the_next_year():
    cells = [" 12/31  23:00:00", " 12/31  24:00:00", " 01/01  01:00:00"]
    assert np.diff(clock(cells).values).tolist() == [3_600_000_000] * 2
    for days in (["02/28", "03/01"], ["02/28", "02/29", "03/01"]):
        assert set(np.diff(clock([f" {day}  24:00:00" for day in days]).values)) == {86_400_000_000}
    summer = clock([" 07/01  12:00:00"], "America/Chicago")
    assert summer.values.tolist() == [micro(dt.datetime(2017, 7, 1, 18))]


CHANGES = [
    ("Europe/Berlin", 10, 26),
    ("Europe/Berlin", 3, 30),
    ("America/Chicago", 11, 2),
    ("Australia/Lord_Howe", 4, 6),
]


def through_change(zone, month, day, minutes):
    start = dt.datetime(2031, month, day, tzinfo=UTC) - dt.timedelta(1)
    instants = [start + dt.timedelta(minutes=n) for n in range(0, 2 * 1440, minutes)]
    return instants, [f"{instant.astimezone(ZoneInfo(zone)):%F %R}" for instant in instants]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("minutes", [5, 30, 60])
@pytest.mark.parametrize(("zone", "month", "day"), CHANGES[:3])
def test_the_order_of_the_rows_settles_a_repeated_hour(zone, month, day, minutes, order):
    instants, cells = through_change(zone, month, day, minutes)
    found = clock(cells[::order], zone)
    assert (found.values.tolist(), found.warnings) == ([*map(micro, instants)][::order], ())


def test_a_change_of_half_an_hour():
    instants, cells = through_change(*CHANGES[3], 10)
    assert clock(cells, CHANGES[3][0]).values.tolist() == [*map(micro, instants)]


@pytest.mark.parametrize("minutes", [15, 60])
def test_a_long_table_settles_it_by_time_or_by_point(minutes):
    instants, cells = through_change(*CHANGES[0], minutes)
    by_point = clock(cells * 2, "Europe/Berlin", series=[0] * len(cells) + [1] * len(cells))
    assert (by_point.values.tolist(), by_point.warnings) == ([*map(micro, instants)] * 2, ())
    by_time = clock(np.repeat(cells, 2).tolist(), "Europe/Berlin", series=[0, 1] * len(cells))
    assert (by_time.values.tolist(), by_time.warnings) == (np.repeat([*map(micro, instants)], 2).tolist(), ())


def test_regular_rows_may_end_or_begin_inside_the_repeated_hour():
    instants, cells = through_change(*CHANGES[0], 15)
    for rows in (slice(0, cells.index("2031-10-26 02:30")), slice(cells.index("2031-10-26 03:00") - 2, None)):
        found = clock(cells[rows], "Europe/Berlin")
        assert (found.values.tolist(), found.warnings) == ([*map(micro, instants[rows])], ())


def test_an_hour_that_cannot_be_placed_names_the_option():
    found = clock(["2031-10-25 20:00", "2031-10-26 02:30", "2031-10-26 09:00"], "Europe/Berlin")
    assert found.values[1] == micro(dt.datetime(2031, 10, 26, 1, 30))
    assert "02:30" in found.warnings[0] and "--timezone Etc/GMT-1" in found.warnings[0]
    with pytest.raises(DataError, match=r"2031-03-30 02:30, which daylight saving skips.*--timezone Etc/GMT-1"):
        clock(["2031-03-30 02:30"], "Europe/Berlin")


def test_durations():
    assert [parse_duration("every", text).microseconds for text in ("15m", "1h30m", "1ms")] == [9e8, 5.4e9, 1000]
    assert [duration_text(value) for value in (9e8, 5.4e9 + 1, 0)] == ["15m", "1h30m", "0s"]
    assert duration_text(5.4e9 + 1, up=True) == "1h31m"
    for text in ("15", "15min", "0m", "-1h", "1.5h", "", 900, "1mo1d", "99999y"):
        with pytest.raises(ValueError, match="every must be a duration"):
            parse_duration("every", text)


@pytest.mark.parametrize("name", ["chicago", "america/chicago", "CDT", "America/Chicgo"])
def test_a_wrong_zone_is_answered_with_the_likely_one(name):
    with pytest.raises(ValueError, match="Did you mean 'America/Chicago'"):
        check_timezone(name)
