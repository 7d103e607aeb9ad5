"""The rules of a log's rows, against a loop that follows the manual minute by minute."""

import math
from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from log_files import column, written

from trajlake.ingest import ingest
from trajlake.ingest.logs.rows import NoStepError, put_on_grid
from trajlake.ingest.options import Options
from trajlake.schema.grid import Uptime
from trajlake.schema.readings import HOWS, Readings, Rule, row_values
from trajlake.schema.times import MINUTE

NAN = math.nan
QUICK = settings(max_examples=200, deadline=None, derandomize=True)

minutes = st.one_of(st.integers(0, 70), st.integers(0, 14).map(lambda n: 5 * n), st.integers(120, 150))
points = st.dictionaries(minutes, st.sampled_from([*range(12), NAN]), min_size=1, max_size=25)
hows = st.sampled_from(["last", "mean", "change", "sum", "angle"])
settings_of_a_log = st.fixed_dictionaries(
    {
        "every": st.sampled_from([2, 5, 15]),
        "max_gap": st.sampled_from([4, 10, 30]),
        "hold": st.sampled_from([None, None, 5, 12]),
        "how": st.fixed_dictionaries({"obs": hows, "action": st.just("last") | hows, "reward": hows}),
    }
)


def as_readings(point):
    times = sorted(point)
    return Readings(np.array(times) * MINUTE, np.array([point[time] for time in times], float))


def slow_episodes(log, every, max_gap, hold, how):
    """Each episode's rows as (minute, obs, action, reward), and its final observation. All points are on change."""
    moments = sorted({time for readings in log.values() for time in readings})
    outages = [(a, b) for a, b in pairwise(moments) if b - a > max_gap]

    def is_unbroken(begin, end):
        return moments[0] <= begin and end <= moments[-1] and not any(begin < b and a < end for a, b in outages)

    def held(role, time):
        latest = max((t for t in log[role] if t <= time), default=None)
        if latest is None or (role != "action" and (not is_unbroken(latest, time) or (hold and time - latest > hold))):
            return NAN
        return log[role][latest]

    def value(role, time):
        begin, end = (time - every, time) if role == "obs" else (time, time + every)
        if how[role] == "last" and role != "reward":
            return held(role, time)
        if not is_unbroken(begin, end):
            return NAN
        by_minute = np.array([held(role, minute + 0.5) for minute in range(begin, end)])
        return {
            "last": held(role, end),
            "mean": by_minute.mean(),
            "angle": np.angle(np.exp(1j * np.radians(by_minute)).mean(), deg=True),
            "change": held(role, end) - held(role, begin),
            "sum": sum(v for t, v in log[role].items() if begin < t <= end) + 0 * held(role, end),
        }[how[role]]

    episodes, rows = [], []
    known = min((time for time, v in log["action"].items() if v == v), default=math.inf)
    for time in range(0, moments[-1] + 2 * every, every):
        row = (time, value("obs", time), value("action", time), value("reward", time) if "reward" in log else 0)
        is_step = time >= known and is_unbroken(time, time) and not math.isnan(row[2] + row[3])
        goes_on = is_unbroken(time - every, time)
        if rows and not (is_step and goes_on):
            episodes.append((rows, [row[1]] if goes_on else []))
            rows = []
        if is_step:
            rows.append(row)
    return episodes


def fast_episodes(log, every, max_gap, hold, how):
    rules = [
        Rule(role, role, role, how[role], hold and hold * MINUTE) for role in ("obs", "action", "reward") if role in log
    ]
    options = Options(every=f"{every}m", max_gap=f"{max_gap}m")
    try:
        rows = put_on_grid({role: as_readings(point) for role, point in log.items()}, rules, "naive", options)
    except NoStepError:
        return []
    table = np.vstack([rows.times / MINUTE, rows.values, 0 * rows.times])[:4].T
    runs = zip(rows.starts, rows.ends, rows.has_final, strict=True)
    return [(table[start:end], table[end : end + has_final, 1]) for start, end, has_final in runs]


@QUICK
@given(st.fixed_dictionaries({"obs": points, "action": points}, optional={"reward": points}), settings_of_a_log)
def test_the_rows_are_those_of_a_slow_loop(log, options):
    found, expected = fast_episodes(log, **options), slow_episodes(log, **options)
    assert [len(rows) for rows, _ in found] == [len(rows) for rows, _ in expected]
    for (rows, final), (right_rows, right_final) in zip(found, expected, strict=True):
        np.testing.assert_allclose(rows, right_rows, atol=1e-8)
        np.testing.assert_allclose(final, right_final, atol=1e-8)


levels = st.sampled_from([0, 0, 1, 2, 50, 51, 52, 350, NAN])
polled = st.lists(st.one_of(st.none(), levels, levels, levels), min_size=10, max_size=30).map(
    lambda values: {5 * n: value for n, value in enumerate([7, *values]) if value is not None}
)


@settings(QUICK, max_examples=600)
@given(
    polled | points, polled | points, st.integers(0, 120), st.sampled_from(HOWS), st.sampled_from([None, 5 * MINUTE])
)
def test_by_no_rule_does_an_observation_hold_anything_from_after_its_row(first, second, now, how, interval):
    past = {-5: 7} | {time: value for time, value in first.items() if time <= now}
    edges, uptime = np.arange(-10, now + 11, 10) * MINUTE, Uptime(np.array([-5 * MINUTE]), np.array([200 * MINUTE]))
    rule = Rule("obs", "x", "x", how, interval=interval)
    alone = row_values(as_readings(past), edges, uptime, rule)
    for future in (first, second):
        readings = as_readings(past | {time: value for time, value in future.items() if time > now})
        np.testing.assert_array_equal(row_values(readings, edges, uptime, rule), alone)


@settings(QUICK, max_examples=20)
@given(st.integers(0, 2**32), st.integers(4, 16), st.sampled_from(HOWS))
def test_other_readings_after_a_row_change_no_observation_up_to_it(tmp_path_factory, seed, row, how):
    found = []
    for future in (1, 2):
        rng, folder, rows = np.random.default_rng(seed), tmp_path_factory.mktemp("log"), []
        for minute in range(0, 400, 5):
            rng = np.random.default_rng([seed, future]) if minute == 15 * row + 5 else rng
            rows.append((minute, "valve", 1, "Good"))
            if minute % 200 < 170 and (luck := rng.random()) < 0.95:
                rows.append((minute, "x", 0 if luck < 0.05 else 100 + minute + luck, "Bad" if luck > 0.9 else "Good"))
        path = written(folder / "log.csv", rows, "time,point,value,quality")
        ingest(path, folder / "lake", every="15m", keys={"obs": "x", "action": "valve"}, how={"x": how})
        found.append(column(folder / "lake", "obs_x"))
    assert found[0][: row + 1] == found[1][: row + 1] and found[0] != found[1]
