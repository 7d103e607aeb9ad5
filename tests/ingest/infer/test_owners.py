import numpy as np
import polars as pl
import pytest

from trajlake.ingest import ingest

from reading import lengths, read, write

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


def shared_table(whose, apart):
    """Each owner's temperature drifts by itself, about levels this far `apart`, beside the weather of all."""
    rng, turn = np.random.default_rng(0), np.cumsum(whose[:, None] == np.arange(9), axis=0)[range(len(whose)), whose]
    walks = np.cumsum(rng.normal(0, 0.1, (9, len(whose) + 1)), axis=1) + apart * np.arange(9)[:, None]
    return {
        "obs_t": walks[whose, turn],
        "obs_out": np.sin(np.arange(len(whose)) / 50),
        "action": rng.random(len(whose)),
    }


@pytest.mark.parametrize("apart", [0, 5])
@pytest.mark.parametrize(("owners", "burst"), [(2, 1), (3, 1), (9, 1), (3, 7)])
@pytest.mark.parametrize("spelt", [lambda n: n + 101, lambda n: n * 1.0, lambda n: np.array(list("abcdefghi"))[n]])
def test_an_owner_under_an_unknown_name_and_in_random_order_is_a_question(tmp_path, spelt, owners, burst, apart):
    whose = np.repeat(np.random.default_rng(1).integers(0, owners, 420 // burst), burst)
    content = shared_table(whose, apart) | {"kamer": spelt(whose)}
    (question,) = ingest(write(tmp_path / "a.parquet", content), tmp_path / "none", skip_bad=True).questions
    found = [item.obs[:, 0].tolist() for item in read(tmp_path, content, ".parquet", **question.answers[0].options)]
    assert sorted(found) == sorted(content["obs_t"][whose == owner].tolist() for owner in range(owners))


@pytest.mark.parametrize("burst", [1, 7])
def test_a_number_that_only_sets_the_level_of_a_reading_is_no_owner(tmp_path, burst):
    rng = np.random.default_rng(1)
    stage = np.repeat(rng.integers(0, 3, 420 // burst), burst)
    content = shared_table(0 * stage, 0) | {"obs_kw": 5 * stage + rng.normal(0, 0.1, 420), "stage": stage}
    assert lengths(read(tmp_path, content, ".parquet")) == [420]
