import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.schema import DataError

from reading import lengths, pasted, read, warned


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


def test_zeros_alone_are_a_guess_that_the_option_settles(tmp_path):
    content = {name: values for name, values in previous([3], 0.0).items() if name != "is_first"}
    episodes, warning = warned(tmp_path, content, match="--action-row next")
    assert_aligned(episodes, 3)
    assert_aligned(pasted(tmp_path, warning), 3)
    assert lengths(pasted(tmp_path, warning.partition("undo")[2])) == [4]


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


def test_an_action_named_as_the_previous_one_is_warned_of(tmp_path):
    content = previous([3], 9.0)
    content["prev_action"] = content.pop("action")
    _, warning = warned(tmp_path, content, match="led to its row", keys={"action": "prev_action"})
    assert_aligned(pasted(tmp_path, warning.replace("If so:", "--key action=prev_action")), 3)


def test_an_action_that_is_missing_throughout_is_called_empty(tmp_path):
    with pytest.raises(DataError, match="'action' is empty in every row"):
        read(tmp_path, {"obs": [1, 2, 3], "action": [np.nan] * 3})
