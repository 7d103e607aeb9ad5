"""One self-contained HTML page about a lake."""

import html
import json
import os
import string
from collections.abc import Sequence
from importlib import resources
from typing import Any

import polars as pl

from ...schema.errors import DataError, require
from ..audit import audit
from ..selection import Selection
from .comparison import compared
from .population import Population

_TABLE_ROWS = 300


def render(
    selection: Selection,
    *,
    color: str | None,
    within: Sequence[str] | None,
    baseline: object,
    episode: str | None,
    length: int,
) -> str:
    offline, path = require("plotly.offline", "report", "The report"), selection.path
    from . import cameras, figures

    if selection.rows.is_empty():
        raise DataError(f"{path}: the selection is empty, so there is nothing to report.")
    population, stats = Population(selection, color, within), selection.moments
    chosen = episode or selection.ordered["episode_id"][0]
    findings = audit(selection, length, None)
    sections = [
        ("Trade-off", *figures.trade_off(population), None),
        ("Returns", *figures.distributions(population), None),
        ("Audit", "What may go wrong in training on these episodes.", None, findings),
        ("One episode", *figures.over_time(selection, chosen), None),
        *(("Cameras", *figure, None) for figure in cameras.frames(selection, chosen)),
        ("Feature ranges", *figures.ranges(stats), stats),
    ]
    if comparison := compared(selection, population, baseline):
        caption, table = comparison
        figure = None if table is None else figures.differences(population, table)
        sections.insert(2, ("Comparison", caption, figure, table))
    body = "".join(_section(*section) for section in sections)
    summary = {name: html.escape(text) for name, text in selection.summary().items()}
    view = summary.pop("view", "")  # Folded away, since its expressions can fill a screen.
    facts = " · ".join(f"{name}: <b>{text}</b>" for name, text in summary.items())
    facts += f"<details><summary>This is a view of the lake</summary><code>{view}</code></details>" if view else ""
    page = string.Template(resources.files(__name__).joinpath("page.html").read_text(encoding="utf-8"))
    name = html.escape(os.path.basename(path.rstrip("/")))
    return page.substitute(title=name, facts=facts, body=body, plotly=offline.get_plotlyjs())


def _section(title: str, caption: str, figure: Any, table: pl.DataFrame | None) -> str:
    parts = [f"<h2>{title}</h2><p>{html.escape(caption)}</p>"]
    if figure is not None:
        # Without a "<", no key or label can close the script.
        data = json.dumps(json.loads(figure.to_json()), separators=(",", ":")).replace("<", "\\u003c")
        parts.append(f'<div class="figure"></div><script type="application/json">{data}</script>')
    if table is not None:
        parts.append(_table(table))
    return f"<section>{''.join(parts)}</section>"


def _table(table: pl.DataFrame) -> str:
    def cell(value: object) -> str:
        text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
        kind = "number" if isinstance(value, int | float) else "warning" if value == "warning" else ""
        return f'<td class="{kind}">{html.escape(text)}</td>'

    head = "".join(f"<th>{html.escape(name)}</th>" for name in table.columns)
    rows = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in table.head(_TABLE_ROWS).iter_rows())
    more = f"<p>The first {_TABLE_ROWS} of {len(table):,} rows.</p>" if len(table) > _TABLE_ROWS else ""
    return f'<div class="table"><table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>{more}'
