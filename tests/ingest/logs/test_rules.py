"""The rules of a log, against a loop that follows the manual minute by minute."""

import math
import statistics
from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from support import in_order

START = np.datetime64("2031-03-01T00:00")
NAN = math.nan
QUICK = settings(max_examples=120, deadline=None, derandomize=True)

minutes = st.one_of(st.integers(0, 70), st.integers(0, 14).map(lambda n: 5 * n), st.integers(120, 150))
points = st.dictionaries(minutes, st.sampled_from([*range(12), NAN]), min_size=1, max_size=25)
meters = st.lists(minutes, min_size=2, max_size=25, unique=True).map(lambda times: {t: t * t % 3000 for t in times})
logs = st.fixed_dictionaries({"o": points | meters, "a": points, "r": points | meters})
rules = st.sampled_from(["last", "mean", "difference"])
settings_of_a_log = st.fixed_dictionaries(
    {
        "every": st.sampled_from([2, 5, 15]),
        "max_gap": st.sampled_from([None, 4, 10, 30]),
        "hold": st.sampled_from([None, None, 5, 12]),
        "how": st.fixed_dictionaries({"o": rules, "a": st.just("last") | rules, "r": rules}),
        "rewarded": st.booleans(),
    }
)


def slow_episodes(log, every, max_gap, hold, how, rewarded):
    """Each episode's rows as (minute, obs, action, reward), and its final observation."""
    log = {name: readings for name, readings in log.items() if rewarded or name != "r"}
    moments = sorted({time for readings in log.values() for time in readings})
    intervals = [b - a for readings in log.values() for a, b in pairwise(sorted(readings))]
    max_gap = max_gap or max(8 * every, 3 * statistics.median_low(intervals or [0]))
    outages = [(a, b) for a, b in pairwise(moments) if b - a > max_gap]

    def is_unbroken(begin, end):
        return moments[0] <= begin and end <= moments[-1] and not any(begin < b and a < end for a, b in outages)

    def held(name, time):
        latest = max((t for t in log[name] if t <= time), default=None)
        if latest is None or (name != "a" and (not is_unbroken(latest, time) or (hold and time - latest > hold))):
            return NAN
        return log[name][latest]

    def value(name, time):
        begin, end = (time - every, time) if name == "o" else (time, time + every)
        if how[name] == "last" and name != "r":
            return held(name, time)
        if not is_unbroken(begin, end):
            return NAN
        if how[name] == "last":
            return held(name, end)
        if how[name] == "mean":
            return sum(held(name, minute + 0.5) for minute in range(begin, end)) / every
        known = [(t, v) for t, v in sorted(log[name].items()) if v == v]
        if any(begin < t <= end and after < before for (_, before), (t, after) in pairwise(known)):
            return NAN
        return held(name, end) - held(name, begin)

    episodes, rows = [], []
    for time in range(0, moments[-1] + 2 * every, every):
        is_up = is_unbroken(time, time)
        row = (time, value("o", time), value("a", time), value("r", time) if rewarded else 0)
        is_step, goes_on = is_up and not math.isnan(row[2] + row[3]), is_unbroken(time - every, time)
        if rows and not (is_step and goes_on):
            episodes.append((rows, [row[1]] if goes_on else []))
            rows = []
        if is_step:
            rows.append(row)
    return episodes


def ingested(folder, log, every, max_gap, hold, how, rewarded):
    rows = [f"{START + time},{name},{'unavailable' if v != v else v}" for name in log for time, v in log[name].items()]
    (folder / "log.csv").write_text("\n".join(["time,point,value", *rows]))
    keys = {"obs": "o", "action": "a"} | ({"reward": "r"} if rewarded else {})
    durations = {"every": every, "max_gap": max_gap, "hold": hold}
    try:
        ingest(
            folder / "log.csv", folder / "lake", keys=keys, how=how, **{k: v and f"{v}m" for k, v in durations.items()}
        )
    except DataError as error:
        assert any(cause in str(error) for cause in ("no step", "no value in any reading", "no multiple of")), error
        return []
    episodes = []
    for episode in in_order(Lake(folder / "lake")):
        times = (episode.columns["time"] - START) / np.timedelta64(1, "m")
        rewards = episode.rewards.get("total", 0 * times)
        final = [] if episode.final_obs is None else episode.final_obs.tolist()
        episodes.append((np.stack([times, episode.obs[:, 0], episode.actions[:, 0], rewards], axis=1), final))
    return episodes


@QUICK
@given(logs, settings_of_a_log)
def test_the_rows_are_those_of_a_slow_loop(tmp_path_factory, log, options):
    found, expected = ingested(tmp_path_factory.mktemp("log"), log, **options), slow_episodes(log, **options)
    assert [len(rows) for rows, _ in found] == [len(rows) for rows, _ in expected]
    for (rows, final), (right_rows, right_final) in zip(found, expected, strict=True):
        np.testing.assert_allclose(rows, right_rows, atol=1e-9)
        np.testing.assert_allclose(final, right_final, atol=1e-9)


@settings(QUICK, max_examples=60)
@given(logs, points, st.integers(0, 60), settings_of_a_log)
def test_an_observation_holds_nothing_from_after_its_row(tmp_path_factory, log, future, now, options):
    # The action is read each minute, so that both logs have the same rows.
    options |= {"rewarded": False, "max_gap": 10, "how": options["how"] | {"a": "last"}}
    log |= {"a": dict.fromkeys(range(151), 1)}
    past = {time: value for time, value in log["o"].items() if time <= now}
    other = log | {"o": past | {now + 1: 1e6} | {time: 1e6 - value for time, value in future.items() if time > now}}
    (first, _), (second, _) = (ingested(tmp_path_factory.mktemp("log"), each, **options)[0] for each in (log, other))
    so_far = first[:, 0] <= now
    assert so_far.any()
    np.testing.assert_array_equal(first[so_far], second[so_far])
