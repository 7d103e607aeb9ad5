"""What is scored and what the policy sees, as views of the recorded steps."""

from pathlib import Path

import polars as pl
from controllers import hour_of_week
from weeks import STEPS_AN_HOUR, WEEK

from trajlake.query import Lake

LOW, HIGH = pl.col("low"), pl.col("high")  # The comfort band and the opening hours are labels of each episode.


def _rewards() -> dict[str, pl.Expr]:
    """An action shows in the next observation. In each of these buildings, people use all zones at the same hours."""
    zones = pl.col("^next_obs_zone_.*_temperature$")
    outside_band = pl.sum_horizontal((zones.clip(LOW, HIGH) - zones).abs())
    occupied = pl.max_horizontal(pl.col("^next_obs_zone_.*_people$")) > 0
    return {
        "reward_energy": -pl.sum_horizontal(pl.col("^next_obs_.*_joules$")) / 3.6e6,  # kWh
        "reward_comfort": -outside_band * occupied / STEPS_AN_HOUR,  # Kelvin-hours, summed over the zones.
    }


def _observations() -> dict[str, pl.Expr]:
    """They mean the same in every building and season."""
    clock = ("day_of_week", "hour", "zone_time_step_number", "daylight_savings_time_indicator")
    now = hour_of_week({key: pl.col(f"obs_{key}") for key in clock})
    day, hour, opens, closes, days = now // 24, now % 24, pl.col("opens"), pl.col("closes"), pl.col("open_days")
    zones = pl.col("^obs_zone_.*_temperature$")
    return {
        "obs_hours_to_open": pl.when((day < days) & (hour < closes)).then((opens - hour).clip(0, 12)).otherwise(12),
        "obs_open": ((day < days) & hour.is_between(opens, closes, "left")).cast(pl.Float32),
        "obs_coldest": pl.min_horizontal(zones) - LOW,
        "obs_warmest": pl.max_horizontal(zones) - HIGH,
        "obs_band": LOW,
        "obs_opens": opens,
        "obs_outdoor_lately": pl.col("obs_outdoor_temperature").rolling_mean(24 * STEPS_AN_HOUR, min_samples=1),
    }


OBSERVATIONS = _observations()
OFFSETS = {
    "action_heating_offset": pl.col("action_heating_setpoint") - LOW,
    "action_cooling_offset": pl.col("action_cooling_setpoint") - HIGH,
}
UNUSED = ["obs_zone_*", "obs_*_joules", "obs_month", "obs_day*", "action_*_setpoint"]


def weeks_of(path: Path) -> Lake:
    """An episode for each week, with the returns `energy` and `comfort`."""
    recorded = Lake(path).filter("length = planned")
    return recorded.with_columns(**_rewards(), **OBSERVATIONS, **OFFSETS).drop_columns(*UNUSED).cut(WEEK)


SAME_WEEK = ["building", "climate", "start", "first_step"]


def with_baseline(weeks: Lake) -> Lake:
    """Labels that set each week against the rule-based controller's, in the same building and weather."""

    def baseline(column: str) -> pl.Expr:
        return pl.col(column).filter(pl.col("policy") == "rule_based").first().over(SAME_WEEK)

    return weeks.with_labels(
        baseline_energy=baseline("return_energy"),
        saving=1 - pl.col("return_energy") / baseline("return_energy"),
        added_discomfort=baseline("return_comfort") - pl.col("return_comfort"),
    )


def curated(weeks: Lake) -> Lake:
    """The Pareto front of energy and comfort in each building and weather, among the comfortable weeks."""
    # The tolerance is not spent here: the policy needs it for weather that it has not seen.
    comfortable = with_baseline(weeks).filter(pl.col("added_discomfort") <= 0)
    return comfortable.pareto(["return_energy", "return_comfort"], within=SAME_WEEK)
