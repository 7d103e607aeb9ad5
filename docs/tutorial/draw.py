"""Draw the pictures of the tutorial and the report:  python docs/tutorial/draw.py  (needs playwright and Chromium)"""

import contextlib
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import polars as pl
from playwright.sync_api import sync_playwright
from plotly.subplots import make_subplots

from trajlake import cli

HERE = Path(__file__).resolve().parent
BLUE, ORANGE, GREY = "#2a6fbb", "#d9772b", "#9a9a9a"
ACROSS = {"orientation": "h", "y": -0.22, "x": 0.5, "xanchor": "center"}


def log_figure() -> go.Figure:
    log = pl.read_csv(HERE / "office.csv").with_columns(pl.col("Timestamp").str.to_datetime("%m/%d/%Y %H:%M"))
    weeks = log.with_columns(week=pl.col("Timestamp").dt.week()).partition_by("week")[:4]
    figure = make_subplots(
        1, 4, shared_yaxes=True, horizontal_spacing=0.02, subplot_titles=[f"Week {n}" for n in "1234"]
    )
    for column, week in enumerate(weeks, 1):
        for point, name, color in (("HTG-SP", "set point", ORANGE), ("ZN-T", "zone", BLUE), ("OAT", "outdoors", GREY)):
            line = go.Scatter(
                x=week["Timestamp"], y=week[point], name=f"{point}: {name}", line_color=color, line_width=1.5
            )
            figure.add_trace(line.update(showlegend=column == 1), 1, column)
    return figure.update_xaxes(tickformat="%a", dtick=86_400_000, ticklabelmode="period").update_layout(
        yaxis_title="°C"
    )


def days_figure(space: dict[str, Any]) -> go.Figure:
    best = space["best"].episodes()["episode_id"].implode()
    days = space["days"].episodes().with_columns(kept=pl.col("episode_id").is_in(best)).sort("weather", "return_energy")
    kinds = days.partition_by("weather")
    titles = [f"{kind['weather'][0]} °C outdoors" for kind in kinds]
    axes = {"x_title": "Energy (kWh)", "y_title": "Discomfort (kelvin-hours)"}
    figure = make_subplots(2, 3, shared_yaxes="all", vertical_spacing=0.2, subplot_titles=titles, **axes)
    styles = {
        True: {"name": "Kept: the front", "mode": "lines+markers", "line": {"color": BLUE, "width": 1}},
        False: {"name": "Left out", "mode": "markers", "marker_color": ORANGE, "marker_symbol": "x"},
    }
    for number, kind in enumerate(kinds):
        for (kept,), some in kind.partition_by("kept", as_dict=True).items():
            is_new = all(trace.name != styles[kept]["name"] for trace in figure.data)
            points = go.Scatter(x=-some["return_energy"], y=-some["return_comfort"], marker_size=8, **styles[kept])
            figure.add_trace(points.update(showlegend=is_new), number // 3 + 1, number % 3 + 1)
    return figure.update_layout(height=440, margin_l=75)


def policy_figure(space: dict[str, Any]) -> go.Figure:
    days = sorted(space["held_out"], key=lambda day: day.rewards["energy"].sum())
    asked = [
        f"Asked for {-day.rewards['energy'].sum():.0f} kWh, {abs(day.rewards['comfort'].sum()):.0f} K·h" for day in days
    ]
    figure = make_subplots(1, len(days), shared_yaxes=True, horizontal_spacing=0.03, subplot_titles=asked)
    for column, day in enumerate(days, 1):
        lines = ("Logged", day.actions[:, 0], GREY, 5), ("Policy", list(space["set_points"](day)), ORANGE, 2)
        for name, values, color, width in lines:
            line = {"color": color, "width": width, "shape": "hv"}
            figure.add_scatter(
                x=day.columns["obs_hour"], y=values, name=name, line=line, showlegend=column == 1, row=1, col=column
            )
    return figure.update_xaxes(title="Hour", dtick=6).update_layout(yaxis_title="Heating set point (°C)")


def run(page: str) -> dict[str, Any]:
    """The variables that a page's examples leave."""
    space: dict[str, Any] = {}
    for kind, code in re.findall(r"```(sh|python)\n(.*?)```", (HERE.parent / page).read_text(encoding="utf-8"), re.S):
        if kind == "python":
            exec(code, space)
        else:
            assert not any(cli.main(shlex.split(line)[1:]) for line in code.splitlines())
    return space


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), sync_playwright() as playwright:
        for path in HERE.glob("office.*"):
            shutil.copy(path, folder)
        space = run("tutorial.md")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(device_scale_factor=1.5)
        for name, figure in {"log": log_figure(), "days": days_figure(space), "policy": policy_figure(space)}.items():
            margin = {"l": figure.layout.margin.l or 60, "r": 15, "t": 35, "b": 40}
            size = {"width": 860, "height": figure.layout.height or 340}
            figure.update_layout(template="simple_white", margin=margin, legend=ACROSS, **size)
            page.set_content(figure.update_annotations(font_size=13).to_html(config={"staticPlot": True}))
            page.locator(".plotly-graph-div").screenshot(path=HERE / f"{name}.png")

        cli.main(["demo", "--into", "lake"])
        run("query.md")
        page = browser.new_page(viewport={"width": 1200, "height": 770})
        page.goto(Path("report.html").resolve().as_uri(), wait_until="networkidle")
        page.screenshot(path=HERE.parent / "report.png")


if __name__ == "__main__":
    main()
