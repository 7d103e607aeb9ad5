"""Times as people write them, against Python's own datetime."""

import datetime as dt
from collections import Counter
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest.clocks.columns import read_stamps
from trajlake.ingest.clocks.instants import place
from trajlake.ingest.clocks.zones import check_timezone
from trajlake.ingest.infer.clock_columns import find_clocks
from trajlake.ingest.infer.clock_dates import day_evidence, day_order, zone_evidence, zone_of
from trajlake.ingest.questions import Question
from trajlake.schema import DataError

from support import spelt

START = dt.datetime(2031, 3, 13, 23, 30)
TIMES = [START + dt.timedelta(minutes=15 * n) for n in range(60)]
UTC = dt.UTC


def micro(moment):
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - dt.datetime(1970, 1, 1, tzinfo=UTC)) // dt.timedelta(
        microseconds=1
    )


def stamps_of(columns, day_first=None):
    if not isinstance(columns, dict):
        columns = {"when": columns}
    columns = {name: pa.chunked_array([cells]) for name, cells in columns.items()}
    best = find_clocks(columns)[0]
    return read_stamps(columns, best.names, unit=best.unit, day_first=day_first)


def clock(columns, timezone=None, day_first=None, series=None):
    stamps = stamps_of(columns, day_first)
    assert stamps.valid.all() and stamps.swapped is None
    return place(stamps, timezone, series and np.array(series))


def zone(*files, is_log=True, series=None):
    return zone_of(sum((zone_evidence(stamps_of(cells), series) for cells in files), Counter()), is_log=is_log)


def zones_offered(*files, **options):
    with pytest.raises(Question) as asked:
        zone(*files, **options)
    return [answer.options["timezone"] for answer in asked.value.answers]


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
    found = clock({"timestamp": [spelt(time, spelling) for time in TIMES]})
    assert (found.values.tolist(), found.kind) == ([*map(micro, TIMES)], "naive")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.datetimes(dt.datetime(1970, 1, 1), dt.datetime(2068, 1, 1)), min_size=1, max_size=8),
    st.sampled_from([s for s in SPELLINGS if "%Y%m" not in s]),
)
def test_any_time_reads_back(times, spelling):
    times = [time.replace(second=0, microsecond=0) for time in times]
    day_first = spelling.replace("%-", "%").find("%d") < spelling.replace("%-", "%").find("%m")
    found = clock([spelt(time, spelling) for time in times], day_first=day_first)
    assert found.values.tolist() == [*map(micro, times)]


@pytest.mark.parametrize(
    "spelling", ["%y-%m-%d %H:%M", "%y/%m/%d %H:%M:%S", "%d. Mrz %y %H:%M", "%d de marzo de %Y %R"]
)
def test_a_short_year_may_come_first_and_a_month_be_named_in_another_language(spelling):
    assert clock([spelt(time, spelling) for time in TIMES]).values.tolist() == [*map(micro, TIMES)]


def test_dates_years_apart_keep_their_year_last():
    years = [dt.datetime(year, 3, 31) for year in (2019, 2020, 2021)]
    assert clock([f"{year:%d/%m/%y}" for year in years]).values.tolist() == [*map(micro, years)]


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
    assert (clock(cells).values.tolist(), stamps_of(cells).values.tolist()) == (expected, [*map(micro, TIMES)])
    assert (clock(cells, "Asia/Tokyo").values.tolist(), clock(cells, "Asia/Tokyo").kind) == (expected, "Asia/Tokyo")


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [("+01:00", "Etc/GMT-1"), ("-0600", "Etc/GMT+6"), ("+05:30", "Asia/Kolkata"), ("+09:30", "Australia/Darwin"),
     ("Z", "UTC"), ("+00:00", "UTC"), (" GMT", "UTC"), (" CET", "Europe/Berlin"), (" MST", "Etc/GMT+7")],
)  # fmt: skip
def test_one_offset_is_the_zone(suffix, expected):
    assert zone([time.isoformat() + suffix for time in TIMES]) == expected


def test_an_offset_in_a_column_s_type_is_kept():
    stamps = stamps_of(pa.array([0, 3600], pa.timestamp("s", "+02:00")))
    assert (stamps.values.tolist(), stamps.marks) == ([7_200_000_000, 10_800_000_000], (7_200_000_000,))


def test_several_offsets_are_a_question_of_a_log_in_one_file_or_two():
    winter, summer = ["2031-01-20T08:00:00.5+01:00"], ["2031-07-20T08:00:00+02:00"]
    assert zones_offered(winter + summer) == zones_offered(summer, winter) == ["Europe/Berlin", "UTC"]
    assert zones_offered(["2031-01-20T08:00Z"], ["2031-07-20T08:00+01:00"])[0] == "Europe/London"
    assert zone(winter + summer, is_log=False) == "Europe/Berlin"
    assert zone([*winter, "2031-01-20T09:00-06:00"], is_log=False) == "UTC"


def test_an_abbreviation_of_several_zones_is_a_question_that_its_summer_form_settles():
    cells = ["2031-01-20 08:00 CST"]
    assert zones_offered(cells) == ["America/Chicago", "Asia/Shanghai"]
    assert zone(cells, ["2031-06-20 08:00 CDT"]) == "America/Chicago"
    assert clock(cells, "Asia/Shanghai").values.tolist() == [micro(dt.datetime(2031, 1, 20))]
    assert clock(["2031-01-20 08:00 AST"], "Asia/Riyadh").values.tolist() == [micro(dt.datetime(2031, 1, 20, 5))]
    with pytest.raises(Question, match="CST stands for several"):
        clock(cells, "UTC")


def test_an_unknown_abbreviation_needs_its_zone():
    with pytest.raises(DataError, match=r"'GST'.*--timezone"):
        clock(["2031-01-20 08:00 GST"])
    assert clock(["2031-01-20 08:00 GST"], "Asia/Dubai").values.tolist() == [micro(dt.datetime(2031, 1, 20, 4))]


def test_times_without_a_zone_beside_others_with_one_are_a_question():
    cells = ["2031-01-20 08:00 EST", "2031-01-20 09:00"]
    assert zones_offered(cells) == zones_offered(cells[:1], cells[1:]) == ["America/New_York", "Etc/GMT+5"]
    assert np.diff(clock(cells, "America/New_York").values).tolist() == [3_600_000_000]


@pytest.mark.parametrize("spelling", [".6f", ".3f", ".2f", "g", ".15g", "float32"])
@pytest.mark.parametrize(("name", "minutes"), [("Time [h]", 5), ("time_hours", 10), ("Time (min)", 1 / 3)])
def test_rounded_hours_and_minutes_are_the_whole_times_that_they_stand_for(name, minutes, spelling):
    exact = np.arange(2000) * minutes / (1 if "min" in name else 60)
    cells = exact.astype("f4") if spelling == "float32" else [format(value, spelling) for value in exact]
    assert clock({name: cells}).values.tolist() == [n * round(minutes * 60e6) for n in range(2000)]


def test_hours_that_are_no_roundings_stay():
    assert clock({"Time [h]": [0.01, 0.02, 0.03]}).values.tolist() == [36_000_000, 72_000_000, 108_000_000]


@pytest.mark.parametrize(
    ("cells", "hours"),
    [(["23:00:00", "25:15:00", "100:00:00"], [23, 25.25, 100]), (["-00:30:00", "00:00:00"], [-0.5, 0]),
     (["23:00:00", "1 day, 0:00:00", "2 days, 1:00:00"], [23, 24, 49])],
)  # fmt: skip
def test_elapsed_time_runs_past_a_day_and_below_zero(cells, hours):
    assert (clock({"time": cells}).values / 3.6e9).tolist() == hours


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
    assert find_clocks({name: pa.chunked_array([cells]) for name, cells in columns.items()}) == []


def test_day_and_month_are_told_apart_by_a_date_or_by_the_option():
    columns = {"when": pa.chunked_array([["01/02/2031 00:00"]])}
    assert read_stamps(columns, ["when"]).swapped.tolist() == [micro(dt.datetime(2031, 2, 1))]
    assert clock(["01/02/2031 00:00"], day_first=False).values.tolist() == [micro(dt.datetime(2031, 1, 2))]
    assert clock(["01/02/2031 00:00", "13/02/2031 00:00"]).values[0] == micro(dt.datetime(2031, 2, 1))
    assert clock(["01.02.2031 00:00"]).values[0] == micro(dt.datetime(2031, 2, 1))
    with pytest.raises(Question, match="the day comes first: --day-first"):
        clock(["13/02/2031 00:00"], day_first=False)


def test_other_files_or_a_midnight_settle_the_order():
    def order(*files):
        stamps = [stamps_of(cells) for cells in files]
        return day_order(sum(map(day_evidence, stamps), Counter()), stamps[0])

    assert order(["11/04/2031 08:00"], ["13/04/2031 08:00"]) is True
    assert order(["04/11/2031 23:00", "04/12/2031 00:00"]) is False
    assert order(["11/04 23:00", "12/04 00:00"]) is True
    for files in ([["11/04/2031", "12/04/2031"]], [["11/04/2031"], ["13/04/2031"], ["04/13/2031"]]):
        with pytest.raises(Question, match="11 April or 4 November"):
            order(*files)


@pytest.mark.parametrize(
    "cell", ["2031-02-30 00:00", "2031-03-01 25:00", "2031-03-01 13:00 PM", "2031-03-01 01:61", "", "x"]
)
def test_an_impossible_time_is_not_valid(cell):
    columns = {"when": pa.chunked_array([["2031-03-01 00:00", cell]])}
    assert read_stamps(columns, ["when"]).valid.tolist() == [True, False]


def test_energyplus_counts_to_24_and_runs_on_into_the_next_year():
    cells = [" 12/31  23:00:00", " 12/31  24:00:00", " 01/01  01:00:00"]
    assert np.diff(clock(cells).values).tolist() == [3_600_000_000] * 2
    for days in (["02/28", "03/01"], ["02/28", "02/29", "03/01"]):
        assert set(np.diff(clock([f" {day}  24:00:00" for day in days]).values)) == {86_400_000_000}
    days = [f" {dt.date(2001, 1, 1) + dt.timedelta(day):%m/%d}  " for day in range(365)] * 9
    for hours in (["24:00:00"], ["12:00:00", "24:00:00"]):
        years = clock([day + hour for day in days for hour in hours], "America/Chicago")
        assert set(years.steps()) == {86_400_000_000 // len(hours)}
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
    assert (found.values.tolist(), len(found.unsure)) == ([*map(micro, instants)][::order], 0)
    assert zone in zones_offered(cells[::order])


def test_a_change_of_half_an_hour():
    instants, cells = through_change(*CHANGES[3], 10)
    assert clock(cells, CHANGES[3][0]).values.tolist() == [*map(micro, instants)]


@pytest.mark.parametrize("minutes", [15, 60])
def test_a_long_table_settles_it_by_time_or_by_point(minutes):
    instants, cells = through_change(*CHANGES[0], minutes)
    by_point = clock(cells * 2, "Europe/Berlin", series=[0] * len(cells) + [1] * len(cells))
    assert (by_point.values.tolist(), len(by_point.unsure)) == ([*map(micro, instants)] * 2, 0)
    by_time = clock(np.repeat(cells, 2).tolist(), "Europe/Berlin", series=[0, 1] * len(cells))
    assert (by_time.values.tolist(), len(by_time.unsure)) == (np.repeat([*map(micro, instants)], 2).tolist(), 0)
    assert zones_offered(np.repeat(cells, 2).tolist(), series=np.tile([0, 1], len(cells)))[0] == "Europe/Berlin"


def test_regular_rows_may_end_or_begin_inside_the_repeated_hour():
    instants, cells = through_change(*CHANGES[0], 15)
    for rows in (slice(0, cells.index("2031-10-26 02:30")), slice(cells.index("2031-10-26 03:00") - 2, None)):
        found = clock(cells[rows], "Europe/Berlin")
        assert (found.values.tolist(), len(found.unsure)) == ([*map(micro, instants[rows])], 0)


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize(("name", "month", "day"), [*CHANGES[:3], ("America/Chicago", 3, 9)])
def test_an_interval_s_end_is_stamped_by_the_clock_that_ran_during_it(name, month, day, minutes):
    starts, cells = through_change(name, month, day, minutes)
    length = dt.timedelta(minutes=minutes)
    ends = [f"{dt.datetime.fromisoformat(cell) + length:%F %R}" for cell in cells]
    assert clock(ends, name).values.tolist() == [micro(start + length) for start in starts]
    assert name in zones_offered(ends)


def test_a_clock_that_ignores_daylight_saving_is_no_question_until_it_is_given_such_a_zone():
    cells = [f"{dt.datetime(2031, 1, 1) + dt.timedelta(hours=hour):%F %R}" for hour in range(8760)]
    assert zone(cells) is zone(np.repeat(cells, 2).tolist()) is zone(cells[:100] + cells[101:]) is None
    with pytest.raises(Question, match=r"(?s)2031-03-30 02:00, which daylight saving skips.*--timezone Etc/GMT-1"):
        clock(cells, "Europe/Berlin")


def test_a_row_whose_pass_the_order_does_not_tell_is_marked():
    found = clock(["2031-10-25 20:00", "2031-10-26 02:30", "2031-10-26 03:00", "2031-10-26 09:00"], "Europe/Berlin")
    assert found.values[1] == micro(dt.datetime(2031, 10, 26, 1, 30))
    assert (found.unsure.tolist(), found.shift) == ([1], 3_600_000_000)


@pytest.mark.parametrize("name", ["chicago", "america/chicago", "CDT", "America/Chicgo"])
def test_a_wrong_zone_is_answered_with_the_likely_one(name):
    with pytest.raises(ValueError, match="Did you mean 'America/Chicago'"):
        check_timezone(name)
