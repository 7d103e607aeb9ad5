import gymnasium
import numpy as np
import pytest

from trajlake.ingest import ingest, tasks

from reading import FLAT, OBS, lengths, read, read_all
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
    assert ingest(tmp_path / "data.npz", tmp_path / "kept", format="flat", time_axis=0).steps == 450


def test_resets_within_the_same_step_cost_no_row(tmp_path):
    assert sum(lengths(read(tmp_path, cartpoles("SameStep")[0], time_axis=0))) == 450


def test_a_first_reward_of_zero_is_no_reset_row_where_the_observation_leaps_before_it(tmp_path):
    steps = np.arange(40) % 10
    content = {"obs": steps * 1.0, "actions": steps + 1, "rewards": np.r_[1, steps[1:]], "dones": steps == 9}
    assert lengths(read(tmp_path, content)) == [10] * 4


def test_reset_rows_add_up_over_files_with_one_end_each(tmp_path):
    def rows(start):
        obs = np.r_[0:5, 20:23] + start
        return {"obs": obs, "actions": obs + 1, "rewards": [0, 0, 0, 1, 0, 0, 0, 0], "terminals": np.arange(8) == 3}

    assert lengths(read_all(tmp_path, map(rows, range(4)))) == [4, 3] * 4


GOAL = FLAT | {"terminals": [0, 1, 1, 1, 0], "timeouts": [0, 0, 0, 1, 1]}


def test_a_goal_flag_ends_no_episode_unless_it_is_named(tmp_path):
    episodes = read(tmp_path, GOAL)
    assert [(len(e), e.terminated, e.truncated) for e in episodes] == [(4, False, True), (1, False, True)]
    assert episodes[0].extras["terminals"].tolist() == [0, 1, 1, 1]
    assert ingest(tmp_path / "data.npz", tmp_path / "named", keys={"terminated": "terminals"}).added == 4


def test_next_observations_tell_a_goal_from_episodes_of_one_step(tmp_path):
    flagged = FLAT | {"dones": [0, 1, 1, 1, 1]}
    files = [flagged | {"next_obs": OBS + 2}, flagged | {"next_obs": OBS + np.array([[2], [9], [9], [9], [9]])}]
    assert lengths(read_all(tmp_path, files)) == [5, 2, 1, 1, 1]


LATE = np.arange(16) % 4 + np.arange(16) // 4 * 100.0


@pytest.mark.parametrize("sign", [{}, {"next_obs": LATE + 1}, {"step": LATE % 100}, {"episode": LATE // 100}])
def test_flags_that_come_a_row_late_are_moved_back(tmp_path, sign):
    obs = LATE if len(sign.keys() - {"next_obs"}) == 0 else np.arange(16.0)
    content = {"obs": obs, "actions": LATE + 1, "terminated": np.isin(LATE, [100, 200, 300])}
    episodes = read(tmp_path, content | sign)
    assert [(len(item), item.terminated) for item in episodes] == [(4, True)] * 3 + [(4, False)]


def test_late_flags_add_up_over_files_with_one_each(tmp_path):
    files = [{"obs": LATE[:7] + n, "actions": LATE[:7] + 1, "dones": LATE[:7] == 100} for n in range(3)]
    assert lengths(read_all(tmp_path, files)) == [4, 3] * 3


@pytest.mark.parametrize(
    "flags",
    [
        {"not_done": [1, 1, 0, 1, 1]},
        {"nonterminals": [True, True, False, True, True]},
        {"masks": [1, 1, 0, 1, 1], "dones_float": [0, 0, 1, 0, 1]},
        {"masks": [1, 1, 0, 1, 1], "next_obs": OBS + np.array([[2], [2], [50], [2], [2]])},
        {"done": [0] * 5, "terminated": [0] * 5, "next/done": [0, 0, 1, 0, 0]},
        {"next.is_terminal": [0, 0, 1, 0, 0]},
    ],
)
def test_other_ways_to_flag_a_termination(tmp_path, flags):
    assert [(len(item), item.terminated) for item in read(tmp_path, FLAT | flags)] == [(3, True), (2, False)]


def done_after(*sizes, start=0):
    steps = np.arange(sum(sizes)) + 1.0
    return {"obs": steps + start, "actions": steps, "rewards": steps, "dones": np.isin(steps, np.cumsum(sizes))}


@pytest.mark.parametrize("in_one_file", [True, False])
@pytest.mark.parametrize(
    ("sizes", "limit"),
    [
        ([20] * 6, 20),
        ([20, 20, 20, 20, 7, 12, 20], 20),
        ([20, 20, 20, 20, 20, 25], None),
        ([17, 18, 19, 20, 20, 20, 19], None),
        ([20], None),
    ],
)
def test_dones_at_one_greatest_length_are_a_time_limit(tmp_path, sizes, limit, in_one_file):
    files = [done_after(*sizes)] if in_one_file else [done_after(size, start=n) for n, size in enumerate(sizes)]
    endings = [(len(item), item.terminated, item.truncated) for item in read_all(tmp_path, files)]
    assert endings == [(size, size != limit, size == limit) for size in sizes]


def test_files_of_one_length_do_not_all_wait_for_a_second_pass(tmp_path, monkeypatch):
    opened, blocks_of = [], tasks.blocks_of
    monkeypatch.setattr(tasks, "blocks_of", lambda *args: opened.append(1) or blocks_of(*args))
    read_all(tmp_path, [done_after(20, start=n) for n in range(30)])
    assert len(opened) == 31


def test_a_reset_inside_a_stored_episode_leaves_its_flag_to_the_last_piece(tmp_path):
    item = FLAT | {"next_obs": OBS + np.array([[2], [50], [2], [2], [2]]), "terminated": True}
    episodes = read(tmp_path, [item], ".pkl")
    assert [(len(e), e.terminated, e.final_obs[0]) for e in episodes] == [(2, False, 52), (3, True, 10)]


def test_shuffled_transitions_are_each_an_episode(tmp_path):
    content = {name: values[[3, 0, 2, 4, 1]] for name, values in (FLAT | {"next_obs": OBS + 2}).items()}
    assert [(item.final_obs - item.obs[0]).tolist() for item in read(tmp_path, content)] == [[2, 2]] * 5
