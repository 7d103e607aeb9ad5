import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import episode, in_order, lake_of

pytestmark = pytest.mark.filterwarnings("error")


@given(
    st.lists(st.tuples(st.lists(st.booleans(), min_size=1, max_size=7), st.booleans()), min_size=1, max_size=4),
    st.integers(1, 8),
)
def test_pieces_equal_those_of_a_slow_loop(tmp_path_factory, drawn, size):
    drawn = [([True], False), *drawn]
    stored = [
        Episode({"x": 100.0 * n + np.arange(len(keep) + ends)}, keep, np.arange(len(keep)), terminated=ends)
        for n, (keep, ends) in enumerate(drawn)
    ]
    lake, expected = lake_of(tmp_path_factory.getbasetemp(), *stored), []
    for parent in in_order(lake):
        x = [*parent.obs[:, 0], parent.final_obs[0] if parent.terminated else None]
        for kept, run in itertools.groupby(range(len(parent)), lambda step, p=parent: p.actions[step, 0]):
            run = list(run) if kept else []
            for steps in (run[at : at + size] for at in range(0, len(run), size)):
                goes_on, final = steps[-1] + 1 < len(parent), x[steps[-1] + 1]
                flags = parent.terminated and not goes_on, goes_on
                whole = len(steps) == len(parent)
                expected.append((parent.id, steps[0], whole, sum(steps), *flags, [-x[s] for s in steps], final))
    view = lake.with_columns(obs_y="-obs_x").keep_steps(pl.col("action_0")).cut(size)
    found = [
        (
            *(e.labels["parent_id"], e.labels["first_step"], e.id == e.labels["parent_id"], total),
            *(e.terminated, e.truncated, e.obs[:, 1].tolist(), None if e.final_obs is None else e.final_obs[0]),
        )
        for e, total in zip(in_order(view), view.episodes()["return_total"], strict=True)
    ]
    assert found == expected and view.episodes()["episode_id"].is_unique().all()
    assert all(e.final_obs is None or e.final_obs[0] == -e.final_obs[1] for e in view)


def test_a_piece_has_one_id_however_it_was_reached_and_counts_its_steps_from_zero(tmp_path):
    lake = lake_of(tmp_path, episode(12))
    direct, winding = lake.cut(4), lake.keep_steps("step >= 4").cut(8).keep_steps("step < 4")
    assert winding.episodes().equals(direct.episodes()[1])
    assert winding.steps().collect()["step"].to_list() == [0, 1, 2, 3]


def test_pieces_inherit_labels_and_weights_and_split_by_parent(sample):
    january = sample.with_labels(month="FIRST(obs_month)", day="FIRST(obs_day_of_month)").filter("month = 1")
    days = january.boost(pl.col("policy") == "noisy", 3).cut(96)
    assert days.episodes()["day"].n_unique() == 1 and len(days) == 17 * 5
    assert days.with_labels(day="FIRST(obs_day_of_month)").episodes()["day"].n_unique() == 5
    assert days.episodes().equals(january.cut(96).boost(january.filter("policy = 'noisy'"), 3).episodes())
    train, held = (set(side.episodes()["parent_id"]) for side in days.split(0.3, by="parent_id", exact=True))
    assert (len(train), len(held), train & held) == (12, 5, set())


def test_pieces_of_two_forms_of_one_episode_keep_ids_of_their_own(tmp_path):
    lake = lake_of(tmp_path, Episode({"x": [1, 2, 3, 4]}, [0, 0, 0, 0]))
    view = Lake.concat([lake, lake.with_columns(obs_x="-obs_x").cut(2)]).cut(2).cut(1)
    assert view.episodes()["episode_id"].n_unique() == 8
    assert sorted(item.obs.item() for item in view) == [-4, -3, -2, -1, 1, 2, 3, 4]


def test_a_user_s_own_label_is_never_overwritten(tmp_path):
    lake = lake_of(tmp_path, episode(4, labels={"parent_id": "mine"}))
    with pytest.warns(UserWarning, match="their own parent_id"):
        view = lake.cut(2).cut(1)
    assert view.episodes().select("parent_id", "first_step").rows() == [("mine", step) for step in range(4)]


def test_a_layout_that_lacks_the_condition_s_column_is_refused(tmp_path):
    lake = lake_of(tmp_path, Episode({"x": [0, 1, 1]}, [0, 0, 0]), Episode({"y": [0] * 5}, [0] * 5))
    with pytest.raises(DataError, match="lacks obs_x"):
        lake.keep_steps("obs_x = 1")


def quarter_hours(folder, zone, first, count):
    """`first` is in UTC."""
    item = Episode(np.zeros(count), np.zeros(count))
    item.columns["time"], item.clock = np.datetime64(first, "us") + np.arange(count) * np.timedelta64(15, "m"), zone
    return lake_of(folder, item)


@pytest.mark.parametrize(
    ("zone", "first", "every", "hours"),
    [
        ("America/Havana", "2023-11-04T04:00", "1d", [24, 25, 24]),  # 01:00 becomes midnight.
        ("America/Havana", "2023-11-04T04:00", "12h", [12, 12, 13, 12]),
        ("America/Havana", "2020-10-31T04:00", "1mo", [24, 49]),
        ("America/Havana", "2023-11-05T03:00", "1h0m", [1, 1, 1, 1]),
        ("America/Havana", "2023-03-11T05:00", "1d", [24, 23, 24]),  # There is no midnight.
        ("America/Sao_Paulo", "2018-02-17T02:00", "24h", [25, 24]),  # Midnight becomes 23:00.
        ("Europe/Berlin", "2023-10-28T22:00", "2h", [2, 3, 2]),
        ("naive", "1970-01-01T00:00", "1d12h", [36, 36]),
        ("naive", "2024-01-06T00:00", "1w", [48, 168, 24]),
    ],
)
def test_a_cut_follows_the_clock_on_the_wall(tmp_path, zone, first, every, hours):
    pieces = quarter_hours(tmp_path, zone, first, 4 * sum(hours)).cut(every).episodes().sort("start_time")
    assert (pieces["length"] / 4).to_list() == hours
