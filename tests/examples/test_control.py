"""The control example with a toy building in place of EnergyPlus. test_sinergym.py has the real one."""

import functools
import importlib
from datetime import date
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

from trajlake.loader import Samples

from support import ROOT, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*(reward_total is now|remains of the target)")

WEEK = 672
MODULES = ["buildings", "controllers", "weeks", "record", "views", "train", "policy", "results", "run"]


class Toy(gym.Env):
    """Two zones that cool by 0.5 K a step, or are heated by up to 1 K. People are in on weekdays, from 8 to 21."""

    observation_variables = (
        *("month", "day_of_month", "day_of_week", "hour", "zone_time_step_number", "daylight_savings_time_indicator"),
        *("outdoor_temperature", "zone_1_temperature", "zone_1_people", "zone_2_temperature", "zone_2_people"),
        "electricity_joules",
    )
    observation_space, action_space = gym.spaces.Box(-1e9, 1e9, (12,)), gym.spaces.Box(0, 40, (2,))

    def reset(self, *, seed=None, options=None):
        self.steps, self.inside, self.kwh, self.kelvin_hours = 0, 20.0, 0.0, 0.0
        return self.observed(0.0), {}

    def step(self, action):
        self.steps += 1
        heat = float(np.clip(action[0] - (self.inside - 0.5), 0, 1.5))
        self.inside += heat - 0.5
        obs = self.observed(heat)
        self.kwh += heat
        self.kelvin_hours += 2 * max(20 - self.inside, 0) * obs[8] / 4
        return obs, 0.0, False, self.steps == WEEK, {}

    def observed(self, kwh):
        day, quarter = divmod(self.steps, 96)  # From Saturday. An observation sums up the quarter that ends with it.
        people = 2 <= day < 7 and 8 * 4 <= quarter < 21 * 4
        clock = [1, 5 + day, (day + 6) % 7 + 1, quarter // 4, quarter % 4 + 1, 0]
        return np.float32([*clock, 0, self.inside, people, self.inside, people, kwh * 3.6e6])


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/control")
        found = SimpleNamespace(**{name: importlib.import_module(name) for name in MODULES}, toy=Toy())
        patch.setattr(found.record, "simulator", lambda period: found.toy)
        found.period, found.truth = found.weeks.Period("5zone", "toy", date(1991, 1, 5), 1), {}
        found.lake = tmp_path_factory.mktemp("control") / "lake"
        family = {name: found.controllers.FAMILY[name] for name in ("lead 0", "lead 2", "lead 4", "erratic")}
        for name, controller in (family | {"rule_based": lambda env, period: lambda obs: [20, 23.5]}).items():
            found.record.record(found.lake, found.period, controller, {"policy": name, "seed": 0})
            found.truth[name] = found.toy.kwh, found.toy.kelvin_hours
        found.all = found.views.weeks_of(found.lake)
        found.tokenizer = found.train.fit_tokenizer(found.all)
        yield found


def test_the_views_score_what_the_building_counted(example):
    rows = example.all.episodes().select("policy", "return_energy", "return_comfort").rows()
    assert len(rows) == 5 and example.truth["lead 2"][1] == 0 < example.truth["lead 0"][1]
    for name, energy, comfort in rows:
        assert (-energy, -comfort) == pytest.approx(example.truth[name], abs=1e-3)


def test_the_cheapest_comfortable_schedule_is_curated_and_is_the_one_to_beat(example):
    assert example.truth["lead 0"][0] <= example.truth["lead 2"][0] <= example.truth["lead 4"][0]
    assert set(example.views.curated(example.all).episodes()["policy"]) <= {"lead 2", "lead 4"}
    assert example.results.best_schedule(example.all, example.period) in ("lead 2", "lead 4")
    row = example.results.side_by_side(example.all).filter(policy="lead 0", season="both").row(0, named=True)
    assert row["saving"] == pytest.approx(
        100 * (1 - example.truth["lead 0"][0] / example.truth["rule_based"][0]), abs=1e-3
    )
    assert row["added"] == pytest.approx(example.truth["lead 0"][1])


def test_only_what_is_not_wholly_recorded_is_run_again(example, tmp_path):
    def interrupted(env, period):
        set_points = iter([[20, 24]] * 5)
        return lambda obs: next(set_points)

    assert example.run.recording(example.lake, example.period, None, "lead 2") == []
    with pytest.raises(StopIteration):
        example.run.recording(tmp_path / "lake", example.period, interrupted, "stopped")[0]()
    assert len(example.run.recording(tmp_path / "lake", example.period, None, "stopped")) == 1


def test_resumed_training_ends_exactly_as_an_uninterrupted_one(example, tmp_path, monkeypatch, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # As run.py does.
    train, real, calls, unstopped = example.train, example.train.loss_of, [], []

    def loss_of_whole(logits, batch):
        unstopped.append(batch)
        return real(logits, batch)

    def loss_until_stopped(*args):
        calls.append(args[1])
        if len(calls) == 6:
            raise InterruptedError
        return real(*args)

    monkeypatch.setattr(train, "SAVE_EVERY", 4)
    monkeypatch.setattr(train, "loss_of", loss_of_whole)
    train.train(example.all, example.tokenizer, tmp_path / "whole.pt", goals=None, seed=1, steps=10)
    monkeypatch.setattr(train, "loss_of", loss_until_stopped)
    with pytest.raises(InterruptedError):
        train.train(example.all, example.tokenizer, tmp_path / "resumed.pt", goals=None, seed=1, steps=10)
    for _ in range(2):
        train.train(example.all, example.tokenizer, tmp_path / "resumed.pt", goals=None, seed=1, steps=10)
    whole, resumed = (
        train.load(example.tokenizer, tmp_path / name).state_dict() for name in ("whole.pt", "resumed.pt")
    )
    for again, first in zip(calls[:4] + calls[6:], unstopped, strict=True):
        assert_same(again, first)
    assert len(calls) == 6 + 6 and all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_a_trained_policy_acts_on_what_its_view_shows_and_saves_energy(example, tmp_path):
    best, tokenizer, checkpoint = example.views.curated(example.all), example.tokenizer, tmp_path / "model.pt"
    example.train.train(best, tokenizer, checkpoint, goals=[], seed=0, steps=150)
    policy = example.policy.Policy(tokenizer, checkpoint, tokenizer.target_return(0.5, like=best))
    example.record.record(tmp_path / "lake", example.period, policy, {"policy": "curated"})
    assert (
        example.toy.kwh < example.truth["rule_based"][0] and example.toy.kelvin_hours < example.truth["lead 0"][1] / 10
    )
    batch = Samples(example.views.weeks_of(tmp_path / "lake"), tokenizer=tokenizer, length=example.train.LENGTH)[:]
    chosen = example.policy.median_bins(example.train.load(tokenizer, checkpoint)(batch))[:, -1]
    acted = batch["target_mask"][:, -1] > 0
    assert (chosen[acted] == batch["target_action_tokens"][:, -1][acted]).float().mean() > 0.995


def test_no_held_out_weather_or_building_is_trained_or_tuned_on(example):
    used, held_out = example.weeks.TRAINING + example.weeks.TUNING, example.weeks.HELD_OUT
    assert not {period.climate for period in used} & {period.climate for period in held_out}
    assert {period.building for period in held_out} - {period.building for period in used} == {"warehouse"}
    assert {period.start.weekday() for period in used + held_out} == {5}
