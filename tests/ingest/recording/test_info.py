import gymnasium as gym
import numpy as np
import pytest

from trajlake.ingest import record_env
from trajlake.query import Lake
from trajlake.schema import DataError

from support import vector_options

TERMS = {"energy": "energy_term", "comfort": "comfort_term"}


class Heated(gym.Env):
    """Three steps. As in Sinergym, a fourth then repeats the third, to say that the episode is over."""

    observation_space = action_space = gym.spaces.Box(0, 9, (1,))

    def __init__(self, repeats=True):
        self.repeats = repeats

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([0]), {"time_elapsed(hours)": 0.0}

    def step(self, action):
        self.steps += 1
        t = min(self.steps, 3)
        info = {"time_elapsed(hours)": t / 4, "energy_term": -t, "comfort_term": -0.5, "mode": "heat", "fan": {"on": t}}
        return np.float32([t]), 99.0, False, self.steps == 3 + self.repeats, info


class Named(Heated):
    observation_variables, action_variables = ["temperature"], ["setpoint"]


def assert_whole(item):
    assert item.obs.ravel().tolist() == [0, 1, 2] and item.final_obs.tolist() == [3] and item.truncated
    assert {name: values.tolist() for name, values in item.rewards.items()} == {
        "total": [-1.5, -2.5, -3.5],
        "energy": [-1, -2, -3],
        "comfort": [-0.5] * 3,
    }
    assert item.extras["mode"].tolist() == ["heat"] * 3 and item.extras["fan_on"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("rewards", [TERMS, lambda info: {name: info[key] for name, key in TERMS.items()}])
def test_objectives_and_extras_come_from_info_and_a_repeated_step_is_left_out(tmp_path, rewards, repeats):
    with record_env(Heated(repeats), tmp_path, rewards=rewards, extras=["mode", "fan"]) as env:
        env.reset()
        while not env.step([1])[3]:
            pass
    (item,) = Lake(tmp_path)
    assert_whole(item)


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_each_of_a_vector_of_environments_has_its_own_info(tmp_path, mode, repeats, as_list):
    envs = gym.vector.SyncVectorEnv([lambda: Heated(repeats), Heated], **vector_options(mode))
    envs = gym.wrappers.vector.DictInfoToList(envs) if as_list else envs
    with record_env(envs, tmp_path, rewards=TERMS, extras=["mode", "fan"]) as envs:
        envs.reset()
        for _ in range(9):
            envs.step(np.ones((2, 1), np.float32))
    finished = list(Lake(tmp_path).filter("truncated"))
    assert len(finished) >= 4 and envs.closed
    for item in finished:
        assert_whole(item)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rewards": {"energy": "energy"}}, "rewards: No key .*'energy'. Did you mean 'energy_term'"),
        ({"extras": "modes"}, "extras: No key .*Did you mean 'mode'"),
        ({"rewards": {"energy": "mode"}}, "'energy' needs one finite number in each step, not 'heat'"),
        ({"rewards": lambda info: 1.0}, "must give a dict"),
    ],
)
def test_what_info_lacks_is_named_at_the_first_step(tmp_path, options, message):
    with record_env(Heated(), tmp_path, **options) as env, pytest.raises(DataError, match=message):
        env.reset()
        env.step([1])


def test_the_steps_before_a_refused_one_are_kept_and_none_is_joined_to_them(tmp_path):
    with record_env(Heated(), tmp_path, rewards=lambda info: {"a": np.nan if info["energy_term"] == -2 else 1}) as env:
        env.reset()
        env.step([1])
        with pytest.raises(DataError, match="finite"):
            env.step([1])
        env.step([1])
    (item,) = Lake(tmp_path)
    assert (item.obs.tolist(), item.final_obs.tolist(), item.truncated) == ([[0]], [1], False)


def test_rewards_of_the_wrong_kind_are_refused_before_a_lake_is_made(tmp_path):
    with pytest.raises(TypeError, match="maps objectives to keys of info"):
        record_env(Heated(), tmp_path / "lake", rewards=["energy_term"])
    assert not (tmp_path / "lake").exists()


class Renamed(Named):
    observation_variables = ("humidity",)


def stacked_twice():
    return gym.wrappers.FlattenObservation(gym.wrappers.FrameStackObservation(Named(), 2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "options", "names"),
    [
        (lambda: gym.Wrapper(Named()), {}, {"temperature setpoint"}),
        (Named, {"obs_keys": ["mine"]}, {"mine setpoint"}),
        (stacked_twice, {}, {"0 1 setpoint"}),
        (lambda: gym.vector.SyncVectorEnv([Named, Renamed]), {}, {"temperature setpoint", "humidity setpoint"}),
        (lambda: gym.vector.AsyncVectorEnv([Heated]), {}, {"0 0"}),
    ],
)
def test_features_keep_the_environment_s_own_names(tmp_path, make, options, names):
    with record_env(make(), tmp_path, **options) as env:
        env.reset()
        env.step(env.action_space.sample())
    assert {" ".join(item.obs_keys + item.action_keys) for item in Lake(tmp_path)} == names
