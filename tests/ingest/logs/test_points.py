"""Real meters and sensors, and what their systems write beside a reading."""

import unicodedata

import numpy as np
import pytest
from log_files import START, column, question, written

from trajlake.ingest import Format, ingest, register_format
from trajlake.query import Lake
from trajlake.schema import DataError
from trajlake.schema.format.history import load_manifest
from trajlake.schema.format.logs import read_logs
from trajlake.schema.storage import open_store

from support import in_order

KEYS = {"obs": "x", "action": "valve"}


@pytest.fixture
def log(tmp_path):
    """Writes points, each as readings by minute, and gives the arguments of an ingest. The valve is set once."""

    def write(**points):
        rows = [(t, name, v) for name, readings in ({"valve": {0: 1}} | points).items() for t, v in readings.items()]
        return written(tmp_path / "log.csv", sorted(rows, key=lambda row: row[0])), tmp_path / "lake"

    return write


def each(minutes, values):
    return {minutes * n: value for n, value in enumerate(values) if value is not None}


def rows_of(files, name="obs_x", **options):
    ingest(*files, **{"every": "15m", "keys": KEYS} | options)
    return column(files[1], name)


def lengths(lake):
    return [len(episode) for episode in in_order(Lake(lake))]


def test_a_regular_sensor_that_stops_gives_gaps_and_one_on_change_holds(log):
    files = log(x=each(15, [20, 21, 21, 22, 23, 24]), y={0: 5, 20: 6}, valve=each(15, [1] * 14))
    assert rows_of(files, keys=KEYS | {"obs": "x,y"}) == [20, 21, 21, 22, 23, 24, 24, 24, 24] + [None] * 5
    assert column(files[1], "obs_y") == [5, 5] + [6] * 12
    assert rows_of(files, hold="90m", replace=True)[-3:] == [24, None, None]


def test_a_sensor_that_is_polled_unevenly_is_regular_all_the_same(log):
    rng = np.random.default_rng(0)
    files = log(x={5 * n + rng.uniform(0, 2): n for n in range(60)}, valve=each(15, [1] * 40))
    assert rows_of(files)[20:] == [59] + [None] * 19


def test_a_sensor_that_is_read_less_often_from_some_day_on_is_not_stopped(log):
    files = log(x=each(1, range(120)) | {t: t for t in range(120, 1200, 60)}, valve=each(15, [1] * 76))
    assert rows_of(files)[-40:] == [t // 60 * 60 for t in range(555, 1141, 15)]


def test_the_steps_of_a_regular_action_that_stops_are_left_out(log):
    files = log(x=each(15, range(30)), valve=each(15, [1] * 8 + [None] * 14 + [2] * 8))
    assert rows_of(files) == [*range(11), *range(22, 30)] and lengths(files[1]) == [11, 8]


def test_a_lone_sensor_that_stops_is_no_outage_while_the_schedule_goes_on(log):
    files = log(
        x=each(60, range(12)), valve={0: 0} | {1440 * day + 360 + 720 * n: 1 - n for day in range(6) for n in (0, 1)}
    )
    assert rows_of(files, every="1h") == [*range(12), 11, 11, 11] + [None] * 124


def test_points_that_are_all_on_change_may_be_quiet_at_night(log):
    minutes = [1440 * day + t for day in range(3) for t in (0, 425, 431, 470, 600, 615, 790, 1000)]
    files = log(x={t: t for t in minutes}, valve={t: t for t in minutes[::3]})
    assert None not in rows_of(files) and lengths(files[1]) == [259]
    rows_of(files, max_gap="7h10m", replace=True)
    assert len(lengths(files[1])) == 3


def test_a_schedule_at_even_hours_holds_over_a_holiday(log):
    files = log(x=each(60, range(480)), valve={720 * n: n % 2 for n in range(20)})
    assert len(rows_of(files, every="1h")) == 480


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({0.1: 1, 30.5: 2}, [1, 1, 2]),
        ({7: 1, 23: 2}, [1, 1, 2]),
        ({0.1: 1, 6: 2, 11: 3}, [1, 3, 3]),
        ({4: 1, 10: 0}, [0] * 3),
    ],
)
def test_an_action_is_what_held_for_most_of_its_step(log, changes, expected):
    assert rows_of(log(x=each(15, range(3)), valve={0: 0} | changes), "action_valve") == expected


def test_a_polled_action_is_its_sample_at_the_row_unless_it_switches_just_after(log):
    files = log(x=each(15, range(3)), valve=each(1, [1] * 5 + [2] * 12 + [3] * 28))
    assert rows_of(files, "action_valve") == [1, 3, 3]


@pytest.mark.parametrize(
    ("meter", "as_obs", "as_reward"),
    [
        ([50, 51, 0, 53, 54], [1, None, None, 1], [1, 1]),
        ([50, 51, 0, 0, 0, 55, 56], [1, None, None, None, None, 1], [1, 1]),
        ([50, 51, 0, 1, 3], [1, None, 1, 2], [1, 1, 2]),
        ([50, 51, "unavailable", 53, 54], [1, None, None, 1], [1, 1]),
        ([50, 51, 52, 53, 54, None, 56, 57], [1, 1, 1, 1, None, None, 1], [1] * 5),
        ([50, 51, 52, 52, 53, *[None] * 6, 90, 91], [1, 1, 0, 1, *[None] * 7, 1], [1, 1, 0, 1, 1]),
    ],
)
def test_a_meter_books_only_real_use(log, meter, as_obs, as_reward):
    files = log(x=each(15, meter), y=each(15, [0] * len(meter)))
    assert rows_of(files, keys=KEYS | {"obs": "x,y"}, how={"x": "difference"}) == [None, *as_obs]
    keys = {"obs": "y", "action": "valve", "reward": "x"}
    assert rows_of(files, "reward_total", keys=keys, how={"x": "difference"}, replace=True) == as_reward


def test_one_reading_that_is_far_too_high_is_no_reward(log):
    files, keys = log(x=each(15, [50, 51, 7000, 53, 54])), KEYS | {"reward": "x"}
    assert rows_of(files, "reward_total", keys=keys, how={"x": "difference"}) == [1, 1]


def test_a_meter_that_falls_or_is_read_too_seldom_is_a_question(log):
    files, options = log(x=each(60, [9, 7, 5, 6, 3])), {"keys": KEYS, "how": {"x": "difference"}}
    hourly = question(*files, every="15m", **options).answers[0].options
    signed = question(*files, **options | hourly).answers[0].options
    assert rows_of(files, **hourly | signed) == [None, -2, -2, 1, -3]


def test_a_reward_that_is_read_several_times_a_step_is_a_question(log):
    files, keys = log(x=each(5, [9, 1, 2, 3, 1, 0, 1, 4, None, 4, 1, 1, 1])), KEYS | {"reward": "x"}
    answers = question(*files, every="15m", keys=keys).answers
    assert [answer.options["how"]["x"] for answer in answers] == ["sum", "mean", "last"]
    assert rows_of(files, "reward_total", keys=keys, **answers[0].options) == [6, 2, 3]


def test_the_mean_of_a_direction_goes_through_north(log):
    files = log(x={0: 350, 7.5: 10, 15: 90, 22.5: 270, 30: 200, 45: 0})
    assert rows_of(files, how={"x": "angle"}) == [None, 0, None, 200]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Quality", "Good", "BadNotConnected"),
        ("quality", "GoodLocalOverride", "Uncertain_LastUsableValue"),
        ("Quality", "192", "0"),
        ("StatusCode", "0", "0x80310000"),
        ("Status", '"{alarm,unackedAlarm}"', '"{disabled,stale}"'),
        ("Status", "{overridden} @ 8", "{null}"),
        ("Reliability", "Reliable", "Unreliable High"),
        ("Reliability", "no-fault-detected", "open-loop"),
        ("Status", "-N- NONE", "*F* NONE"),
    ],
)
@pytest.mark.parametrize("shape", ["long", "per point", "wide"])
def test_a_reading_with_a_bad_status_is_a_gap(tmp_path, shape, name, good, bad):
    rows = [(0, 20, good), (15, 0, bad), (30, 22, good)]
    written(tmp_path / "logs/valve.csv", [(0, 1)], "time,value")
    header, rows = {
        "long": (f"time,point,value,{name}", [(t, "x", *rest) for t, *rest in rows]),
        "per point": (f"time,value,{name}", rows),
        "wide": (f"time,y,x,x {name}", [(t, 5, *rest) for t, *rest in rows]),
    }[shape]
    written(tmp_path / "logs/x.csv", rows, header)
    assert rows_of((tmp_path / "logs", tmp_path / "lake")) == [20, None, 22]


def test_a_status_is_known_by_its_words_too(tmp_path):
    rows = [(0, "valve", 1, "Good"), (0, "x", 5, "Good"), (15, "x", 0, "Bad")]
    assert rows_of((written(tmp_path / "a.csv", rows, "time,point,value,state"), tmp_path / "lake")) == [5, None]


def test_an_unknown_status_is_a_question(tmp_path):
    rows = [(0, "valve", 1, 1), (0, "x", 0, 1), (15, "x", 7, 0), (30, "x", 1, 1)]
    files = written(tmp_path / "a.csv", rows, "time,point,value,quality"), tmp_path / "lake"
    options = question(*files, every="15m", keys=KEYS).answers[0].options
    assert rows_of(files, **question(*files, every="15m", keys=KEYS, **options).answers[1].options) == [0, None, 1]


def test_a_status_and_a_unit_may_stand_in_the_cell(log):
    assert rows_of(log(x=each(15, ["70.5 °F {ok}", "0.0 °F {fault}", "71 °F {alarm}"]))) == [70.5, None, 71]


def test_the_lake_records_the_units_and_statuses_for_a_live_controller(log):
    files = log(x=each(15, ["70.5 deg F {ok}", "0 {down}"]))
    rows_of(files, max_gap="1h")
    (record,) = read_logs(store := open_store(files[1]), load_manifest(store))
    assert (record.units, record.statuses, record.max_gap) == ({"x": "°F"}, {"{down}": True, "{ok}": False}, 3600e6)


def test_a_unit_that_changes_between_files_is_a_question(tmp_path):
    written(tmp_path / "logs/valve.csv", [(0, 1)], "time,value")
    written(tmp_path / "logs/1/x.csv", [(0, 68)], "time,Value (°F)")
    written(tmp_path / "logs/2/x.csv", [(15, 25)], "time,Value (°C)")
    files = tmp_path / "logs", tmp_path / "lake"
    assert rows_of(files, **question(*files, every="15m", keys=KEYS).answers[0].options) == [20, 25]


@pytest.mark.parametrize(
    "header", ["device,metric,value", "where,point,value", "room,_field,_value", "unit,point,value", "id,name,value"]
)
@pytest.mark.parametrize("lag", [0, 1])
def test_two_devices_with_one_metric_are_two_points(tmp_path, header, lag):
    lag = 0 if header.startswith("unit") else lag  # Units that never meet in time may be real ones.
    rows = [row for n in range(6) for row in ((15 * n - lag, "east", "x", n), (15 * n, "west", "x", 50 + n))]
    files = written(tmp_path / "a.csv", [(0, "east", "valve", 1), *rows], f"time,{header}"), tmp_path / "lake"
    assert rows_of(files, "obs_west.x", keys={"obs": "*.x", "action": "valve"}) == list(range(50, 56))
    assert column(files[1], "obs_east.x") == list(range(6))


def test_two_devices_in_two_files_are_two_points(tmp_path):
    for name, level in (("east", 0), ("west", 50)):
        written(tmp_path / f"logs/{level}.csv", [(15 * n, name, level + n, 1) for n in range(3)], "time,device,x,valve")
    files = tmp_path / "logs", tmp_path / "lake"
    assert rows_of(files, "obs_west.x", keys={"obs": "*.x", "action": "*.valve"}) == [50, 51, 52]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Time,x,Time,valve", "{t},{x},{u},{v}"),
        ("no,x time,x,valve time,valve", "{x},{t},{x},{u},{v}"),
        ("x,x time,valve,valve time", "{x},{t},{v},{u}"),
        ("time,x,time,valve", "{seconds},{x},{later},{v}"),
    ],
)
def test_each_point_may_have_its_own_column_of_times(tmp_path, header, row):
    valve = [{"u": START + 30 * n, "later": 1800 * n, "v": n + 1} for n in (0, 1)] + [
        {"u": "", "later": "", "v": ""}
    ] * 2
    rows = [row.format(t=START + 15 * n, seconds=900 * n, x=20 + n, **valve[n]) for n in range(4)]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows, ""]))
    files = tmp_path / "a.csv", tmp_path / "lake"
    assert (rows_of(files), column(files[1], "action_valve")) == ([20, 21, 22, 23], [1, 1, 2, 2])


@pytest.mark.parametrize(
    "sheets",
    [
        {
            "x": [("Time", "Value"), (0, 20), (15, 21)],
            "Info": [("made by", "hand")],
            "valve": [("Time", "Value"), (0, 1)],
        },
        {"Jan": [("Time", "x", "valve"), (0, 20, 1)], "Feb": [("Time", "x", "valve"), (15, 21, 1)]},
    ],
)
def test_a_sheet_holds_a_point_or_a_period(tmp_path, sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, (header, *rows) in sheets.items():
        sheet = book.create_sheet(name)
        for row in [header, *(((START + t).item(), *rest) for t, *rest in rows)]:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert rows_of((tmp_path / "a.xlsx", tmp_path / "lake")) == [20, 21]


def test_a_name_is_the_same_in_any_case_and_form_and_is_no_glob(log):
    later = unicodedata.normalize("NFD", "BÜRO[1]")
    files = log(**{"Büro[1]": {0: 2, 15: 3}, later: {30: 5}, "Büro1": {0: 7, 15: 7}})
    keys = {"obs": ["büro[1]", "Büro1"], "action": "VALVE"}
    assert rows_of(files, "obs_Büro[1]", keys=keys, how={"Büro[1]": "change"}) == [None, 1, 2]
    assert column(files[1], "obs_Büro1") == [7, 7, 7]


def test_an_action_that_was_renamed_is_a_question(tmp_path):
    written(tmp_path / "logs/1.csv", [(0, "valve", 1), (15, "valve", 2), (0, "x", 0)])
    written(tmp_path / "logs/2.csv", [(45, "Valve_Cmd", 3), (60, "x", 0)])
    files = tmp_path / "logs", tmp_path / "lake"
    same, other = question(*files, every="15m", keys=KEYS).answers
    assert rows_of(files, "action_valve", **same.options) == [1, 2, 2, 3, 3]
    assert rows_of(files, "action_valve", **other.options, replace=True) == [1, 2, 2, 2, 2]


def test_hours_with_six_decimals_fall_on_their_rows(tmp_path):
    (tmp_path / "a.csv").write_text("Time [h],x,valve\n" + "".join(f"{n / 12:.6f},{n},1\n" for n in range(30)))
    assert rows_of((tmp_path / "a.csv", tmp_path / "lake"), every="5m") == list(range(30))


def test_simulated_years_are_not_cut_at_a_leap_day_that_they_lack(tmp_path):
    days = np.arange("2017-01-01", "2018-01-01", dtype="M8[D]").tolist() * 5
    rows = (f" {day:%m/%d}  {hour}:00:00,{2 * n + (hour == 24)},1\n" for n, day in enumerate(days) for hour in (12, 24))
    (tmp_path / "a.csv").write_text("Date/Time,x,valve\n" + "".join(rows))
    assert rows_of((tmp_path / "a.csv", tmp_path / "lake"), every="12h") == list(range(3650))
    assert Lake(tmp_path / "lake").episodes()["end_time"].dt.to_string("%F %R").to_list() == ["2022-01-01 00:00"]


def test_any_format_with_a_clock_can_be_a_log(tmp_path, monkeypatch):
    arrays = {"time": START + 5 * np.arange(7), "x": np.arange(7.0), "valve": np.ones((7, 2))}
    np.savez(tmp_path / "a.npz", **arrays)
    (tmp_path / "b.trend").write_text("made up")
    monkeypatch.setattr("trajlake.ingest.formats._registered", {})
    register_format(Format("trend", lambda path: path.suffix == ".trend", lambda _: [arrays]))
    for name in ("a.npz", "b.trend"):
        assert rows_of((tmp_path / name, tmp_path / f"{name}.lake"), keys={"obs": "x", "action": "valve_*"}) == [
            0,
            3,
            6,
        ]


def test_one_offset_is_the_zone_and_several_are_a_question(tmp_path):
    for name, stamp in (("winter", "01-05T00:00+01:00"), ("summer", "07-05T00:00+02:00")):
        (tmp_path / f"{name}.csv").write_text(
            f"time,x,valve\n2031-{stamp},20,1\n2031-{stamp.replace('5T', '6T')},21,1\n"
        )
    options = {"every": "1d", "keys": KEYS}
    assert rows_of((tmp_path / "winter.csv", tmp_path / "lake"), every="1d") == [20, 21]
    assert next(iter(Lake(tmp_path / "lake"))).clock == "Etc/GMT-1"
    assert question(tmp_path / "summer.csv", tmp_path / "lake", **options).answers[0].options == {
        "timezone": "Europe/Berlin"
    }


def test_a_grid_that_cannot_fit_in_memory_is_refused_with_its_size(log, monkeypatch):
    monkeypatch.setattr("trajlake.ingest.logs.rows.free_memory", lambda: 10**6)
    with pytest.raises(DataError, match=r"86,401 rows of 2 points, or 12\.4 MB, and only 1(\.0)? MB"):
        rows_of(log(x={0: 1, 1440: 2}), every="1s")
