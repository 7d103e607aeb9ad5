"""`Lake`: an immutable selection of episodes, or a view of them."""

import html
import os
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from ..schema.episode import Episode
from ..schema.errors import whole_number
from ..schema.layout import Layout
from ..schema.storage import Location
from ..schema.storage.local import replacing
from . import ranking, views
from .audit import audit
from .compare import compare
from .expressions import Keys
from .labels import with_labels
from .report import render
from .selection import Selection
from .sql import run_sql
from .stats import Stats, quantile_columns
from .steps import ordered_steps, read_episode, read_episodes


class Lake:
    """A lake as of one commit, or a selection of its episodes. Every selection is a new `Lake`, so they chain."""

    def __init__(self, path: Location, selection: str | None = None) -> None:
        self._selection = Selection.open(path, selection)

    # What it holds

    def __len__(self) -> int:
        return len(self._selection.rows)

    def __iter__(self) -> Iterator[Episode]:
        """Every episode, in the order of `episodes()`."""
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

    @property
    def view(self) -> tuple[str, ...]:
        """The calls that made this view, as text. Empty if it is none."""
        return self._selection.snapshot.view

    def episodes(self) -> pl.DataFrame:
        """A row per episode, ordered by id."""
        return self._selection.episodes.clone()

    def steps(self) -> pl.LazyFrame:
        """A row per step, in the order of `episodes()`. Numbers have 64 bits; a gap or an absent column is null."""
        return ordered_steps(self._selection)

    def sql(self, text: str) -> pl.DataFrame:
        """The result of a query on the tables `episodes` and `steps`."""
        return run_sql(self._selection, text)

    def episode(self, id: str) -> Episode:
        return read_episode(self._selection, id)

    def stats(self, *, quantiles: Sequence[float] = ()) -> Stats:
        """Exact statistics over every row. Only `quantiles` reads steps; 0.5 adds the column `p50`."""
        return Stats(
            self._selection.moments.hstack(quantile_columns(self._selection.parts, quantiles) if quantiles else [])
        )

    def compare(self, label: str, *, baseline: object, within: Keys = ()) -> pl.DataFrame:
        """A row per other value of `label` and objective: its mean return beside the baseline's.

        Means are of the means of those groups of `within` that hold both. `low` and `high` are a 95% t interval of
        the difference: paired over the groups or, with a single group, Welch's over its episodes.
        """
        return compare(self._selection, label, baseline, within)

    def audit(self, *, length: int = 48, against: "Lake | None" = None) -> pl.DataFrame:
        """A row per finding, each with a remedy. `length` is the window's; `against` is the other side of a split."""
        return audit(self._selection, whole_number("length", length), None if against is None else against._selection)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        color: str | None = None,
        within: str | Sequence[str] | None = None,
        baseline: object = None,
        episode: str | None = None,
        length: int = 48,
    ) -> None:
        """Write one HTML page that works offline, with a panel per group of `within` and this selection marked.

        By default the panels are by the label that explains the returns. `baseline` is a value of the label `color`.
        """
        names = [within] if isinstance(within, str) else within
        page = render(
            self._selection,
            color=color,
            within=names,
            baseline=baseline,
            episode=episode,
            length=whole_number("length", length),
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

    # Views

    def with_columns(self, /, **columns: pl.Expr | str) -> "Lake":
        """A view with these step columns, each a polars expression or SQL that is evaluated within each episode.

        A name begins with its role: obs_, action_, reward_ or extra_. An expression may use step columns, labels and
        `next_obs_<key>`. Steps whose action or reward comes out missing are left out.
        """
        return _lake(views.with_columns(self._selection, columns))

    def drop_columns(self, *globs: str) -> "Lake":
        """A view without the step columns that these names or globs match."""
        return _lake(views.drop_columns(self._selection, globs))

    def rename_columns(self, mapping: Mapping[str, str]) -> "Lake":
        """A view with step columns renamed, from old name to new."""
        return _lake(views.rename_columns(self._selection, mapping))

    def keep_steps(self, condition: pl.Expr | str) -> "Lake":
        """A view in which each unbroken run of steps that meet `condition` is an episode."""
        return _lake(views.keep_steps(self._selection, condition))

    def cut(self, every: int | str) -> "Lake":
        """A view cut into pieces of so many steps, or by the local calendar of `time`, as with "1w"."""
        return _lake(views.cut(self._selection, every))

    # Writing back

    def save(self, name: str, *, overwrite: bool = False) -> None:
        """Keep these episodes and weights in the lake, for `Lake(path, selection=name)`."""
        self._selection.save(name, overwrite=overwrite)

    def with_labels(self, /, **labels: pl.Expr | str) -> "Lake":
        """The same episodes with more labels, and the lake unchanged.

        Each is an aggregate of an episode's steps, or an expression over the columns of `episodes()`.
        """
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
