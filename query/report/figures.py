"""The report's figures. Each function gives a caption, which says where it samples, and a Plotly figure or None."""

import math
from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl
from plotly.subplots import make_subplots

from ...schema.arrays import Indices
from ...schema.errors import listing
from ..pareto import front
from ..selection import Selection
from .cameras import is_shown
from .population import Population
from .style import PALETTE, plain, styled
from .trends import trends

Figure = tuple[str, Any]

_MOST_POINTS = 3_000
_MOST_FRONT_POINTS = 100
_MOST_FEATURES = 25
_MOST_OBJECTIVES = 6
_NO_REWARDS = 'These episodes have no rewards. A view can define one: --with-columns "reward_NAME=SQL".'


def _spread_out(rows: Indices, most: int) -> Indices:
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(np.int64)]


def trade_off(population: Population) -> Figure:
    objectives, table = population.objectives[:2], population.table
    if not objectives:
        return _NO_REWARDS, None
    has_fronts = len(objectives) == 2
    x = population.returns(objectives[0]) if has_fronts else table["length"].to_numpy().astype(float)
    y = population.returns(objectives[-1])
    panels = population.panels
    columns = min(len(panels), 3 if len(panels) <= 9 else 4)
    lines = math.ceil(len(panels) / columns)
    figure = make_subplots(
        lines,
        columns,
        subplot_titles=[plain(name) for name in panels] if population.within else None,
        x_title=plain(population.axis(objectives[0]) if has_fronts else "length"),
        y_title=plain(population.axis(objectives[-1])),
        horizontal_spacing=0.06,
        vertical_spacing=0.3 / lines,
    )
    drawn = 0
    for number, rows in enumerate(panels.values()):
        place: dict[str, Any] = {"row": number // columns + 1, "col": number % columns + 1}
        members = {name: np.intersect1d(rows, group) for name, group in population.colours.items()}
        # The selection gets its own share of the points, so that a small one is shown whole.
        share = _MOST_POINTS // len(panels) // (1 + population.is_subset)
        shown = [_spread_out(rows[population.selected[rows] == flag], share) for flag in (True, False)]
        rivals = [(rows, "#6b7785")] if population.within else list(zip(members.values(), PALETTE, strict=False))
        for group, colour in rivals if has_fronts else ():
            best = front([x, y], group[~np.isnan(x[group] + y[group])])
            best = _spread_out(best[np.argsort(x[best])], _MOST_FRONT_POINTS)
            shown.append(best)
            line = {"color": colour, "width": 1.2, "shape": "vh"}
            figure.add_scatter(
                x=x[best], y=y[best], mode="lines", line=line, hoverinfo="skip", showlegend=False, **place
            )
        for (name, group), colour in zip(members.items(), PALETTE, strict=False):
            if len(points := np.intersect1d(group, np.concatenate(shown))):
                figure.add_trace(_points(population, points, x, y, name, colour), **place)
                drawn += len(points)
    # Traces of their own, or the legend would copy the hollow marker of a dropped episode.
    for name, colour in zip(map(plain, population.colours), PALETTE, strict=False):
        figure.add_scatter(x=[None], y=[None], mode="markers", name=name, legendgroup=name, marker_color=colour)
    figure.update_layout(legend_title_text=plain(population.color or ""), showlegend=population.color is not None)
    notes = [
        "Each point is an episode; hover for details.",
        f"Lines mark the Pareto front of each {listing(population.within or [population.color or 'lake'])} group."
        * has_fronts,
        f"Each {listing(population.within)} has a panel, since that explains most of the returns."
        * bool(population.within and not population.is_within_given),
        "Filled points are selected; hollow ones are dropped." * population.is_subset,
        "Returns are per step, since lengths differ." * population.per_step,
        f"These are the first two of {len(population.objectives)} objectives." * (len(population.objectives) > 2),
        f"These are the {len(panels)} largest of {len(population.groups):,} groups."
        * (len(panels) < len(population.groups)),
        f"A sample of {drawn:,} of {len(table):,} episodes is drawn; fronts are computed from all."
        * (drawn < len(table)),
    ]
    return " ".join(filter(None, notes)), styled(figure, 520 if lines == 1 else 250 * lines + 60)


def _points(population: Population, rows: Indices, x: Any, y: Any, name: str, colour: str) -> Any:
    names = [
        "episode_id",
        "source",
        "length",
        *(["start_time"] if "start_time" in population.table.columns else []),
        *(f"return_{o}" for o in population.objectives[:3]),
        *population.labels[:6],
    ]
    names = list(dict.fromkeys(names))
    details = population.table[names][rows].iter_rows()
    return go.Scatter(
        x=x[rows],
        y=y[rows],
        mode="markers",
        name=plain(name),
        legendgroup=plain(name),
        showlegend=False,
        marker={
            "color": colour,
            "size": 9 if len(population.table) < 500 else 5,
            "symbol": np.where(population.selected[rows], "circle", "circle-open").tolist(),
        },
        customdata=[[plain(value) for value in row] for row in details],
        hovertemplate="<br>".join(f"{plain(n)}: %{{customdata[{i}]}}" for i, n in enumerate(names)) + "<extra></extra>",
    )


def distributions(population: Population) -> Figure:
    objectives = population.objectives[:_MOST_OBJECTIVES]
    if not objectives:
        return _NO_REWARDS, None
    drawn = {name: rows[population.selected[rows]] for name, rows in population.panels.items()}
    panels = {name: rows for name, rows in drawn.items() if len(rows)}
    titles = [plain(f"{name}: " * bool(name) + population.axis(o)) for name in panels for o in objectives]
    boxes = [
        [
            (name, colour, both)
            for (name, group), colour in zip(population.colours.items(), PALETTE, strict=False)
            if len(both := np.intersect1d(rows, group))
        ]
        for rows in panels.values()
    ]
    if not boxes:
        return "No selected episode is in the largest groups.", None
    heights = [30 * len(line) for line in boxes]
    height = sum(heights) + 70 * (len(boxes) - 1)
    figure = make_subplots(
        len(boxes),
        len(objectives),
        subplot_titles=titles,
        shared_yaxes=True,
        row_heights=heights,
        vertical_spacing=70 / height if len(boxes) > 1 else 0,
    )
    for column, objective in enumerate(objectives, 1):
        values = population.returns(objective)
        for line, (name, colour, rows) in ((line, box) for line, own in enumerate(boxes, 1) for box in own):
            if len(kept := values[rows][np.isfinite(values[rows])]):
                marks = np.percentile(kept, [[0], [25], [50], [75], [100]]).tolist()
                box = dict(zip(("lowerfence", "q1", "median", "q3", "upperfence"), marks, strict=True))
                label = [f"{plain(name or 'all')} ({len(kept):,})"]
                figure.add_box(y=label, orientation="h", marker_color=colour, name="", **box, row=line, col=column)
    figure.update_layout(showlegend=False).update_yaxes(type="category")
    caption = "Quartiles and extremes of the selected episodes, with their number."
    caption += f" These are the first {len(objectives)} objectives." * (len(objectives) < len(population.objectives))
    caption += " These are the largest groups." * (len(population.panels) < len(population.groups))
    return caption, styled(figure, 120 + height)


def differences(population: Population, table: pl.DataFrame) -> Any:
    """Of a comparison's table."""
    label, objectives = table.columns[0], table["objective"].unique(maintain_order=True).head(_MOST_OBJECTIVES)
    colours = dict(zip(population.colours, PALETTE, strict=False))
    figure = make_subplots(
        1, len(objectives), subplot_titles=[plain(f"return_{o}") for o in objectives], shared_yaxes=True
    )
    for column, objective in enumerate(objectives, 1):
        rows = table.filter(pl.col("objective") == objective).head(_MOST_FEATURES)
        above, below = (rows["high"] - rows["difference"]).to_list(), (rows["difference"] - rows["low"]).to_list()
        figure.add_scatter(
            x=rows["difference"].to_list(),
            y=[plain(value) for value in rows[label]],
            error_x={"array": above, "arrayminus": below, "color": "#6b7785", "thickness": 1.2},
            mode="markers",
            marker={"size": 10, "color": [colours.get(value, PALETTE[-1]) for value in rows[label]]},
            name="",
            row=1,
            col=column,
        )
    figure.update_xaxes(rangemode="tozero", zerolinecolor="#1d2733", title_text="better than the baseline →")
    figure.update_layout(showlegend=False).update_yaxes(type="category")
    return styled(figure, 140 + 30 * min(table[label].n_unique(), _MOST_FEATURES))


def over_time(selection: Selection, episode: str) -> Figure:
    selection = selection.only([episode])
    (layout,), source = selection.layouts.values(), selection.rows["source"].item()
    caption = f"{episode}, from {source or 'a recording'}. Drag to zoom."
    if hidden := [field.name for field in layout.tensors if not is_shown(field)]:
        caption += f" Tensors are not drawn: {listing(hidden)}."
    return caption, trends(selection, None, None) if layout.features else None


def ranges(stats: pl.DataFrame) -> Figure:
    varying = stats.filter(pl.col("std") > 0)
    reach = varying.with_columns(
        low=(pl.col("min") - pl.col("mean")) / pl.col("std"), high=(pl.col("max") - pl.col("mean")) / pl.col("std")
    )
    shown = reach.sort(pl.col("low") - pl.col("high")).head(_MOST_FEATURES)
    if shown.is_empty():
        return "No feature varies.", None
    bars = go.Bar(
        y=[plain(name) for name in shown["feature"]],
        base=shown["low"].to_list(),
        x=(shown["high"] - shown["low"]).to_list(),
        orientation="h",
        marker_color=PALETTE[0],
        customdata=shown.select("min", "mean", "max").rows(),
        hovertemplate="%{y}<br>min %{customdata[0]:.6g}, mean %{customdata[1]:.6g}, max %{customdata[2]:.6g}",
        name="",
    )
    figure = go.Figure(bars).update_yaxes(type="category", autorange="reversed", dtick=1)
    figure.update_xaxes(title_text="standard deviations from the mean")
    caption = f"What a model sees after normalising, for the {len(shown)} widest of {len(stats):,} features."
    return caption, styled(figure, 110 + 18 * len(shown))
