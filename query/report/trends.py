"""Trend lines: columns over time, on one axis."""

import fnmatch
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...schema.arrays import Floats, Indices
from ...schema.errors import DataError, listing, require, unknown_name
from ...schema.format.segments import END_TIME, START_TIME
from ...schema.layout import DURATION, NAIVE, TIME, Field, Layout
from ..clocks import CLOCK, clock_type, clocks_of, time_series, united_clocks
from ..selection import Selection
from .style import PALETTE, plain, styled

_ROLES = ("obs", "action", "reward", "extra")
_FEW_COLUMNS, _DEFAULT_PANELS, _MOST_PANELS = 12, 24, 100
_DEFAULT_LINES, _PANEL_COLUMNS = 5, 7
_BUCKETS = 1_000
_PANEL_HEIGHT, _PANEL_GAP = 110, 42


class _Line(NamedTuple):
    """Episodes that follow one another in time, or a single one. `x` and `values` have a gap after each."""

    name: str
    x: Indices
    values: dict[str, Floats]


def trends(selection: Selection, columns: str | Sequence[str] | None, episodes: str | Sequence[str] | None) -> Any:
    """The figure's title says what was left out."""
    subplots = require("plotly.subplots", "report", "A plot")
    if selection.rows.is_empty():
        raise DataError("The selection is empty, so there is nothing to plot.")
    selection = selection if episodes is None else selection.only([episodes] if isinstance(episodes, str) else episodes)
    if columns is not None:  # An episode that has none of them would take a line from one that has.
        wanted = {field.name for field in _chosen(list(selection.layouts.values()), columns)}
        having = [id for id, layout in selection.layouts.items() if any(f.name in wanted for f in layout.fields)]
        selection = selection.of(selection.rows.filter(pl.col("layout").is_in(having)))
    clock, notes = _shared_clock(selection.rows), []
    members = _lines(selection, clock)
    if episodes is None and len(members) > _DEFAULT_LINES:
        members = dict(itertools.islice(members.items(), _DEFAULT_LINES))
        notes.append(f"{sum(map(len, members.values())):,} of {len(selection.rows):,} episodes")
    drawn = {name: selection.of(rows) for name, rows in members.items()}
    sources = drawn.values() if columns is None else [selection]
    fields = _chosen([layout for one in sources for layout in one.layouts.values()], columns)
    panels = _panels(fields, may_share=len(drawn) == 1)
    if len(panels) > _MOST_PANELS and columns is not None:
        raise DataError(f"That is {len(panels):,} panels, and a plot takes {_MOST_PANELS}. Name fewer columns.")
    if len(panels) > _DEFAULT_PANELS and columns is None:
        panels = _first_of_each_role(panels)
        notes.append(f"{sum(map(len, panels.values())):,} of {len(fields):,} columns")
    names = [field.name for own in panels.values() for field in own]
    lines = [_read(name, one, names, clock) for name, one in drawn.items()]
    has_values = {name for line in lines for name in names if not np.isnan(line.values[name]).all()}
    titles = [plain(t if any(f.name in has_values for f in own) else f"{t}: no values") for t, own in panels.items()]

    height = len(panels) * (_PANEL_HEIGHT + _PANEL_GAP) - _PANEL_GAP
    figure = subplots.make_subplots(
        len(panels), 1, shared_xaxes=True, subplot_titles=titles, vertical_spacing=_PANEL_GAP / height
    )
    for row, own in enumerate(panels.values(), 1):
        _draw(figure, row, own, lines, clock)
    figure.update_xaxes(title_text=plain(_axis_title(clock)), row=len(panels), col=1)
    figure.update_annotations(x=0, xanchor="left")
    title = {"text": f"Drawn: {' and '.join(notes)}." if notes else "", "font_size": 12, "x": 1, "xanchor": "right"}
    legend = {"orientation": "h", "y": 1 + 30 / height, "yanchor": "bottom", "font_size": 11}
    return styled(figure.update_layout(title=title, legend=legend, hoverlabel_namelength=-1), height + 110)


def _shared_clock(rows: pl.DataFrame) -> str | None:
    """The clock of the axis. None if the episodes' times cannot be set side by side, so that it counts steps."""
    kinds = list(united_clocks(clocks_of(rows)).values())
    if len(kinds) != 1 or rows[CLOCK].has_nulls():
        return None
    return clocks[0] if len(clocks := kinds[0][1]) == 1 else "UTC"


def _lines(selection: Selection, clock: str | None) -> dict[str, pl.DataFrame]:
    """By name, the episodes of each line: all of a log, if its episodes follow one another, or else one."""
    rows, own = selection.ordered, selection.snapshot.piece_labels
    labels = [n for n in selection.labels if n not in own and rows[n].dtype == pl.String and rows[n].n_unique() > 1]
    for keys in ([], labels) if clock else ():
        groups = [g.sort(START_TIME) for g in (rows.partition_by(keys) if keys else [rows])]
        if all((group[START_TIME][1:] > group[END_TIME][:-1]).all() for group in groups):
            return {listing(group[keys].row(0)) if keys else "": group for group in groups}
    texts = [", ".join(str(value) for value in row if value is not None) for row in rows[labels[:3]].iter_rows()]
    names = [f"{text} {name}".strip() for text, name in itertools.zip_longest(texts, rows["episode_id"], fillvalue="")]
    return {name: rows[place : place + 1] for place, name in enumerate(names)}


def _chosen(layouts: Sequence[Layout], columns: str | Sequence[str] | None) -> list[Field]:
    every = {field.name: field for role in _ROLES for layout in layouts for field in layout.scalars(role)}
    known = {name: field for name, field in every.items() if field.is_numeric}
    if columns is None:
        chosen = [name for name, field in known.items() if field.role != "extra"]
    else:
        chosen = []
        for text in [columns] if isinstance(columns, str) else columns:
            exact = [name for name, field in known.items() if text in (name, field.key)]
            if not (
                found := exact or [name for name in known if fnmatch.fnmatchcase(name.casefold(), text.casefold())]
            ):
                raise DataError(unknown_name("step column of plain numbers", text, known))
            chosen += found
    if not chosen:
        raise DataError("There is no column of plain numbers to plot.")
    return [known[name] for name in dict.fromkeys(chosen)]


def _panels(fields: list[Field], *, may_share: bool) -> dict[str, list[Field]]:
    """By title. Of many columns, those of one role that end in the same two words are taken for one quantity."""
    if not may_share or len(fields) <= _FEW_COLUMNS:
        return {field.name: [field] for field in fields}
    groups: dict[str, list[Field]] = {}
    for field in fields:
        words = field.key.split("_")
        ending = "" if field.role == "reward" or words[-1].isdecimal() else "_".join(words[-2:])
        groups.setdefault(f"{field.role}_*{ending}", []).append(field)
    panels = {}
    for title, own in groups.items():
        for number, first in enumerate(range(0, len(own), _PANEL_COLUMNS), 1):
            some = own[first : first + _PANEL_COLUMNS]
            panels[some[0].name if len(some) == 1 else f"{title} ({number})" if first else title] = some
    return panels


def _first_of_each_role(panels: dict[str, list[Field]]) -> dict[str, list[Field]]:
    by_role = [[title for title, own in panels.items() if own[0].role == role] for role in _ROLES]
    in_turn = [title for titles in itertools.zip_longest(*by_role) for title in titles if title]
    return {title: own for title, own in panels.items() if title in in_turn[:_DEFAULT_PANELS]}


def _read(name: str, selection: Selection, names: list[str], clock: str | None) -> _Line:
    xs, columns = [], {column: [] for column in names}
    for part in selection.parts:
        own = {field.name for field in part.layout.fields if not field.shape and field.is_numeric}
        found = part.read([column for column in names if column in own] + ([TIME] if clock else []))
        x, stops = found[TIME].view(np.int64) if clock else part.steps(), part.starts + part.lengths
        # A piece's line goes on into the next piece. Any other ends in a gap.
        follows = (part.after[:-1] > 0) & (part.offsets[1:] == (part.offsets + part.lengths)[:-1])
        stops = stops[~np.append(follows, False)]
        xs.append(np.insert(x, stops, x[stops - 1]))
        for column, pieces in columns.items():
            values = found[column].astype(np.float64) if column in own else np.full(len(x), np.nan)
            pieces.append(np.insert(np.where(np.isfinite(values), values, np.nan), stops, np.nan))
    order = np.argsort(x := np.concatenate(xs), kind="stable")
    return _Line(name, x[order], {column: np.concatenate(pieces)[order] for column, pieces in columns.items()})


def thinned(values: Floats) -> Indices:
    """The rows to draw: in each of `_BUCKETS` stretches its ends, its extremes, and the edges of its first gap."""
    size = -(-len(values) // _BUCKETS)
    if size <= 4:
        return np.arange(len(values))
    rows = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    is_gap = np.isnan(rows)
    begins, ends = (is_gap[:, 1:] > is_gap[:, :-1]).argmax(axis=1), (is_gap[:, 1:] < is_gap[:, :-1]).argmax(axis=1)
    low, high = np.where(is_gap, np.inf, rows).argmin(axis=1), np.where(is_gap, -np.inf, rows).argmax(axis=1)
    kept = np.stack([0 * low, 0 * low + size - 1, low, high, begins, begins + 1, ends, ends + 1])
    return np.unique(np.minimum(kept + size * np.arange(len(rows)), len(values) - 1))


def _draw(figure: Any, row: int, fields: list[Field], lines: list[_Line], clock: str | None) -> None:
    """Colours tell the lines apart or, in a panel of several columns, those."""
    is_shared, legend = len(fields) > 1, f"legend{row + 1}"
    for (line, field), colour in zip(itertools.product(lines, fields), itertools.cycle(PALETTE)):
        values = line.values[field.name][kept := thinned(line.values[field.name])]
        is_known = np.pad(~np.isnan(values), 1)
        is_alone = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]  # A line cannot show it.
        figure.add_scatter(
            x=_shown(line.x[kept], clock),
            y=values,
            name=plain(field.key if is_shared or len(lines) == 1 else line.name),
            mode="lines+markers" if is_alone.any() else "lines",
            marker_size=np.where(is_alone, 4, 0) if is_alone.any() else None,
            line={"color": colour, "width": 1.2, "shape": "hv" if field.role == "action" else "linear"},
            showlegend=is_shared or (row == 1 and len(lines) > 1),
            **({"legend": legend} if is_shared else {"legendgroup": plain(line.name)}),
            row=row,
            col=1,
        )
    if is_shared:
        top = figure.get_subplot(row, 1).yaxis.domain[1]
        place = {"x": 1.01, "y": top, "yanchor": "top", "font_size": 10}
        figure.update_layout({legend: place})


def _shown(x: Indices, clock: str | None) -> Any:
    """Plotly knows no zones, so it gets the times on the wall."""
    if clock in (None, DURATION):
        return x if clock is None else x / 3.6e9
    return time_series(TIME, x, clock_type(str(clock))).dt.replace_time_zone(None).to_numpy()


def _axis_title(clock: str | None) -> str:
    return {None: "step", DURATION: "hours", NAIVE: "time"}.get(clock, f"time ({clock})")
