import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import lengths, read, read_all, write


def runs(*sizes):
    """Observations, actions and rewards of each episode. An action is its observation plus a half."""
    for number, size in enumerate(sizes, 1):
        obs = 100.0 * number + np.arange(size + 1)
        yield obs, obs[:-1] + 0.5, -obs[:-1]


def previous(sizes, filler):
    """As written by a tool whose rows hold the action and reward that led to the observation."""
    parts = [(o, np.r_[filler, a], np.r_[filler, r], np.arange(len(o)) == 0) for o, a, r in runs(*sizes)]
    return dict(
        zip(("obs", "action", "reward", "is_first"), map(np.concatenate, zip(*parts, strict=True)), strict=True)
    )


def assert_aligned(episodes, *sizes):
    assert lengths(episodes) == list(sizes)
    for item, (obs, actions, rewards) in zip(episodes, runs(*sizes), strict=True):
        assert [*item.obs[:, 0], item.final_obs[0]] == obs.tolist()
        assert (item.actions[:, 0].tolist(), item.rewards["total"].tolist()) == (actions.tolist(), rewards.tolist())


@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=4),
    st.sampled_from([0.0, np.nan]),
    st.sampled_from([".npz", ".parquet"]),
)
def test_a_filler_row_shows_that_actions_lie_in_the_next(tmp_path_factory, sizes, filler, suffix):
    assert_aligned(read(tmp_path_factory.mktemp("rows"), previous(sizes, filler), suffix), *sizes)


def test_rows_without_an_action_cut_where_nothing_else_does(tmp_path):
    content = previous([3, 2], np.nan)
    content["terminated"] = np.where(content.pop("is_first"), np.nan, np.arange(7) == 6)
    episodes = read(tmp_path, content)
    assert_aligned(episodes, 3, 2)
    assert [item.terminated for item in episodes] == [False, True]


def test_a_batch_of_episodes_shows_its_time_axis_by_its_fillers(tmp_path):
    content = {name: values.reshape(2, 4, 1) for name, values in previous([3, 3], np.nan).items() if name != "is_first"}
    assert_aligned(read(tmp_path, content | {"reward": content["reward"][..., 0]}), 3, 3)


def test_extras_follow_the_observation_or_the_outcome(tmp_path):
    content = previous([3], 0.0) | {"physics": [1, 2, 3, 4], "discount": [1, 0.9, 0.8, 0], "power": [np.nan, 5, 6, 7]}
    (item,) = read(tmp_path, content)
    extras = {name: values.tolist() for name, values in item.extras.items()}
    assert extras == {"physics": [1, 2, 3], "discount": [0.9, 0.8, 0], "power": [5, 6, 7]} and item.terminated


def test_a_chunk_may_begin_in_the_middle_of_an_episode(tmp_path):
    episodes = read(tmp_path, {name: values[2:] for name, values in previous([4, 2], 0.0).items()})
    assert [(item.obs[:, 0].tolist(), item.actions[:, 0].tolist()) for item in episodes] == [
        ([102, 103], [102.5, 103.5]),
        ([200, 201], [200.5, 201.5]),
    ]


@pytest.mark.parametrize("filler", [0.0, np.nan])
def test_only_the_reward_may_lie_in_the_next_row(tmp_path, filler):
    content = previous([3, 2], filler)
    content |= {"action": np.roll(content["action"], -1), "is_last": np.roll(content["is_first"], -1)}
    assert_aligned(read(tmp_path, content), 3, 2)


def test_a_last_row_with_no_action_is_the_final_observation(tmp_path):
    content = previous([3, 2], np.nan)
    assert_aligned(read(tmp_path, content | {name: np.roll(content[name], -1) for name in ("action", "reward")}), 3, 2)


def test_exact_zeros_before_measured_actions_and_rewards_are_a_filler(tmp_path):
    assert_aligned(read(tmp_path, {name: v for name, v in previous([3], 0.0).items() if name != "is_first"}), 3)


def game(seed, *, filler, steps=60, marks=("is_first",)):
    """18 actions, and few rewards. Each observation holds the action that was taken from it, and the reward for it."""
    rng = np.random.default_rng(seed)
    actions, rewards = rng.integers(0, 18, steps + 1), (rng.random(steps + 1) < 0.1) * 1.0
    content = {"obs": np.c_[actions, rewards, rng.random(steps + 1)], "action": actions, "reward": rewards}
    if filler:
        content |= {"action": np.r_[0, actions[:-1]], "reward": np.r_[0, rewards[:-1]]}
    return content | dict.fromkeys(marks, np.arange(steps + 1) == 0)


def is_aligned(item):
    return np.array_equal(item.obs[:, :2], np.c_[item.actions, item.rewards["total"]])


@pytest.mark.parametrize("marks", [("is_first",), ()])
@pytest.mark.parametrize("filler", [True, False])
@pytest.mark.parametrize("packing", ["files", "groups", "items"])
def test_forty_episodes_of_one_writer_are_read_alike(tmp_path, marks, filler, packing):
    games = [game(seed, filler=filler, marks=marks) for seed in range(40)]
    assert any(content["action"][0] == content["reward"][0] == 0 for content in games)
    groups = {f"episode_{n}/{name}": values for n, content in enumerate(games) for name, values in content.items()}
    files, suffix = {"files": (games, ".npz"), "groups": ([groups], ".h5"), "items": ([games], ".pkl")}[packing]
    episodes = read_all(tmp_path, files, suffix)
    assert lengths(episodes) == [61 - filler] * 40 and all(map(is_aligned, episodes))


def test_a_new_file_is_judged_with_the_known_ones_beside_it(tmp_path):
    read_all(tmp_path, [game(seed, filler=True) for seed in range(5)])
    write(tmp_path / "in/new.npz", game(5, filler=True))
    assert ingest(tmp_path / "in", tmp_path / "lake").added == 1 and all(map(is_aligned, Lake(tmp_path / "lake")))


def test_two_writers_of_one_kind_are_each_read_in_their_own_way(tmp_path):
    shifted = previous([4], 0.0)
    plain = shifted | {"action": shifted["obs"] + 0.5, "reward": -shifted["obs"]}
    episodes = read_all(tmp_path, [shifted, plain])
    assert lengths(episodes) == [4, 5] and all(np.array_equal(e.actions, e.obs + 0.5) for e in episodes)


def test_where_chance_may_pass_one_writer_off_as_the_other_it_asks(tmp_path):
    with pytest.raises(DataError) as caught:
        read_all(tmp_path, [game(seed, filler=seed < 20) for seed in range(60)])
    (question,) = caught.value.report.questions
    assert len(question.files) + caught.value.report.files == 60 and all(map(is_aligned, Lake(tmp_path / "lake")))


def test_dreamer_v3_is_not_shifted_where_its_first_action_is_zero_by_chance(tmp_path):
    games = [game(seed, filler=False, steps=30) for seed in range(40)]
    for content in games:
        content |= {"reward": np.r_[0, content["reward"][:-1]], "is_last": np.arange(31) == 30}
        content["action"] = np.r_[content["action"][:-1], 0]
    assert any(content["action"][0] == 0 for content in games) and all(map(is_aligned, read_all(tmp_path, games)))


def test_robots_that_wait_before_they_move_have_no_filler(tmp_path):
    def waiting(steps):
        actions = np.r_[np.zeros(steps), np.linspace(0.1, 0.9, 30)]
        first, last = np.eye(len(actions))[[0, -1]]
        return {"obs": np.cumsum(actions) - actions, "action": actions, "reward": last, "is_first": first}

    assert lengths(read_all(tmp_path, map(waiting, range(1, 6)))) == [31, 32, 33, 34, 35]


def test_zeros_are_no_one_hot_action(tmp_path):
    content = game(0, filler=True, steps=9)
    content["action"] = np.eye(18)[content["action"]] * (np.arange(10) > 0)[:, None]
    assert lengths(read(tmp_path, content)) == [9]


@pytest.mark.parametrize(
    "steps", [{"action": range(9), "reward": range(9)}, {"action": [0, 3, 2] * 3, "reward": [0] * 9}]
)
def test_a_policy_that_always_begins_alike_has_no_filler(tmp_path, steps):
    assert lengths(read_all(tmp_path, [steps | {"obs": np.arange(9) + n} for n in range(12)])) == [9] * 12


def test_a_discrete_action_of_zero_is_no_filler(tmp_path):
    content = {"obs": range(6), "action": [0, 1, 0, 0, 1, 0], "reward": [0, 0, 1] * 2, "is_first": [1, 0, 0] * 2}
    assert lengths(read(tmp_path, content)) == [3, 3]


def test_the_option_shifts_rows_that_show_nothing_in_any_order(tmp_path):
    content = previous([3, 2], 9.0) | {"episode": [0, 0, 0, 0, 1, 1, 1], "step": [0, 1, 2, 3, 0, 1, 2]}
    shuffled = {name: np.array(values)[[2, 5, 0, 4, 3, 6, 1]] for name, values in content.items()}
    assert_aligned(read(tmp_path, shuffled, ".parquet", action_row="next"), 3, 2)


def test_a_missing_action_inside_an_episode_is_still_refused(tmp_path):
    content = previous([3, 2], np.nan)
    content["action"][2] = np.nan
    with pytest.raises(DataError, match="is nan in row 2"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "keys"), [("prev_action", {}), ("last_action", {}), ("previous_valve", {"action": "previous_valve"})]
)
def test_an_action_named_as_the_previous_one_is_shifted(tmp_path, name, keys):
    content = previous([3], 9.0)
    content[name] = content.pop("action")
    assert_aligned(read(tmp_path, content, keys=keys), 3)


def test_only_some_episodes_may_end_with_a_row_that_has_no_action(tmp_path):
    whole = {"obs": [1.0, 2, 3], "action": [1.0, 2, np.nan], "reward": [1.0, 2, np.nan]}
    episodes = read(tmp_path, [whole, {name: values[:2] for name, values in whole.items()}], ".pkl")
    assert [(len(item), item.final_obs is None) for item in episodes] == [(2, False), (2, True)]


def test_an_action_that_is_missing_throughout_is_called_empty(tmp_path):
    with pytest.raises(DataError, match="'action' is empty in every row"):
        read(tmp_path, {"obs": [1, 2, 3], "action": [np.nan] * 3})
