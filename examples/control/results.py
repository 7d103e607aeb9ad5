"""The policy against the front of the fixed schedules, on the same weeks and at the same discomfort."""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
import polars as pl
from plotly.subplots import make_subplots
from views import SAME_WEEK

from trajlake.query import Lake

LEARNT = pl.col("kind") == "learnt"
MEANS = {"discomfort": -pl.col("return_comfort").mean(), "kwh": -pl.col("return_energy").mean()}


class Point(NamedTuple):
    """Means a week, and the episodes that make them."""

    discomfort: float
    kwh: float
    episodes: list[str]


def front(weeks: Lake, each: str = "season") -> list[Point]:
    """The least energy for each discomfort, if a schedule is chosen in hindsight for each value of the label `each`.

    A line between two points is reached by using each on some of the days, so the front is convex.
    """
    rows, points = weeks.episodes().filter(~LEARNT), [Point(0, 0, [])]
    for group in rows.partition_by(each):
        share = len(group) / len(rows)
        choices = group.group_by("policy").agg("episode_id", **MEANS).select("discomfort", "kwh", "episode_id").rows()
        sums = [Point(p[0] + share * d, p[1] + share * kwh, p[2] + ids) for p in points for d, kwh, ids in choices]
        points = []
        for point in sorted(sums):
            if not points or point.kwh < points[-1].kwh:
                while len(points) > 1 and _price(points[-2], points[-1]) <= _price(points[-1], point):
                    points.pop()
                points.append(point)
    return points


def _price(left: Point, right: Point) -> float:
    """The kWh that a kelvin-hour less costs."""
    return (left.kwh - right.kwh) / (right.discomfort - left.discomfort)


def against_front(weeks: Lake, each: str = "season") -> dict[str, Any]:
    """Of one building. `more`, `low` and `high` are per cent of the front's energy, so below zero is better."""
    points, learnt = front(weeks, each), weeks.episodes().filter(LEARNT)
    discomfort, kwh = learnt.select(**MEANS).row(0)
    discomforts, energies, _ = zip(*points, strict=True)
    baseline = float(np.interp(discomfort, discomforts, energies))
    seeds = learnt.group_by("policy").agg(**MEANS).sort("policy")
    by_seed = 100 * (seeds["kwh"].to_numpy() / np.interp(seeds["discomfort"], discomforts, energies) - 1)

    # At the front's own price for comfort, a whole stretch of it costs the same. So the policy's mean difference
    # from the weeks of either end is that from the front. Beyond the front's ends, comfort has no price.
    end, price = points[0 if discomfort <= discomforts[0] else -1], 0.0
    for left, right in pairwise(points):
        if left.discomfort < discomfort <= right.discomfort:
            end, price = min(left, right, key=lambda point: abs(point.discomfort - discomfort)), _price(left, right)
    priced = weeks.with_columns(reward_total=pl.col("reward_energy") + price * pl.col("reward_comfort"))
    paired = priced.filter(LEARNT | pl.col("episode_id").is_in(end.episodes))
    saved = paired.compare("kind", baseline="schedule", within=SAME_WEEK).row(0, named=True)
    more, low, high = (-100 * saved[name] / baseline for name in ("difference", "high", "low"))
    figures = {"discomfort": discomfort, "kwh": kwh, "front": baseline, "more": more, "low": low, "high": high}
    return figures | {"by seed": by_seed.round(1).tolist()}


def picture(buildings: dict[str, Lake]) -> go.Figure:
    title = "{}: {more:+.1f}% energy against the front<br>(95% interval {low:+.1f} to {high:+.1f}%)"
    titles = [title.format(name, **against_front(weeks)) for name, weeks in buildings.items()]
    figure = make_subplots(1, len(buildings), subplot_titles=titles)
    for column, weeks in enumerate(buildings.values(), 1):
        means = weeks.episodes().group_by("kind", "policy").agg(**MEANS)
        for name, points, mode, color in (
            ("One schedule all year", means.filter(~LEARNT)["discomfort", "kwh"].rows(), "markers", "#b0b0b0"),
            ("Front, with a schedule for each comfort band", front(weeks), "lines", "#2a6fbb"),
            ("The policy, by seed", means.filter(LEARNT)["discomfort", "kwh"].rows(), "markers", "#d9772b"),
        ):
            x, y = ([point[axis] for point in points] for axis in (0, 1))
            figure.add_trace(
                go.Scatter(x=x, y=y, name=name, mode=mode, marker_color=color, showlegend=column == 1), 1, column
            )
        figure.update_xaxes(range=[0, 3 * means.filter(LEARNT)["discomfort"].max()], col=column)
    figure.update_xaxes(title="Discomfort (kelvin-hours a week)").update_yaxes(title="Energy (kWh a week)")
    return figure.update_layout(template="simple_white", legend={"orientation": "h", "y": -0.2}, margin={"t": 55})


def report(weeks: Lake, page: Path) -> None:
    names = weeks.episodes()["building"].unique().sort(descending=True)
    buildings = {name: weeks.filter(pl.col("building") == name) for name in names}
    rows = [
        {"building": name, "a schedule for each": words} | against_front(own, each)
        for name, own in buildings.items()
        for each, words in {"climate": "year", "season": "comfort band", "start": "fortnight"}.items()
    ]
    with pl.Config(tbl_cols=-1, tbl_width_chars=160, float_precision=1, tbl_hide_column_data_types=True):
        print("Means a week, and the % of energy that the policy uses more than the front, with its 95% interval:")
        print(pl.DataFrame(rows))
    picture(buildings).write_html(page)
    print(f"The picture is {page}")
