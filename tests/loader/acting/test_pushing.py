"""A log's raw readings, pushed one by one, give the tokens of training."""

import re
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from acting import INPUTS, restarted, returns_of
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import ingest
from trajlake.loader import LiveWindow, Samples, Tokenizer
from trajlake.query import Lake
from trajlake.schema import DataError

from support import episode, in_order, lake_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START = datetime(2031, 10, 25, 20, tzinfo=UTC)  # Europe's clocks are put back five hours later.
POINTS = ["OAT", "wind", "occ", "meter", "east_T", "west_T"]
KEYS = {"obs": POINTS, "action": ["east_SP", "west_SP"], "reward_energy": "cost"}
OUTSIDE, TIME = pl.col("obs_OAT"), pl.col("time")
PRICES = pl.DataFrame({"time": [START + timedelta(hours=n) for n in range(12)], "obs_price": np.arange(12) % 5 / 4})
CALLS = {
    "clock": lambda lake: lake.with_columns(obs_minute=TIME.dt.hour() * 60 + TIME.dt.minute()),
    "windows": lambda lake: lake.with_columns(obs_trend=OUTSIDE.diff(), obs_mean=OUTSIDE.rolling_mean_by("time", "1h")),
    "running": lambda lake: lake.with_columns(obs_OAT=OUTSIDE.forward_fill(), obs_used=pl.col("obs_meter").cum_sum()),
    "outcomes": lambda lake: lake.with_columns(obs_last=pl.max_horizontal("^action_.*$").shift(1) + pl.col("step")),
    "reward": lambda lake: lake.with_columns(reward_comfort=-(pl.col("obs_occ") * OUTSIDE).abs()),
    "pattern": lambda lake: lake.with_columns(obs_most=pl.max_horizontal("^obs_(wind|OAT|.*_T)$")),
    "drop": lambda lake: lake.drop_columns("obs_wind"),
    "swap": lambda lake: lake.rename_columns({"obs_OAT": "obs_meter", "obs_meter": "obs_OAT"}),
    "join": lambda lake: lake.join(PRICES),
    "unstack": lambda lake: lake.unstack("action_{zone}_SP").filter("zone = 'west'"),
}


def random_readings(seed):
    """Ten hours of (time, point, cell, status), with an outage, a meter's faults and a sensor that stops."""
    rng, rows, level = np.random.default_rng(seed), [], 500
    dark, stop, reset, dropout = rng.integers(100, 450, 4)
    for minute in range(600):
        level = rng.integers(3) if minute == reset else level + rng.integers(3)
        cells = {"OAT": f"{rng.normal(5, 3):.1f} °C" if rng.random() > 0.05 else "-999"} if minute % 5 == 0 else {}
        cells |= {"wind": rng.integers(360)} if minute % 3 == 0 and not stop < minute < stop + 50 else {}
        cells |= (
            {"meter": 0 if dropout <= minute < dropout + 40 else level, "cost": -minute % 7} if minute % 5 == 0 else {}
        )
        cells |= {"east_T": rng.integers(18, 24), "west_T": rng.integers(18, 24)} if minute % 10 == 0 else {}
        cells |= {"occ": rng.choice(["Occ", "Unocc", "unavailable"])} if minute == 0 or rng.random() < 0.02 else {}
        cells |= {name: rng.integers(17, 22) for name in KEYS["action"] if minute == 20 or rng.random() < 0.01}
        for point, cell in cells.items() if not dark < minute < dark + 130 else ():
            status = "{fault}" if point in POINTS and rng.random() < 0.03 else "{ok}"
            rows.append((START + timedelta(minutes=minute), point, str(cell), status))
    return rows


def logged(folder, readings, **options):
    lines = (f"{time.isoformat()},{point},{cell},{status}\n" for time, point, cell, status in readings)
    (folder / "log.csv").write_text("time,point,value,status\n" + "".join(lines), "utf-8")
    values = {"Occ": 1, "Unocc": 0, "-999": None}
    ingest(folder / "log.csv", folder / "lake", **{"every": "15m", "keys": KEYS, "values": values} | options)
    return Lake(folder / "lake")


@settings(max_examples=10)
@given(
    seed=st.integers(0, 1000),
    how=st.fixed_dictionaries(
        {
            "OAT": st.sampled_from(["last", "mean", "change"]),
            "wind": st.sampled_from(["angle", "sum"]),
            "meter": st.sampled_from(["difference", "change"]),
            "cost": st.sampled_from(["sum", "mean", "last"]),
        }
    ),
    options=st.sampled_from([{}, {"hold": {"occ": "1h"}}, {"max_gap": "20m"}, {"every": "10m"}]),
    zone=st.sampled_from(["Europe/Berlin", "Asia/Kolkata"]),
    calls=st.lists(st.sampled_from(list(CALLS)), max_size=5, unique=True),
    cut=st.sampled_from([None, 7, "2h"]),
    restart=st.integers(0, 30),
)
def test_pushed_readings_give_the_tokens_of_training(tmp_path_factory, seed, how, options, zone, calls, cut, restart):
    folder, readings = tmp_path_factory.mktemp("log"), random_readings(seed)
    view = logged(folder, readings, how=how, timezone=zone, **options)
    for name in calls:
        view = CALLS[name](view)
    view = view.cut(cut) if cut else view
    Tokenizer.fit(view).save(folder / "tokenizer.json")
    items, tokenizer = in_order(view), Tokenizer.load(folder / "tokenizer.json")
    samples, seen, pushed = Samples(view, tokenizer=tokenizer), 0, 0

    def window():
        return LiveWindow(tokenizer, POINTS, items[0].action_keys, 1, tokenizer.target_return(), numpy=True)

    live = window()
    for item in items:
        live.reset(returns_of(item, tokenizer))
        for time, action in zip(item.columns["time"], item.actions, strict=True):
            while pushed < len(readings) and readings[pushed][0] <= time.item().replace(tzinfo=UTC):
                when, point, *reading = readings[pushed]
                live.push(when, {point.lower(): reading})
                pushed += 1
            live = restarted(live, window()) if seen == restart else live
            inputs, stored = live.observe({"zone": "west"}, at=time), samples[seen]
            for name in INPUTS:
                np.testing.assert_allclose(inputs[name][0], stored[name], atol=1e-4, err_msg=f"{name} at {time}")
            live = restarted(live, window()) if seen == restart + 1 else live
            live.confirm(action)
            seen += 1


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    how = {"cost": "sum", "meter": "difference"}
    lake = logged(tmp_path_factory.mktemp("log"), random_readings(0), how=how, timezone="Europe/Berlin")
    return lake.with_columns(obs_hour=TIME.dt.hour(), obs_trend=OUTSIDE.diff())


def window_of(view, length=1):
    return LiveWindow(Tokenizer.fit(view, normalize=False), POINTS, KEYS["action"], length, 99, numpy=True)


def value(live, inputs, key):
    place = [*POINTS, "hour", "trend"].index(key)
    is_known = inputs["attention_mask"][0, live.position, place]
    return inputs["feature_values"][0, live.position, place].item() if is_known else None


def test_any_way_to_name_an_instant_gives_the_hour_of_training(lake):
    live, row = window_of(lake), dict.fromkeys(POINTS, 1.0)
    elsewhere = START.astimezone(ZoneInfo("Asia/Tokyo")), START.astimezone(timezone(timedelta(hours=-3)))
    for time in (START, *elsewhere, np.datetime64("2031-10-25T20:00"), "2031-10-25T20:00Z"):
        live.reset()
        assert value(live, live.observe(row | {"time": time}), "hour") == 22
    live.reset()
    for call in (lambda time: live.observe(row | {"time": time}), lambda time: live.push(time, {"OAT": 1})):
        with pytest.raises(ValueError, match=r"names no zone.*Europe/Berlin"):
            call(START.replace(tzinfo=None))


@pytest.mark.parametrize(
    ("reading", "expected"),
    [("50 °F", 10), ("−2,5", -2.5), ("7 {stale}", None), ((7, "Bad"), None), ("7 {alarm}", 7), (-999, None), ("On", 1)],
)
def test_a_reading_is_read_as_in_a_file(lake, reading, expected):
    live = window_of(lake)
    live.push(START, {"OAT": reading, "a point that is not used": "anything"})
    assert value(live, live.observe(at=START + timedelta(seconds=3)), "OAT") == expected


@pytest.mark.parametrize("reading", ["3 kW", "Standby", (3, "odd"), "1,234", [1, 2, 3]])
def test_a_reading_that_is_in_doubt_is_refused_with_all_of_its_push(lake, reading):
    live = window_of(lake)
    with pytest.raises(DataError, match="'OAT'"):
        live.push(START, {"wind": 1, "OAT": reading})
    with pytest.raises(ValueError, match="No reading"):
        live.observe(at=START)


def test_rows_that_were_not_observed_still_count_for_the_views_windows(lake):
    live = window_of(lake, 4)
    for row in range(5):
        live.push(time := START + timedelta(minutes=15 * row), {"OAT": row**2, "east_SP": 20, "west_SP": 20})
        if row == 2:
            with pytest.warns(UserWarning, match="No reading of 'wind'"):
                assert value(live, live.observe(at=time), "trend") == 3
            live.confirm([20, 20], 0)
            with pytest.raises(ValueError, match="22:30 has been observed"):
                live.observe(at=time)
    with pytest.warns(UserWarning, match="passed over"):
        assert value(live, live.observe(at=time), "trend") == 7 and live.position == 0


def test_the_state_of_a_log_does_not_grow(lake):
    live, sizes = window_of(lake), []
    for row in range(120):
        live.push(time := START + timedelta(minutes=15 * row), dict.fromkeys(POINTS, row % 20))
        live.observe(at=time)
        live.confirm([20, 20], 0)
        sizes.append(len(re.findall(",", str(live.state_dict()))))
    assert sizes[119] == sizes[79]


def test_a_saved_selection_keeps_the_rules_that_made_it(tmp_path):
    logged(tmp_path, random_readings(0), how={"cost": "sum", "OAT": "last"}, timezone="UTC").save("then")
    ingest([], tmp_path / "lake", replace=True, how={"cost": "sum", "OAT": "mean"})
    for view, expected in ((Lake.concat([Lake(tmp_path / "lake", "then")]), 9), (Lake(tmp_path / "lake"), 3)):
        live = window_of(view)
        for minutes, reading in ((0, 0), (5, 3), (10, 6), (15, 9)):
            live.push(time := START + timedelta(minutes=minutes), {"OAT": reading})
        assert value(live, live.observe(at=time), "OAT") == expected


def test_without_a_log_nothing_can_be_pushed(tmp_path):
    item = episode()
    tokenizer = Tokenizer.fit(lake_of(tmp_path, item))
    with pytest.raises(DataError, match="no log's rules"):
        LiveWindow(tokenizer, item.obs_keys, item.action_keys, 1, tokenizer.target_return()).push(START, {"hour": 1})
