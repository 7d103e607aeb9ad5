import numpy as np
import polars as pl
import pytest

from reading import lengths, read

TURN, WHOSE = np.arange(24) // 3, np.arange(24) % 3
STEPS = {"obs_x": 100.0 * WHOSE + TURN, "action": TURN + 1, "reward": -1.0 - WHOSE}
NAMES = np.array(["east", "core", "west"])[WHOSE]
CLOCK = np.datetime64("2031-01-14T06:00", "ms") + TURN * np.timedelta64(15, "m")


@pytest.mark.parametrize(
    "columns",
    [
        {"env_id": WHOSE},
        {"Device Name": NAMES},
        {"zone": NAMES},
        {"agent": WHOSE, "next_obs_x": STEPS["obs_x"] + 1},
        {"Raum": NAMES, "time": CLOCK},
        {"k": WHOSE + 7, "time": CLOCK, "people": np.arange(24) % 7},
        {"who": NAMES, "step": TURN},
        {"env": WHOSE, "episode": 0 * TURN},
        {"sensorId": NAMES, "time": CLOCK + WHOSE * np.timedelta64(2, "s")},
        {"floor": WHOSE // 2, "room": WHOSE % 2, "time": CLOCK},
    ],
    ids=" ".join,
)
def test_each_owner_s_rows_are_an_episode(tmp_path, columns):
    episodes = read(tmp_path, STEPS | columns, ".parquet")
    assert [item.obs[:, 0].tolist() for item in episodes] == [list(range(n, n + 8)) for n in (0, 100, 200)]
    name = next(iter(columns))
    assert [item.labels[name] for item in episodes] == columns[name][:3].tolist()


@pytest.mark.parametrize("order", [np.lexsort((TURN, WHOSE)), np.lexsort((TURN, WHOSE, TURN // 4))])
def test_owners_whose_rows_come_in_blocks(tmp_path, order):
    content = {name: values[order] for name, values in (STEPS | {"env_idx": WHOSE}).items()}
    assert [item.obs[:, 0].tolist() for item in read(tmp_path, content)] == [
        list(range(n, n + 8)) for n in (0, 100, 200)
    ]


def test_flags_cut_within_each_owner(tmp_path):
    assert lengths(read(tmp_path, STEPS | {"env_id": WHOSE, "done": STEPS["obs_x"] == 102})) == [8, 3, 5, 8]


@pytest.mark.parametrize(
    "columns",
    [
        {"mode": NAMES},
        {"room": NAMES[TURN % 3]},
        {"device": ["cuda"] * 24},
        {"id": range(24)},
        {"minute": WHOSE * 20},
        {"task_id": TURN // 4},
        {"meter": 500 + TURN, "run": TURN % 2},
        {"home": np.where(TURN < 4, "away", "in"), "time": CLOCK[0] + np.arange(24) * np.timedelta64(1, "h")},
        {"env_id": WHOSE, "next_obs_x": np.arange(24.0) + 1},
    ],
    ids=" ".join,
)
def test_columns_that_say_something_else_part_nothing(tmp_path, columns):
    assert lengths(read(tmp_path, pl.DataFrame(STEPS | {"obs_x": np.arange(24.0)} | columns), ".parquet")) == [24]
