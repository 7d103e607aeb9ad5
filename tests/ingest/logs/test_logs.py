"""Logs as building management systems export them."""

import datetime as dt
import gzip
import tomllib
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from log_files import column, ids, question

from trajlake.ingest import Limits, ingest
from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError

from support import in_order, shared, shell_words, spelt, trajlake

START = dt.datetime(2031, 3, 13)
KEYS = {"obs": "room", "action": "valve"}
ROOM = {minute: 20 + minute / 10 for minute in range(0, 65, 5)}
VALVE = {0: 0.25, 40: 0.75}
STEPS = [[20, 0.25], [21.5, 0.25], [23, 0.25], [24.5, 0.75], [26, 0.75]]
LONG = sorted([(t, "room", v) for t, v in ROOM.items()] + [(t, "valve", v) for t, v in VALVE.items()])


def at(minute, spelling="%F %T"):
    return spelt(START + dt.timedelta(minutes=minute), spelling)


def lines(header, rows):
    return "".join(f"{line}\n" for line in [*([header] if header else []), *rows])


def point(readings, header="Timestamp,Value (°C)", spelling="%F %T"):
    return lines(header, (f"{at(t, spelling)},{v}" for t, v in readings.items()))


def long(rows=LONG):
    return lines("time,point,value", (f"{at(t)},{name},{v}" for t, name, v in rows))


def write(tmp_path, files):
    for name, text in files.items():
        (tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "logs" / name).write_text(text, "utf-8", newline="")
    return tmp_path / "logs"


def read(tmp_path, files, **options):
    lake = tmp_path / f"lake{len(list(tmp_path.iterdir()))}"
    report = ingest(write(tmp_path, files), lake, **{"every": "15m", "keys": KEYS} | options)
    return in_order(Lake(lake)), report


def steps(episode):
    return np.hstack([episode.obs, episode.actions]).tolist()


SHAPES = {
    "long": {"a.csv": long()},
    "long, newest first": {"a.csv": long(LONG[::-1])},
    "long, by point": {"a.csv": long(sorted(LONG, key=lambda row: row[1]))},
    "long, each row twice": {"a.csv": long(LONG * 2)},
    "long, without a header": {"a.csv": long().partition("\n")[2]},
    "long, with side columns": {
        "a.csv": lines(
            "id;Datum;Zeit;Anlage;Wert;Unit;Status",
            (
                f"{n};{at(t, '%d.%m.%Y;%R')}; {name} ;{str(v).replace('.', ',')};-;ok"
                for n, (t, name, v) in enumerate(LONG)
            ),
        )
    },
    "long, epoch milliseconds": {
        "a.csv": lines(
            "ts,tag,v", (f"{int(START.replace(tzinfo=dt.UTC).timestamp() + t * 60)}000,{n},{v}" for t, n, v in LONG)
        )
    },
    "long, with a point of text": {"a.csv": long([*LONG, (7, "weather", "cloudy")])},
    "wide, with blanks": {
        "a.csv": lines("when,room,valve", (f"{at(t)},{v},{VALVE.get(t, '')}" for t, v in ROOM.items()))
    },
    "per point": {"room.csv": point(ROOM), "valve.csv": point(VALVE, "Times,Value (%)", "%-m/%-d/%Y %-I:%M %p")},
    "per point, without a header": {"room.csv": point(ROOM, ""), "valve.csv": point(VALVE, "")},
    "per point, under the point's name": {
        "1.csv": point(ROOM, "time,room"),
        "valve.csv": point(VALVE, "time,Position"),
    },
    "per point, with a title, a status and a footer": {
        "room.csv": lines(
            "History of room\n\nTimestamp,Trend Flags,Status,Value (°F)",
            (f"{at(t)},{{ }},{{ok}},{v}" for t, v in ROOM.items()),
        )
        + "Average,,,23\n",
        "valve.csv": point(VALVE),
    },
    "per point and month": {
        "1/room.csv": point(dict(list(ROOM.items())[:8])),
        "2/Room.csv": point(dict(list(ROOM.items())[5:])),
        "1/valve.csv": point(VALVE),
        "2/valve.csv": "Timestamp,Value\n",
    },
    "mixed, among other files": {
        "a.csv": long(LONG[:9]),
        "room.csv": point(ROOM),
        "valve.csv": point(VALVE),
        "x.csv": "a,b\n1,2\n",
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_episode(tmp_path, shape):
    (episode,), report = read(tmp_path, SHAPES[shape])
    assert (steps(episode), report.warnings) == (STEPS, [])
    assert [key.lower() for key in episode.obs_keys + episode.action_keys] == ["room", "valve"]
    assert episode.columns["time"].tolist() == [START + dt.timedelta(minutes=n) for n in range(0, 75, 15)]


def test_typed_columns_need_no_parsing(tmp_path):
    rows = [(START + dt.timedelta(minutes=t), name, v) for t, name, v in LONG]
    table = pl.DataFrame(rows, {"t": pl.Datetime("ns"), "point": pl.Categorical, "value": pl.Float32}, orient="row")
    table.with_columns(pl.col("t").dt.replace_time_zone("Asia/Tokyo")).write_parquet(tmp_path / "a.parquet")
    ingest(tmp_path / "a.parquet", tmp_path / "lake", every="15m", keys=KEYS)
    (episode,) = Lake(tmp_path / "lake")
    assert (steps(episode), episode.clock) == (STEPS, "Asia/Tokyo")
    assert episode.columns["time"][0] == np.datetime64("2031-03-12T15:00")


def test_workbooks_and_compressed_files_are_exports_too(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [
        ("Trend of room",),
        ("Date", "Value"),
        *((START + dt.timedelta(minutes=t), v) for t, v in ROOM.items()),
    ]:
        book.active.append(row)
    book.save(tmp_path / "room.xlsx")
    (tmp_path / "valve.csv.gz").write_bytes(gzip.compress(point(VALVE).encode()))
    ingest(tmp_path, tmp_path / "lake", every="15m", keys=KEYS)
    assert [steps(episode) for episode in Lake(tmp_path / "lake")] == [STEPS]


def test_keys_name_the_columns_of_a_long_table(tmp_path):
    files = {"a.csv": lines("s,dev,what,x,y", (f"{t * 60},z1,{name},{v},9" for t, name, v in LONG))}
    keys = {"time": "s", "point": "dev,what", "value": "x", "obs": "*.room", "action": "z1.valve"}
    (episode,), _ = read(tmp_path, files, keys=keys)
    assert (steps(episode), episode.obs_keys, episode.clock) == (STEPS, ["z1.room"], "duration")
    with pytest.raises(DataError, match="--key value: no file of the log has a column 'z'"):
        read(tmp_path, files, keys=keys | {"value": "z"})


def test_points_with_equal_files_are_both_read_and_others_are_listed(tmp_path):
    files = {f"{name}.csv": point(ROOM) for name in ("z10", "z2", "spare")} | {"zv.csv": point(VALVE)}
    (episode,), report = read(tmp_path, files, keys={"obs": "z*", "action": "zv"})
    assert (episode.obs_keys, report.files) == (["z2", "z10"], 4) and "left out   spare" in str(report)


def test_rewards_are_objectives_by_their_points_names(tmp_path):
    files = {"a.csv": long(LONG + [(t, "kwh", t * t) for t in ROOM] + [(t, "ppd", t) for t in ROOM])}
    keys = KEYS | {"reward": "ppd", "reward_energy": "kwh"}
    (episode,), _ = read(tmp_path, files, keys=keys, how={"*": "last", "k*": "difference"})
    energy, comfort = np.diff(np.arange(0, 75, 15) ** 2), np.arange(15, 75, 15)
    expected = {"total": energy + comfort, "ppd": comfort, "energy": energy}
    assert {name: v.tolist() for name, v in episode.rewards.items()} == {n: v.tolist() for n, v in expected.items()}
    assert (episode.final_obs.tolist(), episode.truncated, episode.terminated) == ([26], True, False)


def test_words_are_states_or_gaps_and_an_unknown_one_is_named(tmp_path):
    files = {
        "room.csv": point(ROOM | {15: "Unavailable", 30: -999}),
        "valve.csv": point({0: "Unocc", 20: "ON", 40: "Occ"}),
    }
    with pytest.raises(DataError, match=r"valve\.csv.*'Occ', 'Unocc'.*\n.*--value Unocc=0 --value Occ=1"):
        read(tmp_path, files)
    (episode,), report = read(tmp_path, files, values={"Occ": 2, "Unocc": 0, "-999": None})
    np.testing.assert_array_equal(steps(episode), [[20, 0], [np.nan, 1], [np.nan, 1], [24.5, 2], [26, 2]])
    assert "room in 2 steps" in str(report)


def test_the_summary_gives_outages_gaps_resets_and_conflicts(tmp_path):
    minutes = [*range(0, 125, 5), *range(600, 725, 5)]
    rows = [(t, name, t % 660) for t in minutes for name in ("room", "kwh")] + [(0, "valve", 1)]
    files = {"a.csv": long(rows), "b.csv": long([(5, "room", 5), (10, "room", 99)])}
    episodes, report = read(tmp_path, files, keys=KEYS | {"obs": "room,kwh"}, how={"kwh": "difference"})
    assert [len(episode) for episode in episodes] == [9, 9]
    for line in (
        "outages    1 longer than 2h (--max-gap): 8h after 2031-03-13 02:00",
        "gaps       kwh in 3 steps",
        "resets     kwh 1 time (first at 2031-03-13 11:00)",
        "conflicts  1 reading",
        "repeats    1 reading",
    ):
        assert line in str(report)


def test_two_buildings_that_never_read_at_the_same_time_still_conflict(tmp_path):
    def building(first, level):
        return long([(0, "valve", 1)] + [(t, "room", level + t % 3 / 10) for t in range(first, 300, 5)])

    with pytest.raises(DataError, match="--labels"):
        read(tmp_path, {"a.csv": building(0, 20), "b.csv": building(2, 25)})
    assert not read(tmp_path, {"a.csv": building(0, 20), "b.csv": building(2, 20)})[1].warnings


def test_zones_that_share_a_table_are_points_of_their_own(tmp_path):
    files = {
        "a.csv": lines("time,zone,room,valve", (f"{at(t)},{z},{v + z},1" for t, v in ROOM.items() for z in (1, 2)))
    }
    asked = question(write(tmp_path, files), tmp_path / "lake", every="15m", keys=KEYS)
    assert asked.answers[0].options["keys"] == {"obs": ["*.room"], "action": "valve"}
    (episode,), report = read(tmp_path, files, keys={"obs": "*.room", "action": "*.valve"})
    assert (episode.obs_keys, episode.obs[0].tolist(), report.warnings) == (["1.room", "2.room"], [21, 22], [])


def autumn(spelling):
    first = dt.datetime(2031, 11, 1, 5, tzinfo=dt.UTC)
    instants = [(first + dt.timedelta(minutes=15 * n)).astimezone(ZoneInfo("America/Chicago")) for n in range(300)]
    return lines("time,value", (f"{instant.strftime(spelling)},{n}" for n, instant in enumerate(instants)))


def test_a_repeated_hour_is_settled_by_abbreviation_or_by_order(tmp_path):
    files = {"room.csv": autumn("%F %R"), "valve.csv": autumn("%d-%b-%y %I:%M %p %Z")}
    with pytest.raises(DataError, match=r"name their zone and others do not.*\n.*--timezone America/Chicago"):
        read(tmp_path, files)
    (episode,), report = read(tmp_path, files, timezone="America/Chicago")
    assert (steps(episode), report.warnings) == ([[n, n] for n in range(300)], [])
    with pytest.raises(DataError, match=r"daylight saving.*\n.*--timezone"):
        read(tmp_path, files | {"valve.csv": autumn("%F %R")})


def test_days_follow_the_local_calendar(tmp_path):
    files = {"room.csv": autumn("%F %R"), "valve.csv": autumn("%F %R")}
    (episode,), _ = read(tmp_path, files, timezone="America/Chicago", every="1d")
    assert episode.obs[:, 0].tolist() == [0, 96, 196, 292]


@pytest.mark.parametrize(
    ("every", "first", "count"),
    [("1h", "2031-03-13T00:30", 1415), ("1w", "2031-03-16T18:30", 8), ("1mo", "2031-03-31T18:30", 2)],
)
def test_rows_lie_at_local_multiples(tmp_path, every, first, count):
    readings = {day * 1440: day for day in range(60)}
    files = {
        name: point(readings, spelling="%F %RZ").replace("-11 00:00", "-10 23:00") for name in ("room.csv", "valve.csv")
    }
    (episode,), _ = read(tmp_path, files, timezone="Asia/Kolkata", every=every)
    assert (episode.columns["time"][0], len(episode)) == (np.datetime64(first), count)


def test_day_and_month_are_told_by_other_files_or_refused(tmp_path):
    early = {
        "april/room.csv": "time,value\n01/04/2031 00:00,5\n",
        "april/valve.csv": "time,value\n01/04/2031 00:00,6\n",
    }
    with pytest.raises(DataError, match=r"1 April or 4 January.*\n.*--day-first"):
        read(tmp_path, early)
    episodes, _ = read(tmp_path, early | {"march/room.csv": "time,value\n31/03/2031 23:45,4\n"})
    assert episodes[0].columns["time"].tolist() == [dt.datetime(2031, 4, 1)]


def test_design_days_are_left_out_of_a_log(tmp_path):
    days = ("01/21", "01/01", "01/01", "01/02")
    rows = (f" {day}  {hour}:00:00,{n},1" for n, day in enumerate(days) for hour in (12, 24))
    (episode,), report = read(tmp_path, {"a.csv": lines("Date/Time,room,valve", rows)}, every="12h")
    assert (episode.obs[:, 0].tolist(), report.warnings) == ([2, 2, 3, 3], [])


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"a.csv": long() + "1970-01-01 00:00:00,room,0\n"}, {}, r"'room' has 1 stray reading at 1970-01-01 00:00"),
        ({"a.csv": long() + "2021-01-01 00:00:00,valve,0\n"}, {"every": "1m"}, r"limit of 5,000,000.*from 2021-01-01"),
        (
            {"a.csv": long([*LONG, (1440, "room", 1)])},
            {"every": "1ms"},
            r"every 1ms.*86,400,001 rows.*--every.*--max-rows",
        ),
        ({"a.csv": long()}, {"limits": Limits(rows=4)}, r"5 rows, over the limit of 4"),
        ({"a.csv": long() + "2031-13-01 00:00:00,room,0\n"}, {}, r"a\.csv: line 17: '2031-13-01 00:00:00'.*not a time"),
        ({"a.csv": long() + f"{at(70)},,0\n"}, {}, r"a\.csv: line 17 names no point"),
        ({"a.csv": long()}, {"keys": {"obs": "rom", "action": "valve"}}, r"No point 'rom'\. Did you mean 'room'"),
        ({"a.csv": long()}, {"keys": {}}, r"room, valve.*--dry-run"),
        ({"a.csv": long()}, {"how": {"rom": "mean"}}, r"--how: No point 'rom'"),
        ({"room.csv": point(ROOM), "valve.csv": "time,value\n0,1\n"}, {}, r"valve\.csv counts seconds"),
        ({"a.csv": "room,valve\n1,2\n"}, {}, r"no clock found.*--key time"),
        ({"a.csv": long()}, {"partition_by": "site"}, r"no such label"),
        ({"a.csv": long()}, {"labels": "{site}/*"}, r"does not match the labels pattern"),
    ],
)
def test_a_refusal_names_its_cause_and_makes_no_lake(tmp_path, files, options, cause):
    with pytest.raises(DataError, match=cause):
        ingest(write(tmp_path, files), tmp_path / "lake", **{"every": "15m", "keys": KEYS} | options)
    assert not (tmp_path / "lake").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"how": {"valve": "mean"}, "max_gap": "1m"}, r"no step.*valve is missing"),
        ({"values": {"0.25": None, "0.75": None}}, r"'valve' has no value"),
        ({"keys": KEYS | {"action": "damper"}}, r"No point 'damper'"),
    ],
)
def test_readings_that_make_no_step_are_refused_but_kept(tmp_path, options, cause):
    with pytest.raises(DataError, match=f"{cause}.*readings are kept"):
        read(tmp_path, {"a.csv": long()}, **options)
    ingest([], tmp_path / "lake0", every="15m", keys=KEYS)
    assert [steps(episode) for episode in Lake(tmp_path / "lake0")] == [STEPS]


def test_a_log_that_is_too_short_for_a_step_waits(tmp_path):
    episodes, report = read(tmp_path, {"a.csv": long([(t + 1, name, v) for t, name, v in LONG])}, every="1d")
    assert not episodes and "no multiple of 1d" in report.warnings[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": "15min"}, "every must be a duration"),
        ({"every": "15m", "hold": {"a": "long"}}, "hold must be a duration"),
        ({"every": "15m", "how": {"a": "max"}}, "No rule 'max'"),
        ({"how": {"a": "mean"}}, "logs only.*--every"),
        ({"every": "15m", "keys": {"done": "x"}}, "A log has no done"),
        ({"every": "15m", "action_row": "next"}, "action_row"),
        ({"max_gap": 5}, "max_gap must be a duration"),
        ({"timezone": "Mars"}, "No time zone"),
        ({"day_first": "yes"}, "day_first must be"),
    ],
)
def test_a_wrong_option_is_refused_before_any_file_is_read(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        ingest(tmp_path / "absent", tmp_path / "lake", **options)


def test_a_bad_file_holds_back_its_log_but_no_other(tmp_path):
    folder = write(tmp_path, {"a/1.csv": long(), "b/1.csv": long(), "b/2.csv": long([(70, "", 1), (75, "room", 1)])})
    options = {"every": "15m", "keys": KEYS, "labels": "{site}/*"}
    with pytest.raises(DataError, match=r"b/2\.csv.*names no point"):
        ingest(folder, tmp_path / "lake", **options)
    assert Lake(tmp_path / "lake").episodes()["site"].to_list() == ["a"]
    report = ingest(folder, tmp_path / "lake", **options, skip_bad=True)
    assert (report.added, report.known, len(report.rejected)) == (1, 1, 1)


@pytest.mark.parametrize("shape", ["long", "per point", "wide, with blanks"])
def test_with_no_options_the_messages_lead_to_a_recipe_that_runs(tmp_path, shape):
    folder = write(tmp_path, SHAPES[shape])
    with pytest.raises(DataError, match=r"looks like a log.*\n.*--dry-run.*--every"):
        ingest(folder, tmp_path / "lake")
    report = ingest(folder, tmp_path / "lake", dry_run=True)
    assert "room 13 2031-03-13 00:00 2031-03-13 01:00 5m 20 to 26" in " ".join(str(report).split())
    (tmp_path / "recipe.toml").write_text(str(report)[str(report).index("# Save") :])
    ingest(folder, tmp_path / "lake", recipe=tmp_path / "recipe.toml", every="15m")
    assert [steps(episode) for episode in Lake(tmp_path / "lake")] == [STEPS]


def test_a_recipe_asks_what_it_cannot_know_and_each_answer_can_be_pasted_in(tmp_path):
    odd = 'Zone "1", [°C]*'
    rows = [f'01/02/2031 00:{n:02},"{odd.replace(chr(34), chr(34) * 2)}",{n}' for n in range(60)]
    rows += ["01/02/2031 00:00,fan cmd,Stop", "01/02/2031 00:30,fan cmd,Run", "01/02/2031 00:30,dead,-250"]
    folder, path = write(tmp_path, {"a.csv": lines("time,point,value", rows)}), tmp_path / "recipe.toml"
    report = ingest(folder, tmp_path / "lake", dry_run=True)
    text = report.recipe
    assert tomllib.loads(text) == {
        "every": "1m",
        "how": {odd: "?"},
        "keys": {"action": ["fan cmd"], "obs": [odd]},
    }
    assert len(report.questions) == 3 and "Stop, Run" in str(report)
    for cause, edits in (
        ("may be a meter", {'= "?"': '= "difference"'}),
        ("day and month", {"# day_first = true": "day_first = true"}),
        ("'Run', 'Stop'", {"# values.Stop = 0": "values.Stop = 0", "# values.Run = 1": "values.Run = 1"}),
    ):
        path.write_text(text, "utf-8")
        assert cause in question(folder, tmp_path / "lake", recipe=path).text
        for before, after in edits.items():
            text = text.replace(before, after)
    path.write_text(text, "utf-8")
    path.write_text(ingest(folder, tmp_path / "lake", recipe=path).recipe, "utf-8")
    ingest(folder, tmp_path / "again", recipe=path)
    assert ids(tmp_path / "again") == ids(tmp_path / "lake")
    assert column(tmp_path / "lake", "action_fan cmd") == [0] * 30 + [1] * 30


def test_a_recipe_chooses_no_action_among_several(tmp_path):
    folder = write(tmp_path, {"a.csv": long([*LONG, (0, "setpoint", 21)])})
    (tmp_path / "recipe.toml").write_text(ingest(folder, tmp_path / "lake", dry_run=True).recipe)
    answers = question(folder, tmp_path / "lake", recipe=tmp_path / "recipe.toml").answers
    assert [answer.options["keys"]["action"] for answer in answers] == [["setpoint", "valve"], ["setpoint"], ["valve"]]


def test_the_command_takes_the_same_options(tmp_path):
    flags = "--every 15m --key obs=room --key action=valve --how room=mean --hold 1h --max-gap 1h --timezone UTC"
    done = trajlake("ingest", write(tmp_path, SHAPES["long"]), "--into", tmp_path / "lake", *shell_words(flags))
    assert done.returncode == 0 and "room (mean, held 1h)" in done.stdout
    np.testing.assert_allclose(next(iter(Lake(tmp_path / "lake"))).obs[:, 0], [np.nan, 20.5, 22, 23.5, 25])


def test_real_trend_logs_reach_a_tokenized_batch(tmp_path, cache):
    folder = shared("data/public/vav_trends")
    (tmp_path / "recipe.toml").write_text(ingest(folder, tmp_path / "lake", dry_run=True).recipe)
    keys = {"obs": ["*ZN-T", "*SUPFLOW", "*0CC-O", "*DA-T"], "action": "*DPR-O"}
    answers = {"timezone": "America/Chicago", "values": {"Occ": 1, "Unocc": 0, "-250": None}}
    ingest(folder, tmp_path / "lake", recipe=tmp_path / "recipe.toml", every="15m", keys=keys, **answers)
    lake = Lake(tmp_path / "lake")
    (episode,) = lake
    zone = pl.read_csv(folder / "VAV-10_ZN-T.csv")[::3].with_columns(pl.col("Times").str.to_datetime("%m/%d/%Y %H:%M"))
    flow = pl.read_csv(folder / "VAV-10-SUPFLOW.csv")
    flow = flow.with_columns(Times=pl.col("Timestamp").str.to_datetime("%d-%b-%y %I:%M:%S %p CDT")).drop("Timestamp")
    np.testing.assert_array_equal(episode.obs[:, :2], zone.join_asof(flow, on="Times").drop("Times").to_numpy())
    assert episode.columns["time"][0] == np.datetime64("2022-05-07T18:15") and np.isnan(episode.obs[:, 3]).all()
    # The occupancy was last logged at 9:00, before the polled points begin. That silence is no outage.
    assert episode.obs[:13, 2].tolist() == [1] * 12 + [0]
    batch = next(iter(WindowDataset(lake, Tokenizer.fit(lake), length=48, batch_size=4)))
    assert batch["start"].shape == (4,)


def test_a_table_with_no_rows_is_not_taken_for_a_log(tmp_path):
    with pytest.raises(DataError, match=r"a\.csv") as error:
        ingest(write(tmp_path, {"a.csv": "when,obs,action\n"}), tmp_path / "lake")
    assert "like a log" not in str(error.value)
