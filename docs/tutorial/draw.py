"""Run the tutorial and draw its pictures:  python docs/tutorial/draw.py  (needs plotly, playwright and Chromium)"""

import contextlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import polars as pl
from playwright.sync_api import sync_playwright
from plotly.subplots import make_subplots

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
    figure = go.Figure()
    for number, front in enumerate(days.filter("kept").partition_by("weather")):
        name = "The front of one kind of weather"
        figure.add_scatter(
            x=-front["return_energy"],
            y=-front["return_comfort"],
            name=name,
            showlegend=not number,
            line_color=BLUE,
            line_width=1,
            mode="lines+markers",
            marker_size=8,
        )
    rest = days.filter(kept=False)
    figure.add_scatter(
        x=-rest["return_energy"],
        y=-rest["return_comfort"],
        name="Left out",
        mode="markers",
        marker={"color": ORANGE, "symbol": "x", "size": 9},
    )
    return figure.update_layout(xaxis_title="Energy (kWh)", yaxis_title="Discomfort (kelvin-hours)")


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


def main() -> None:
    space: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), sync_playwright() as playwright:
        shutil.copy(HERE / "office.csv", folder)
        for kind, code in re.findall(r"```(sh|python)\n(.*?)```", HERE.with_suffix(".md").read_text(), re.S):
            exec(code, space) if kind == "python" else subprocess.run(["bash", "-ec", code], check=True)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(device_scale_factor=1.5)
        for name, figure in {"log": log_figure(), "days": days_figure(space), "policy": policy_figure(space)}.items():
            margin = {"l": 60, "r": 15, "t": 35, "b": 40}
            figure.update_layout(template="simple_white", width=860, height=340, margin=margin, legend=ACROSS)
            page.set_content(figure.update_annotations(font_size=13).to_html(config={"staticPlot": True}))
            page.locator(".plotly-graph-div").screenshot(path=HERE / f"{name}.png")


if __name__ == "__main__":
    main()
