"""`Lake`: an immutable selection of episodes."""

import copy
import html
import math
import os
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from ..schema.arrays import Floats, Indices
from ..schema.episode import Episode
from ..schema.errors import DataError, listing, unknown_name, whole_number
from ..schema.format.manifest import load_manifest
from ..schema.labels import is_reserved
from ..schema.layout import Layout
from ..schema.storage import Location, open_store
from ..schema.storage.local import replacing
from . import ranking
from .audit import audit
from .expressions import Columns, as_list, evaluate, explained, parse_sql
from .selection import Selection
from .snapshot import INDEX, Snapshot
from .stats import Stats, selection_stats
from .steps import read_episodes, scan_steps
from .updates import computed_labels, relabelled, save_labels, save_selection


class Lake:
    """A lake as of one commit, or a selection of its episodes. Every selection is a new `Lake`, so they chain."""

    def __init__(self, path: Location, selection: str | None = None) -> None:
        store = open_store(path)
        snapshot = Snapshot(store, load_manifest(store))
        rows, saved = snapshot.table, snapshot.manifest.selections
        if selection is not None:
            if selection not in saved:
                raise DataError(f"{store.root}: {unknown_name('saved selection', selection, saved)}")
            rows = rows.drop("weight").join(snapshot.read(saved[selection]), on="episode_id")
        self._selection = Selection(snapshot, rows)

    def _with(self, rows: pl.DataFrame, snapshot: Snapshot | None = None) -> "Lake":
        lake = Lake.__new__(Lake)
        lake._selection = Selection(snapshot or self._selection.snapshot, rows)
        return lake

    # What it holds

    def __len__(self) -> int:
        return len(self._selection.rows)

    def __iter__(self) -> Iterator[Episode]:
        """Every episode, in the order in which they are stored, which is the fastest to read."""
        return read_episodes(self._selection.snapshot, self._selection.rows)

    @property
    def path(self) -> str:
        return self._selection.snapshot.store.root

    @property
    def layouts(self) -> dict[str, Layout]:
        """The layouts of these episodes, by id."""
        return dict(self._selection.layouts)

    @property
    def labels(self) -> list[str]:
        return [name for name in self._selection.rows.columns if not is_reserved(name)]

    @property
    def selections(self) -> list[str]:
        """The names of the selections saved in the lake when it was opened."""
        return sorted(self._selection.snapshot.manifest.selections)

    def episodes(self) -> pl.DataFrame:
        """A row per episode, ordered by id."""
        return self._selection.ordered.drop(INDEX)

    def steps(self) -> pl.LazyFrame:
        """A row per step, over all layouts; a column that a layout lacks is null there."""
        return scan_steps(self._selection.snapshot, self._selection.parts)

    def sql(self, text: str) -> pl.DataFrame:
        """The result of a query on the tables `episodes` and `steps`."""
        episodes, steps = self.episodes(), self.steps()
        with explained([*episodes.columns, *steps.collect_schema()]):
            return pl.SQLContext(episodes=episodes, steps=steps).execute(text, eager=False).collect()

    def episode(self, id: str) -> Episode:
        row = self._selection.rows.filter(pl.col("episode_id") == pl.lit(id, pl.String))
        if row.is_empty():
            raise DataError(f"{self.path}: no episode {id!r} in this selection. Ids are in episodes()['episode_id'].")
        return next(read_episodes(self._selection.snapshot, row))

    def stats(self, *, quantiles: Sequence[float] = ()) -> Stats:
        """Exact statistics over every row. Only `quantiles` reads steps; 0.5 adds the column `p50`."""
        return (
            selection_stats(self._selection.snapshot, self._selection.parts, quantiles)
            if quantiles
            else Stats(self._selection.moments.clone())
        )

    def audit(self, *, length: int = 48, against: "Lake | None" = None) -> pl.DataFrame:
        """A row per finding, each with a remedy. `length` is the window's; `against` is the other side of a split."""
        return audit(self, whole_number("length", length), against)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        color: str | None = None,
        within: str | Sequence[str] = (),
        episode: str | None = None,
        length: int = 48,
    ) -> None:
        """Write one HTML page that works offline, with a panel per group of `within` and this selection marked."""
        from .report import render

        names = [within] if isinstance(within, str) else within
        page = render(self, color=color, within=names, episode=episode, length=length)
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8")

    def refresh(self) -> "Lake":
        """The whole lake as of its latest commit."""
        return Lake(self.path)

    # Selections

    def filter(self, expr: pl.Expr | str) -> "Lake":
        """The episodes that match a polars expression, or a condition in SQL."""
        matches = evaluate(self.episodes(), parse_sql(expr) if isinstance(expr, str) else expr)
        if matches.dtype != pl.Boolean:
            raise DataError(f"A filter must be true or false for each episode, but this one gives {matches.dtype}.")
        return self._with(self._selection.ordered.filter(matches))

    def top_k(self, k: float, *, by: Columns, within: Columns = ()) -> "Lake":
        """The best `k` of each group: a count (int) or a fraction (float). Ties go by id."""
        ranking.check_k(k)
        if len(as_list(by)) != 1:
            raise ValueError("top_k ranks by one column or expression. For several, use pareto.")
        rows, (scores,), members = self._ranked(by, within)
        return self._with(rows.filter(ranking.best(scores, rows["episode_id"], members, k)))

    def pareto(self, by: Columns, *, k: float | None = None, within: Columns = ()) -> "Lake":
        """The episodes that no other in their group beats, all of `by` maximised.

        With `k`: front after front, the last one cut by crowding distance.
        """
        if k is not None:
            ranking.check_k(k)
        rows, scores, members = self._ranked(by, within)
        return self._with(rows.filter(ranking.fronts(scores, rows["episode_id"], members, k)))

    def top_union(self, k: float, *, by: Columns) -> "Lake":
        """The best third of `k` by each column and by the sum of their z-scores, united."""
        ranking.check_k(k)
        rows, scores, _ = self._ranked(by, ())
        return self._with(rows.filter(ranking.union_of_best(scores, rows["episode_id"], k)))

    def _ranked(self, by: Columns, within: Columns) -> tuple[pl.DataFrame, list[Floats], list[Indices]]:
        columns, keys = as_list(by), as_list(within)
        if not columns:
            raise ValueError("`by` must name at least one column.")
        rows = (
            self._selection.rows
            if all(isinstance(column, str) for column in columns + keys)
            else self._selection.ordered
        )
        table = rows.drop(INDEX)
        scores = [ranking.as_scores(evaluate(table, column), repr(str(column))) for column in columns]
        return rows, scores, ranking.groups([evaluate(table, key) for key in keys], len(rows))

    def boost(self, subset: "Lake | pl.Expr", factor: float) -> "Lake":
        """The same episodes, with the `weight` of those in `subset` multiplied."""
        if not 0 < factor < math.inf:
            raise ValueError(f"factor must be a positive number, not {factor!r}. To leave episodes out, use filter.")
        chosen = subset if isinstance(subset, Lake) else self.filter(subset)
        inside = self._selection.rows["episode_id"].is_in(chosen._selection.rows["episode_id"].implode())
        if len(chosen) and not inside.any():
            raise DataError("None of the episodes to boost is in this selection. Select them from it.")
        return self._with(
            self._selection.rows.with_columns(pl.col("weight") * pl.when(inside).then(factor).otherwise(1.0))
        )

    def split(self, fraction: float, *, by: Columns | None = None, seed: int = 0) -> tuple["Lake", "Lake"]:
        """(train, held_out), where `fraction` of the episodes, or of the groups of `by`, is held out."""
        if not 0 < fraction < 1:
            raise ValueError(f"fraction is the share to hold out, between 0 and 1, not {fraction!r}.")
        keys = [evaluate(self.episodes(), key) for key in as_list(by) or ["episode_id"]]
        held = ranking.held_out(keys, fraction, whole_number("seed", seed, 0))
        return self._with(self._selection.ordered.filter(np.logical_not(held))), self._with(
            self._selection.ordered.filter(held)
        )

    # Writing back

    def save(self, name: str, *, overwrite: bool = False) -> None:
        """Keep these episodes and weights in the lake, for `Lake(path, selection=name)`."""
        save_selection(self._selection.snapshot, name, self._selection.ordered, overwrite=overwrite)

    def with_labels(self, /, **labels: pl.Expr | str) -> "Lake":
        """The same episodes with more labels, each an aggregate of an episode's steps. The lake is not changed."""
        return self._relabelled(computed_labels(self._selection.snapshot, self._selection.parts, labels)[0])

    def add_labels(self, /, **labels: pl.Expr | str) -> "Lake":
        """As `with_labels`, and the labels are committed to the lake."""
        values, kinds = computed_labels(self._selection.snapshot, self._selection.parts, labels)
        save_labels(self._selection.snapshot, values, kinds)
        return self._relabelled(values)

    def _relabelled(self, values: pl.DataFrame) -> "Lake":
        # The snapshot's table too, since audits and reports compare later selections with it.
        snapshot = copy.copy(self._selection.snapshot)
        snapshot.table = relabelled(snapshot.table, values)
        return self._with(relabelled(self._selection.rows, values), snapshot)

    # Display

    def _summary(self) -> dict[str, str]:
        whole = len(self._selection.snapshot.table)
        count = f"{len(self):,}" if len(self) == whole else f"{len(self):,} of {whole:,}"
        objectives = dict.fromkeys(name for layout in self.layouts.values() for name in layout.objectives)
        return {
            "episodes": count,
            "steps": f"{self._selection.rows['length'].sum():,}",
            "layouts": str(len(self.layouts)),
            "objectives": listing(objectives),
            "labels": listing(self.labels),
        }

    def __repr__(self) -> str:
        return f"Lake({self.path!r}; " + "; ".join(f"{name}: {text}" for name, text in self._summary().items()) + ")"

    def _repr_html_(self) -> str:
        facts = " · ".join(f"{name}: {html.escape(text)}" for name, text in self._summary().items())
        return f"<p><b>Lake</b> <code>{html.escape(self.path)}</code><br>{facts}</p>{self.episodes()._repr_html_()}"


def selection_of(lake: Lake) -> Selection:
    """For trajlake's other packages."""
    return lake._selection
