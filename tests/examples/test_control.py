"""The control example with toy buildings in place of EnergyPlus. test_sinergym.py has the real ones."""

import functools
import importlib
from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from trajlake.loader import Samples, WindowDataset
from trajlake.query import Lake
from trajlake.schema import Episode

from support import ROOT, assert_same, lake_of

WEEK = 672
MODULES = ["buildings", "controllers", "weeks", "record", "views", "train", "policy", "results", "run"]


class Toy:
    """At 0 °C outdoors, zones lose 2 to 3% of their warmth a step. Each has a heater that gives 1 K for a kWh."""

    def __init__(self, building, step):
        inside, heat, self.kwh, self.kelvin_hours = np.full(len(building.zones), 20.0), np.zeros(1), 0.0, 0.0
        for steps in range(WEEK + 1):
            day, quarter = divmod(steps, 96)  # From Saturday. An observation sums up the quarter that ends with it.
            people = building.opens * 4 <= quarter < building.closes[(day + 5) % 7] * 4
            self.kwh += heat.sum()
            self.kelvin_hours += np.maximum(20 - inside, 0).sum() * people / 4
            readings = [value for temperature in inside for value in (temperature, people)]
            meters = [heat.sum() * 3.6e6 / len(building.meters)] * len(building.meters)
            setpoints = step([building.hours_to_open((120 + (steps + 1) / 4) % 168), 0, *readings, *meters])
            inside *= np.linspace(0.98, 0.97, len(inside))
            heat = np.clip(setpoints[::2] - inside, 0, 1)
            inside += heat


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/control")
        found = SimpleNamespace(**{name: importlib.import_module(name) for name in MODULES}, truth={})

        def simulate(period, step):
            found.toy = Toy(found.buildings.BUILDINGS[period.building], step)

        patch.setattr(found.record, "simulate", simulate)
        found.period = lambda building: found.weeks.Period(building, "toy", date(1991, 1, 5), 1)
        found.lake, schedule = tmp_path_factory.mktemp("control") / "lake", found.controllers.Schedule
        found.always_on = str(found.controllers.ALWAYS_ON)
        family = {f"lead {lead}": schedule(lead) for lead in (0, 5, 6)} | {found.always_on: schedule(setback=0)}
        for building in ("shop", "warehouse"):
            for name, controller in family.items():
                found.record.record(found.lake, found.period(building), controller, {"kind": "teacher", "policy": name})
                found.truth[building, name] = found.toy.kwh, found.toy.kelvin_hours
        found.zones = found.run.training_data(found.lake)
        found.tokenizer = found.train.fit_tokenizer(found.zones)
        yield found


def test_the_views_score_what_the_building_counted(example):
    weeks = example.views.weeks_of(Lake(example.lake)).episodes()
    assert len(weeks) == 8 and example.truth["shop", "lead 5"][1] == 0 < example.truth["shop", "lead 0"][1]
    for building, name, energy, comfort in weeks["building", "policy", "return_energy", "return_comfort"].rows():
        assert (-energy, -comfort) == pytest.approx(example.truth[building, name], abs=1e-2)


def test_the_zones_of_the_cheapest_comfortable_runs_are_drawn_as_often_in_each_building(example):
    zones = example.zones.episodes()
    assert set(zones["policy"]) == {"lead 5", "lead 6"} and (zones["building"] == "warehouse").mean() == 1 / 6
    batch = next(iter(WindowDataset(example.zones, example.tokenizer, length=2, batch_size=2000, seed=0)))
    assert (zones["building"].gather(batch["episode"].numpy()) == "warehouse").mean() == pytest.approx(0.5, abs=0.05)


def test_an_early_start_follows_the_weather_and_minds_the_zone_that_was_cold(example):
    def heating(outdoors):
        act = example.controllers.EarlyStart(0.5, 0, caution=0.25)(example.period("shop"))
        readings = {f"zone_{n}_temperature": 16 if n == 1 else 21 for n in range(1, 6)}
        act(readings | {"hours_to_open": 0, "outdoor_temperature": outdoors})  # A kelvin-hour too cold.
        return act(readings | {"hours_to_open": 2, "outdoor_temperature": outdoors})[:2, 0].tolist()

    assert [heating(outdoors) for outdoors in (-5, 4, 15)] == [[20.75, 20.5], [16.75, 16.5], [12, 12]]


def test_the_hours_until_opening_reach_over_the_weekend(example):
    shop, office = (example.buildings.BUILDINGS[name].hours_to_open for name in ("shop", "officegrid"))
    assert [shop(now) for now in (9.75, 10, 18.75, 19, 96 + 19)] == [0.25, 0, 0, 15, 63]
    assert [office(now) for now in (23.75, 24, 120 + 16.75, 120 + 17)] == [0, 6, 0, 37]


def test_only_what_is_not_wholly_recorded_is_run_again(example, tmp_path):
    def interrupted(period):
        set_points = iter([[20, 24]] * 5)
        return lambda obs: next(set_points)

    periods, recordings = [example.period("warehouse")], example.run.recordings
    assert len(recordings(example.lake, periods, "teacher", {"lead 5": None, "lead 7": None})) == 1
    with pytest.raises(StopIteration):
        recordings(tmp_path / "lake", periods, "teacher", {"stopped": interrupted})[0]()
    assert len(recordings(tmp_path / "lake", periods, "teacher", {"stopped": None})) == 1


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
    train.train(example.zones, example.tokenizer, tmp_path / "whole.pt", seed=1, steps=10)
    monkeypatch.setattr(train, "loss_of", loss_until_stopped)
    with pytest.raises(InterruptedError):
        train.train(example.zones, example.tokenizer, tmp_path / "resumed.pt", seed=1, steps=10)
    for _ in range(2):
        train.train(example.zones, example.tokenizer, tmp_path / "resumed.pt", seed=1, steps=10)
    whole, resumed = (
        train.load(example.tokenizer, tmp_path / name).state_dict() for name in ("whole.pt", "resumed.pt")
    )
    for again, first in zip(calls[:4] + calls[6:], unstopped, strict=True):
        assert_same(again, first)
    assert len(calls) == 6 + 6 and all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_a_policy_runs_a_building_that_it_never_saw_on_what_its_view_shows(example, tmp_path):
    tokenizer, checkpoint, period = example.tokenizer, tmp_path / "model.pt", example.period("5zone")
    example.train.train(example.zones, tokenizer, checkpoint, seed=0, steps=150)
    example.record.record(tmp_path / "lake", period, example.policy.Policy(tokenizer, checkpoint), {})
    learnt = example.toy
    example.record.record(tmp_path / "others", period, example.controllers.ALWAYS_ON, {})
    assert learnt.kwh < 0.9 * example.toy.kwh
    example.record.record(tmp_path / "others", period, example.controllers.Schedule(), {})
    assert learnt.kelvin_hours < example.toy.kelvin_hours / 5
    zones = example.views.zones_of(example.views.weeks_of(Lake(tmp_path / "lake")))
    batch = Samples(zones, tokenizer=tokenizer, length=example.train.LENGTH)[:]
    chosen = example.policy.median_bins(example.train.load(tokenizer, checkpoint)(batch))[:, -1]
    acted = batch["target_mask"][:, -1] > 0
    assert (chosen[acted] == batch["target_action_tokens"][:, -1][acted]).float().mean() > 0.999


def scored(folder, policy):
    """A winter and a summer week of each controller, as (discomfort, kWh)."""
    scores = {
        "a": [(0, 300), (0, 140)],
        "b": [(4, 220), (4, 120)],
        "c": [(20, 180), (4, 160)],
        "d": [(2, 290), (9, 200)],
    }
    episodes = []
    for name, weeks in (scores | {"seed 0": policy}).items():
        for season, (discomfort, kwh) in zip(["winter", "summer"], weeks, strict=True):
            labels = {"kind": "schedule" if name in scores else "learnt", "policy": name, "building": "shop"}
            labels |= {"climate": "toy", "season": season, "start": season, "first_step": 0}
            rewards = {"energy": [-kwh], "comfort": [-discomfort]}
            episodes.append(Episode([[float(len(episodes))]], [[0.0]], rewards, labels=labels))
    return lake_of(folder, *episodes)


def test_the_front_is_the_lower_hull_of_every_choice_of_a_schedule_for_each_season(example, tmp_path):
    weeks = scored(tmp_path, [(0, 1), (0, 1)])
    assert [point[:2] for point in example.results.front(weeks)] == [(0, 220), (2, 180), (4, 170), (12, 150)]
    assert [point[:2] for point in example.results.front(weeks, "climate")] == [(0, 220), (4, 170)]


def test_the_policy_is_set_against_the_front_at_its_own_discomfort(example, tmp_path):
    weeks = scored(tmp_path, [(5, 200), (0, 119.5)])
    found = example.results.against_front(weeks)
    # A quarter of the way from (2, 180) to (4, 170), at 5 kWh a kelvin-hour. The two weeks save 15 and 20.5 kWh.
    margin = 12.706 * 2.75 / 177.5 * 100
    assert (found["front"], found["more"], found["by seed"]) == (177.5, pytest.approx(-10), [-10])
    assert (found["low"], found["high"]) == pytest.approx((-10 - margin, -10 + margin), abs=0.01)
    example.results.report(weeks, tmp_path / "page.html")
    assert "shop: -10.0% energy" in (tmp_path / "page.html").read_text("utf-8")


def test_no_held_out_weather_or_building_is_trained_or_tuned_on(example):
    used, held_out = example.weeks.TRAINING + example.weeks.TUNING, example.weeks.HELD_OUT
    assert not {period.climate for period in used} & {period.climate for period in held_out}
    assert {period.building for period in held_out} - {period.building for period in used} == {"officegrid"}
    assert {period.start.weekday() for period in used + held_out} == {5}
