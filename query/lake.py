"""`Lake`: an immutable selection of episodes."""

import html
import os
from collections.abc import Iterator, Sequence

import polars as pl

from ..schema.episode import Episode
from ..schema.errors import whole_number
from ..schema.layout import Layout
from ..schema.storage import Location
from ..schema.storage.local import replacing
from . import ranking
from .audit import audit
from .expressions import Keys, explained
from .labels import with_labels
from .report import render
from .selection import Selection
from .stats import Stats, quantile_columns
from .steps import read_episode, read_episodes, scan_steps


class Lake:
    """A lake as of one commit, or a selection of its episodes. Every selection is a new `Lake`, so they chain."""

    def __init__(self, path: Location, selection: str | None = None) -> None:
        self._selection = Selection.open(path, selection)

    # What it holds

    def __len__(self) -> int:
        return len(self._selection.rows)

    def __iter__(self) -> Iterator[Episode]:
        """Every episode, in the order in which they are stored, which is the fastest to read."""
        return read_episodes(self._selection)

    @property
    def path(self) -> str:
        return self._selection.snapshot.store.root

    @property
    def layouts(self) -> dict[str, Layout]:
        """The layouts of these episodes, by id."""
        return dict(self._selection.layouts)

    @property
    def labels(self) -> list[str]:
        return self._selection.labels

    @property
    def selections(self) -> list[str]:
        """The names of the selections saved in the lake when it was opened."""
        return sorted(self._selection.snapshot.manifest.selections)

    def episodes(self) -> pl.DataFrame:
        """A row per episode, ordered by id."""
        return self._selection.episodes

    def steps(self) -> pl.LazyFrame:
        """A row per step, over all layouts; a column that a layout lacks is null there."""
        return scan_steps(self._selection)

    def sql(self, text: str) -> pl.DataFrame:
        """The result of a query on the tables `episodes` and `steps`."""
        episodes, steps = self.episodes(), self.steps()
        with explained([*episodes.columns, *steps.collect_schema()]):
            return pl.SQLContext(episodes=episodes, steps=steps).execute(text, eager=False).collect()

    def episode(self, id: str) -> Episode:
        return read_episode(self._selection, id)

    def stats(self, *, quantiles: Sequence[float] = ()) -> Stats:
        """Exact statistics over every row. Only `quantiles` reads steps; 0.5 adds the column `p50`."""
        return Stats(
            self._selection.moments.hstack(quantile_columns(self._selection.parts, quantiles) if quantiles else [])
        )

    def audit(self, *, length: int = 48, against: "Lake | None" = None) -> pl.DataFrame:
        """A row per finding, each with a remedy. `length` is the window's; `against` is the other side of a split."""
        return audit(self._selection, whole_number("length", length), None if against is None else against._selection)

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
        names = [within] if isinstance(within, str) else within
        page = render(
            self._selection, color=color, within=names, episode=episode, length=whole_number("length", length)
        )
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8")

    def refresh(self) -> "Lake":
        """The whole lake as of its latest commit."""
        return Lake(self.path)

    # Selections

    def filter(self, expr: pl.Expr | str) -> "Lake":
        """The episodes that match a polars expression, or a condition in SQL."""
        return _lake(ranking.matching(self._selection, expr))

    def top_k(self, k: float, *, by: Keys, within: Keys = ()) -> "Lake":
        """The best `k` of each group: a count (int) or a fraction (float). Ties go by id."""
        return _lake(ranking.top_k(self._selection, k, by, within))

    def pareto(self, by: Keys, *, k: float | None = None, within: Keys = ()) -> "Lake":
        """The episodes that no other in their group beats, all of `by` maximised.

        With `k`: front after front, the last one cut by crowding distance.
        """
        return _lake(ranking.pareto(self._selection, k, by, within))

    def top_union(self, k: float, *, by: Keys) -> "Lake":
        """The best third of `k` by each column and by the sum of their z-scores, united."""
        return _lake(ranking.top_union(self._selection, k, by))

    def boost(self, subset: "Lake | pl.Expr", factor: float) -> "Lake":
        """The same episodes, with the `weight` of those in `subset` multiplied."""
        chosen = subset if isinstance(subset, Lake) else self.filter(subset)
        return _lake(ranking.boost(self._selection, chosen._selection, factor))

    def split(self, fraction: float, *, by: Keys | None = None, seed: int = 0) -> tuple["Lake", "Lake"]:
        """(train, held_out), where `fraction` of the episodes, or of the groups of `by`, is held out."""
        train, held_out = ranking.split(self._selection, fraction, by, seed)
        return _lake(train), _lake(held_out)

    # Writing back

    def save(self, name: str, *, overwrite: bool = False) -> None:
        """Keep these episodes and weights in the lake, for `Lake(path, selection=name)`."""
        self._selection.save(name, overwrite=overwrite)

    def with_labels(self, /, **labels: pl.Expr | str) -> "Lake":
        """The same episodes with more labels, each an aggregate of an episode's steps. The lake is not changed."""
        return _lake(with_labels(self._selection, labels, commit=False))

    def add_labels(self, /, **labels: pl.Expr | str) -> "Lake":
        """As `with_labels`, and the labels are committed to the lake."""
        return _lake(with_labels(self._selection, labels, commit=True))

    # Display

    def __repr__(self) -> str:
        facts = "; ".join(f"{name}: {text}" for name, text in self._selection.summary().items())
        return f"Lake({self.path!r}; {facts})"

    def _repr_html_(self) -> str:
        facts = " · ".join(f"{name}: {html.escape(text)}" for name, text in self._selection.summary().items())
        return f"<p><b>Lake</b> <code>{html.escape(self.path)}</code><br>{facts}</p>{self.episodes()._repr_html_()}"


def selection_of(lake: Lake) -> Selection:
    """For trajlake's other packages."""
    return lake._selection


def _lake(selection: Selection) -> Lake:
    lake = Lake.__new__(Lake)
    lake._selection = selection
    return lake
