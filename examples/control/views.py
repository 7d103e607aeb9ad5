"""What is scored, which weeks are learnt from, and what a zone's policy sees, as views of the recorded steps."""

import polars as pl
from controllers import ALWAYS_ON, LAST_DAYS, LATELY
from weeks import STEPS_AN_HOUR, WEEK

from trajlake.query import Lake

LOW, HIGH = pl.col("low"), pl.col("high")  # The comfort band is a pair of labels.
SAME_WEEK = ["building", "climate", "start", "first_step"]
OFFSETS = ["heating_offset", "cooling_offset"]

PRICE = 0.15
"""What a kelvin-hour in each zone is worth, as a share of the energy of holding the band for an average week."""


def _scored(runs: Lake) -> Lake:
    """An action shows in the next observation. In each building, people use the zones at the same hours."""
    zones, people = pl.col("^next_obs_zone_.*_temperature$"), pl.col("^next_obs_zone_.*_people$")
    outside_band = pl.sum_horizontal((zones.clip(LOW, HIGH) - zones).abs())
    return runs.with_columns(
        reward_energy=-pl.sum_horizontal(pl.col("^next_obs_.*_joules$")) / 3.6e6,  # kWh
        reward_comfort=-outside_band * (pl.max_horizontal(people) > 0) / STEPS_AN_HOUR,  # Kelvin-hours of all zones.
    )


def weeks_of(runs: Lake) -> Lake:
    """An episode for each week of a building, with the returns `energy` and `comfort`."""
    return _scored(runs).cut(WEEK)


def best_runs(runs: Lake) -> Lake:
    """The controllers that did best in each building and weather. One price holds for all of a building's weather."""
    always_on = pl.col("return_energy").filter(pl.col("policy") == str(ALWAYS_ON)).mean().over("building")
    weekly_comfort = pl.col("return_comfort") / pl.col("zones") / (pl.col("length") / WEEK)
    scored = _scored(runs).with_labels(score=PRICE * weekly_comfort - pl.col("return_energy") / always_on)
    return scored.top_k(2, by="score", within=["building", "climate", "start"])


def zones_of(runs: Lake) -> Lake:
    """An episode for each zone, whose columns mean the same in every building and season."""
    until, indoors = pl.col("obs_hours_to_open"), pl.col("obs_temperature")

    def missed(kelvin: pl.Expr) -> pl.Expr:
        return ((kelvin.clip(0) * (until == 0)).rolling_sum(LAST_DAYS, min_samples=1) / STEPS_AN_HOUR).clip(0, 2)

    zones = runs.unstack("action_{zone}_heating_setpoint").with_columns(
        obs_open=(until == 0).cast(pl.Float32),
        obs_hours_to_open=until.log1p(),  # The last hours matter the most.
        obs_open_hours=pl.col("open_hours"),
        obs_band=LOW,
        obs_above_band=indoors - LOW,
        obs_too_cold=missed(LOW - indoors),
        obs_too_warm=missed(indoors - HIGH),
        obs_outdoor_lately=pl.col("obs_outdoor_temperature").rolling_mean(LATELY, min_samples=1),
        action_heating_offset=pl.col("action_heating_setpoint") - LOW,
        action_cooling_offset=pl.col("action_cooling_setpoint") - HIGH,
    )
    return zones.drop_columns("obs_temperature", "obs_people", "obs_*_joules", "action_*_setpoint", "reward_*")
