from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest import Fragmenter, Recorder, record_env
from trajlake.loader import FragmentBuffer, FragmentDataDict
from trajlake.query import Lake
from trajlake.schema import DataError, StepRecord

from support import vector_options


def record(t, worker="w", session="s", **changes):
    """Step t of a worker whose episodes are four steps long."""
    obs = {"x": np.array([t, 0.5]), "deep": {"image": np.full((2, 2), t, np.uint8)}}
    plain = StepRecord(
        worker, obs, [np.array([t])], {"a": t}, t - 1, t > 0 and t % 4 == 0, False, t // 3, f"e{t // 4}", session
    )
    return replace(plain, **changes)


def fragments(count, **options):
    fragmenter = Fragmenter(3)
    return [pair for t in range(3 * count + 1) if (pair := fragmenter.push(record(t, **options)))]


@given(st.integers(1, 5), st.lists(st.sampled_from("ab"), max_size=40))
def test_fragments_of_interleaved_workers(length, turns):
    fragmenter, steps = Fragmenter(length), dict.fromkeys("ab", 0)
    for worker in turns:
        t, steps[worker] = steps[worker], steps[worker] + 1
        pushed = record(t, worker)
        result = fragmenter.push(pushed)
        pushed.obs["x"][:] = pushed.state[0][:] = -1
        assert (result is not None) == (t > 0 and t % length == 0)
        if result:
            (fragment, metadata), times = result, list(range(t - length, t))
            assert (
                fragment.obs["x"][:, 0].tolist() == fragment.action["a"].tolist() == fragment.reward.tolist() == times
            )
            assert fragment.next_done.tolist() == [step % 4 == 3 for step in times]
            assert fragment.first.tolist() == [step > 0 and step % 4 == 0 for step in times]
            assert (fragment.next_obs["x"][0], fragment.in_state[0][0], fragment.obs["deep"]["image"].dtype) == (
                t,
                times[0],
                np.uint8,
            )
            assert fragment.episode_uuids == [f"e{step // 4}" for step in times]
            assert (metadata.model_version, metadata.worker_uuid, metadata.fid_in_worker) == (
                times[0] // 3,
                worker,
                t // length - 1,
            )


def test_a_new_session_drops_the_partial_fragment():
    fragmenter = Fragmenter(2)
    results = [fragmenter.push(record(t, session=session)) for t, session in enumerate("aabbb")]
    assert (
        results[:4] == [None] * 4 and results[4][0].action["a"].tolist() == [2, 3] and results[4][1].session_id == "b"
    )


def test_a_fragment_checks_its_lengths_and_prints_a_summary(capsys):
    ((fragment, _),) = fragments(1)
    with pytest.raises(DataError, match=r"'obs.x' has 2 rows"):
        replace(fragment, obs={"x": np.zeros(2)})
    fragment.print()
    assert "3 steps" in (text := capsys.readouterr().out) and "obs.deep.image uint8[3, 2, 2]" in text


def held(buffer):
    return sorted(fragment.fid_in_worker for fragment in buffer.sample(len(buffer)))


def test_a_fragment_buffer_bounds_size_staleness_reuse_and_session():
    pairs = fragments(6)
    buffer = FragmentBuffer(3, max_reuse=2)
    assert all(buffer.add(*pair) for pair in pairs) and not any(buffer.add(*pair) for pair in pairs)
    assert held(buffer) == held(buffer) == [3, 4, 5] and len(buffer) == 0
    buffer = FragmentBuffer(9, max_staleness=2)
    assert [buffer.add(*pairs[n]) for n in (1, 3, 4, 0)] == [True, True, True, False] and held(buffer) == [3, 4]
    buffer.set_model_version(6)
    assert held(buffer) == [4]
    assert buffer.add(*fragments(1, session="next")[0]) and not buffer.add(*pairs[5]) and held(buffer) == [0]


def test_format_batch_stacks_nested_data_on_a_device():
    batch = [fragment for fragment, _ in fragments(2)]
    data = FragmentDataDict({f.index: {"value": f.reward, "deep": {"state": [torch.ones(2), f.first]}} for f in batch})
    stacked = data.format_batch(batch[::-1], "cpu")
    assert stacked["value"].tolist() == [[3, 4, 5], [0, 1, 2]] and [x.shape for x in stacked["deep"]["state"]] == [
        (2, 2),
        (2, 3),
    ]
    assert data.format_batch(batch, torch.device("meta"))["deep"]["state"][1].is_meta


def test_a_recorder_aligns_rows_and_keeps_unfinished_episodes(tmp_path):
    with Recorder(tmp_path, labels={"policy": "p"}) as recorder:
        for t in range(7):
            for worker in "ab":
                recorder.push(record(t, worker, final_obs=record(99).obs if worker == "a" else None))
    lake = Lake(tmp_path)
    assert len(lake) == 4 and lake.sql("SELECT MAX(extra_model_version) FROM steps").item() == 1
    for item in lake:
        times = [0, 1, 2, 3] if item.labels["episode_uuid"] == "e0" else [4, 5]
        assert item.obs[:, 0].tolist() == item.actions[:, 0].tolist() == item.rewards["total"].tolist() == times
        assert (item.terminated, item.labels["model_version"], item.labels["session_id"]) == (
            times[0] == 0,
            times[0] // 3,
            "s",
        )
        final = 6 if times[0] else 99 if item.labels["worker_uuid"] == "a" else None
        assert (item.final_obs[0] if item.final_columns else None) == final


def test_a_bad_episode_is_refused_and_recording_goes_on(tmp_path):
    with Recorder(tmp_path) as recorder:
        for t in range(4):
            recorder.push(record(t, last_reward=np.nan))
        with pytest.raises(DataError, match="'e0' was not recorded"):
            recorder.push(record(4))
        for t in range(5, 9):
            recorder.push(record(t))
    assert [item.rewards["total"].tolist() for item in Lake(tmp_path)] == [[4, 5, 6, 7]]


def with_dicts():
    env = gym.make("CartPole-v1")
    space = gym.spaces.Dict(cart=gym.spaces.Box(-np.inf, np.inf, (4,)), side=gym.spaces.Discrete(2))
    return gym.wrappers.TransformObservation(env, lambda obs: {"cart": obs, "side": int(obs[0] > 0)}, space)


@pytest.mark.parametrize(
    "make", [lambda: gym.make("Pendulum-v1", max_episode_steps=9), lambda: gym.make("Blackjack-v1"), with_dicts]
)
def test_a_recorded_environment_gives_back_what_happened(tmp_path, make):
    env, expected = record_env(make(), tmp_path), []
    env.action_space.seed(0)
    for seed in range(3):
        rows, done = [env.reset(seed=seed)[0]], False
        actions, rewards = [], []
        while not done:
            actions.append(env.action_space.sample())
            obs, reward, terminated, truncated, _ = env.step(actions[-1])
            rows.append(obs), rewards.append(reward)
            done = terminated or truncated
        flat = [np.hstack(list(row.values()) if isinstance(row, dict) else row).tolist() for row in rows]
        expected.append((flat, np.ravel(actions).tolist(), rewards, terminated))
    env.close()
    lake = Lake(tmp_path)
    found = [
        ([*e.obs.tolist(), e.final_obs.tolist()], e.actions.ravel().tolist(), e.rewards["total"].tolist(), e.terminated)
        for e in lake
    ]
    assert sorted(found) == sorted(expected) and len(lake.layouts) == 1


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_vector_autoreset_never_enters_an_episode(tmp_path, mode):
    env = record_env(gym.vector.SyncVectorEnv([with_dicts] * 3, **vector_options(mode)), tmp_path)
    env.action_space.seed(0)
    env.reset(seed=0)
    earned = endings = 0
    for _ in range(70):
        _, rewards, terminations, _, _ = env.step(env.action_space.sample())
        earned, endings = earned + rewards.sum(), endings + terminations.sum()
        if mode == "Disabled" and terminations.any():
            env.reset(options={"reset_mask": terminations})
    env.close()
    episodes, physics = list(Lake(tmp_path)), gym.make("CartPole-v1").unwrapped
    assert sum(map(len, episodes)) == earned and sum(item.terminated for item in episodes) == endings > 3
    for item in episodes:
        physics.reset()
        for obs, action, following in zip(item.obs, item.actions, [*item.obs[1:], item.final_obs], strict=True):
            physics.state = obs[:4]
            np.testing.assert_allclose(physics.step(int(action[0]))[0], following[:4], atol=1e-5)
