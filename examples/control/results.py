"""Choosing the schedule to beat, and setting all controllers side by side."""

import polars as pl
from controllers import SCHEDULES
from views import SAME_WEEK, with_baseline
from weeks import Period

from trajlake.query import Lake

TOLERANCE = 1.0
"""Kelvin-hours of discomfort a week that may be added to the rule-based controller's."""


def similar(weeks: Lake, period: Period) -> Lake:
    """The training weeks of this season in this building, or in all buildings if it has none."""
    season = weeks.filter(pl.col("season") == period.season)
    building = season.filter(pl.col("building") == period.building)
    return building if len(building) else season


def best_schedule(weeks: Lake, period: Period) -> str:
    """The one that saved the most in similar training weeks, of those that were comfortable enough on average."""
    scores = with_baseline(similar(weeks, period)).episodes().filter(pl.col("policy").is_in(list(SCHEDULES)))
    means = scores.group_by("policy").agg(pl.col("saving", "added_discomfort").mean())
    return means.sort(pl.col("added_discomfort").clip(TOLERANCE), -pl.col("saving"))["policy"][0]


def side_by_side(weeks: Lake) -> pl.DataFrame:
    """Means a week, and the least and greatest over the seeds."""
    rows = with_baseline(weeks).episodes()
    rows = pl.concat([rows, rows.with_columns(season=pl.lit("both"))])
    case = ["building", "season", "policy"]
    seeds = rows.group_by(*case, "seed").agg(
        kwh=-pl.col("return_energy").mean(),
        saving=100 * (1 - pl.col("return_energy").sum() / pl.col("baseline_energy").sum()),
        discomfort=-pl.col("return_comfort").mean(),
        added=pl.col("added_discomfort").mean(),
    )
    spread = [
        pl.format("{} to {}", pl.col(n).min().round(1), pl.col(n).max().round(1)).alias(f"{n} by seed")
        for n in ("saving", "added")
    ]
    return seeds.group_by(case).agg(pl.col("kwh", "saving", "discomfort", "added").mean(), *spread).sort(case)


def print_results(weeks: Lake) -> None:
    with pl.Config(
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=160,
        float_precision=1,
        tbl_formatting="ASCII_MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
    ):
        print("A week's energy (kWh, % saved) and discomfort (kelvin-hours, and those added to rule_based's):")
        print(side_by_side(weeks))
        for building in sorted(weeks.episodes()["building"].unique()):
            for baseline, others in (
                ("rule_based", "TRUE"),
                ("schedule", "policy <> 'rule_based'"),
                ("all data", "policy IN ('all data', 'curated')"),
            ):
                print(f"\n{building}, against {baseline}. A positive difference is better:")
                chosen = weeks.filter(pl.col("building") == building).filter(others)
                print(chosen.compare("policy", baseline=baseline, within=SAME_WEEK))
