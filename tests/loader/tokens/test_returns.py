import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizing import first_window

from trajlake.loader import Tokenizer
from trajlake.loader.returns import returns_to_go
from trajlake.schema import Episode

from support import episode, in_order, lake_of


@given(
    st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=20), min_size=1, max_size=4),
    st.sampled_from([0, 0.5, 1]),
    st.none() | st.integers(1, 25),
)
def test_returns_to_go_equal_a_slow_loop(episodes, gamma, horizon):
    expected = [
        sum(gamma**k * r for k, r in enumerate(rewards[t:][:horizon]))
        for rewards in episodes
        for t in range(len(rewards))
    ]
    lengths = np.array(list(map(len, episodes)))
    assert returns_to_go(np.concatenate(episodes), lengths, gamma, horizon).tolist() == expected


@pytest.mark.parametrize("size", [1e-12, 0.01, 1e6])
@pytest.mark.parametrize(("options", "expected"), [({}, [1, 0.75, 0.5, 0.25]), ({"rtg_horizon": 2}, [1, 1, 1, 0.5])])
def test_return_to_go_does_not_depend_on_the_unit_of_rewards(tmp_path, size, options, expected):
    lake = lake_of(tmp_path, Episode(np.zeros(4), np.zeros(4), np.full(4, size)))
    rtg = first_window(lake, Tokenizer.fit(lake, **options), length=4)["rtg_total"]
    assert rtg.tolist() == pytest.approx(expected)


def test_returns_of_zero_and_those_of_compat_are_divided_by_one(tmp_path):
    rewards = {"none": np.zeros(3), "cancelled": np.float32([0.1, 0.2, -0.3]), "energy": np.full(3, 0.125)}
    lake = lake_of(tmp_path, episode(3, rewards=rewards))
    assert Tokenizer.fit(lake).return_scales == {"energy": 0.375, "none": 1, "cancelled": 1}
    assert Tokenizer.compat(lake).return_scales == {"energy": 1, "comfort": 1}


@pytest.mark.parametrize("options", [{}, {"gamma": 0.9}, {"rtg_horizon": 5}])
def test_a_target_is_what_one_episode_of_the_fit_reached(sample, tmp_path, options):
    Tokenizer.fit(sample, **options).save(tmp_path / "tokens.json")
    tokenizer, warehouse = Tokenizer.load(tmp_path / "tokens.json"), sample.filter("building = 'warehouse'")
    for lake, obs_keys in ((sample, None), (warehouse, in_order(warehouse)[0].obs_keys)):
        ranked = sorted(lake, key=lambda item: (item.rewards["total"].sum(dtype=float), item.id))
        for quantile in (0, 0.333, 0.9, 1):
            item = ranked[round(quantile * (len(ranked) - 1))]
            weights = options.get("gamma", 1.0) ** np.arange(options.get("rtg_horizon", len(item)))
            expected = {name: item.rewards[name][: len(weights)] @ weights for name in ("energy", "comfort")}
            assert tokenizer.target_return(quantile, obs_keys=obs_keys) == pytest.approx(expected)


def test_a_target_from_many_episodes_is_that_of_like(tmp_path):
    lake = lake_of(tmp_path, Episode(np.zeros(1500), np.zeros(1500), np.arange(1500.0))).cut(1)
    tokenizer = Tokenizer.fit(lake)
    assert tokenizer.target_return(0.9) == tokenizer.target_return(0.9, like=lake) == {"total": 1349}


def test_a_target_comes_from_an_episode_that_has_all_objectives(tmp_path):
    both = episode(2, rewards={"energy": [-1, -1], "comfort": [-2, -2]})
    lake = lake_of(tmp_path, both, episode(2, rewards={"energy": [0, -1]}), episode(2, rewards=None))
    assert Tokenizer.fit(lake).target_return(1) == {"energy": -2, "comfort": -4}
