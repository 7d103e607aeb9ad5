import gymnasium
import numpy as np
import pytest

from reading import FLAT, OBS, lengths, pasted, read, warned
from support import vector_options


def cartpoles(mode):
    """Three environments' rows as a plain loop stores them, and the episodes as the environments count them."""
    env = gymnasium.make_vec("CartPole-v1", 3, "sync", vector_kwargs=vector_options(mode))
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(env) if mode == "NextStep" else env
    obs, rows, counted = env.reset(seed=0)[0], [], []
    for action in np.random.default_rng(0).integers(0, 2, (150, 3)):
        following, reward, terminated, truncated, info = env.step(action)
        rows.append((obs, following, action, reward, terminated, truncated))
        counted += info["episode"]["l"][info["_episode"]].tolist() if "episode" in info else []
        obs = following
    names = ("obs", "next_obs", "actions", "rewards", "terminations", "truncations")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)), counted


@pytest.mark.parametrize("left_out", ["", "next_obs"])
def test_gymnasium_s_reset_rows_are_no_steps(tmp_path, left_out):
    content, counted = cartpoles("NextStep")
    content.pop(left_out, None)
    episodes = read(tmp_path, content, time_axis=0)
    ended = [item for item in episodes if item.terminated]
    assert sorted(lengths(ended)) == sorted(counted) and all(item.rewards["total"].all() for item in episodes)
    fallen = [abs(item.final_obs[2]) > 0.209 for item in ended if item.final_obs is not None]
    assert all(fallen) and len(fallen) >= len(ended) - 3
    assert sum(lengths(pasted(tmp_path, "--format flat --time-axis 0"))) == 450


def test_resets_within_the_same_step_cost_no_row(tmp_path):
    assert sum(lengths(read(tmp_path, cartpoles("SameStep")[0], time_axis=0))) == 450


def test_a_first_reward_of_zero_is_a_doubt_and_no_reset_row(tmp_path):
    steps = np.arange(40) % 10
    content = {"obs": steps * 1.0, "actions": steps + 1, "rewards": steps * 1.0, "dones": steps == 9}
    episodes, warning = warned(tmp_path, content | {"rewards": np.r_[1, steps[1:]]}, match="kept as a step")
    assert lengths(episodes) == [10] * 4 and lengths(pasted(tmp_path, warning)) == [10, 9, 9, 9]


GOAL = FLAT | {"terminals": [0, 1, 1, 1, 0], "timeouts": [0, 0, 0, 1, 1]}


def test_a_goal_flag_ends_no_episode_unless_it_is_named(tmp_path):
    episodes, warning = warned(tmp_path, GOAL, match="goal flag")
    assert [(len(e), e.terminated, e.truncated) for e in episodes] == [(4, False, True), (1, False, True)]
    assert episodes[0].extras["terminals"].tolist() == [0, 1, 1, 1]
    assert lengths(pasted(tmp_path, warning)) == [2, 1, 1, 1]
    assert lengths(pasted(tmp_path, warning.partition("confirm")[2])) == [4, 1]


def test_one_step_episodes_are_warned_of(tmp_path):
    episodes, warning = warned(tmp_path, FLAT | {"dones": [0, 1, 1, 1, 1]}, match="most episodes have one step")
    assert lengths(episodes) == [2, 1, 1, 1] and lengths(pasted(tmp_path, warning)) == [5]


@pytest.mark.parametrize("has_next", [True, False])
def test_a_flag_that_comes_a_row_late(tmp_path, has_next):
    obs = np.arange(16) % 4 + np.arange(16) // 4 * 100.0
    content = {"obs": obs, "actions": obs + 1, "dones": (obs % 100 == 0) & (obs > 0)}
    episodes, warning = warned(tmp_path, content | ({"next_obs": obs + 1} if has_next else {}), match="first row")
    assert (
        lengths(episodes) == ([4] * 4 if has_next else [5, 4, 4, 3]) and lengths(pasted(tmp_path, warning)) == [4] * 4
    )


def test_a_flag_that_the_next_observation_runs_past(tmp_path):
    content = FLAT | {"dones": [1, 0, 1, 0, 0], "next_obs": OBS + np.array([[2], [2], [50], [2], [2]])}
    episodes, warning = warned(tmp_path, content, match="runs on into the following row")
    assert lengths(episodes) == [1, 2, 2] and lengths(pasted(tmp_path, warning)) == [3, 2]


def test_a_reset_inside_a_stored_episode_leaves_its_flag_to_the_last_piece(tmp_path):
    item = FLAT | {"next_obs": OBS + np.array([[2], [50], [2], [2], [2]]), "terminated": True}
    episodes, warning = warned(tmp_path, [item], ".pkl", match="taken for a reset")
    assert [(len(e), e.terminated, e.final_obs[0]) for e in episodes] == [(2, False, 52), (3, True, 10)]
    assert lengths(pasted(tmp_path, warning, ".pkl")) == [5]
