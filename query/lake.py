"""`Lake`: an immutable selection of episodes, or a view of them."""

import html
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from ..schema.episode import Episode
from ..schema.errors import whole_number
from ..schema.exported import Exported
from ..schema.format.selections import listed
from ..schema.layout import Layout
from ..schema.storage import Location
from ..schema.storage.local import replacing
from . import ranking, saved, splits, views
from .audit import audit
from .compare import compare
from .concat import concat, folder_names
from .expressions import Keys
from .labels import with_labels
from .report import render
from .report.trends import trends
from .selection import Selection
from .sql import run_sql
from .stats import Stats, grouped_table
from .steps import ordered_steps, read_episode, read_episodes
from .stored import exported


class Lake:
    """A lake as it was when you opened it, or its saved `selection`. Each selection or view is a new `Lake`.

    `len(lake)` counts its episodes, and a loop gives each `Episode`, in the order of `episodes()`. On a large lake, a
    loop keeps those that it reads early in a temporary file (`TMPDIR`), of up to a quarter of the free space.
    """

    def __init__(self, path: Location, selection: str | None = None) -> None:
        self._selection = saved.open_selection(path, selection)

    # What it holds

    def __len__(self) -> int:
        return len(self._selection.rows)

    def __iter__(self) -> Iterator[Episode]:
        """Every episode, in the order of `episodes()`."""
        return read_episodes(self._selection)

    @property
    def path(self) -> str:
        """Its folder or URL."""
        return self._selection.path

    @property
    def layouts(self) -> dict[str, Layout]:
        """The layouts of these episodes, by id."""
        return dict(self._selection.layouts)

    @property
    def labels(self) -> list[str]:
        """The names of the labels."""
        return self._selection.labels

    @property
    def selections(self) -> list[str]:
        """The names of the selections saved in the lake when it was opened."""
        return listed(self._selection.snapshot.manifest)

    @property
    def view(self) -> tuple[str, ...]:
        """The calls that made this view, as text. Empty if it is none."""
        return self._selection.snapshot.view

    def episodes(self) -> pl.DataFrame:
        """A row per episode, ordered by id, with its length, returns, labels and `weight`."""
        return self._selection.episodes.clone()

    def steps(self) -> pl.LazyFrame:
        """A row per step, in the order of `episodes()`. A gap is null, and so is a column that a layout lacks.

        Numbers have 64 bits, as in `sql` and labels. A float32 becomes the number that it prints as, so `obs_x = 3.1`
        matches. Columns that cannot be united get the suffix `@<layout>`, and the column `layout` names each row's.
        What you then do with the frame is plain polars, where `dt.hour()` has 8 bits and a cast of a time uses UTC.
        """
        return ordered_steps(self._selection)

    def sql(self, text: str) -> pl.DataFrame:
        """The result of a query on the tables `episodes` and `steps`."""
        return run_sql(self._selection, text)

    def episode(self, id: str) -> Episode:
        """The episode of this `episode_id`."""
        return read_episode(self._selection, id)

    def stats(self, *, quantiles: Sequence[float] = (), by: Keys = ()) -> Stats:
        """Exact statistics over every row, or over each group of `by`. The quantile 0.5 adds the column `p50`."""
        return Stats(grouped_table(self._selection, quantiles, by))

    def compare(self, label: str, *, baseline: object, within: Keys = ()) -> pl.DataFrame:
        """A row per other value of `label` and objective: its `mean` return, the `baseline`'s, and their `difference`.

        Only the `groups` of `within` that hold both count, each one once. `low` and `high` are a 95% t interval of the
        difference: paired over the groups or, with a single group, Welch's over its episodes. With a single episode on
        either side there is none.

        A return is a sum, so this refuses where one side's unfinished episodes have other lengths than the other's. Add
        `length` to `within`, or cut them to one length. An episode that terminated may have any length.
        """
        return compare(self._selection, label, baseline, within)

    def audit(self, *, length: int = 48, against: "Lake | None" = None) -> pl.DataFrame:
        """A row for each finding of the checks in docs/audit.md.

        `length` is that of your windows. Give the other side of a split as `against`, to look for leaks too.
        """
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
        """Write one HTML page that works offline. It draws up to 12 groups and about 3,000 episodes, or a sample.

        Args:
            color: The label to colour and compare by. Without `baseline`, the comparison is by `policy`.
            within: Each group gets a panel, and `[]` asks for one plot. By default the panels follow the label whose
                groups lie furthest apart in their returns, if one plot would squash them.
            baseline: A value of that label. By default it is one such as "baseline" or "rule_based", or the commonest.
            episode: The id of the episode whose trend lines are drawn.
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

    def plot(self, columns: str | Sequence[str] | None = None, episodes: str | Sequence[str] | None = None) -> Any:
        """A plotly Figure with trend lines of these step columns or globs, for these episode ids.

        By default it draws all of a log, or else the first five episodes. Long lines are thinned so that peaks stay.
        """
        return trends(self._selection, columns, episodes)

    def refresh(self) -> "Lake":
        """The whole lake as of its latest commit, without any selection or view."""
        self._selection.refuse_concat("refresh")
        return Lake(self.path)

    # Selections

    def filter(self, expr: pl.Expr | str) -> "Lake":
        """The episodes that match a polars expression, or a condition in SQL."""
        return _lake(ranking.matching(self._selection, expr))

    def top_k(self, k: float, *, by: Keys, within: Keys = ()) -> "Lake":
        """The best of each group: `k` of them if it is an int, and `max(1, round(k * n))` if it is a float.

        Ties go by id, and missing values come last.
        """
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

    def balance(self, by: Keys, shares: Mapping[Any, float] | None = None) -> "Lake":
        """The same episodes, with each group of `by` given its share of the windows that are drawn.

        Shares are equal by default. They hold at any window length, and among the groups that later selections keep. A
        `boost` then acts within a group, and another `balance` takes the place of the first.
        """
        return _lake(ranking.balance(self._selection, by, shares))

    def split(
        self, fraction: float, by: Keys | None = None, seed: int = 0, exact: bool = False
    ) -> tuple["Lake", "Lake"]:
        """(train, held_out), where about `fraction` of the groups is held out. `by` is labels or expressions.

        By default a group is a stored episode with its pieces, its zones and its equals. A group's side depends only on
        its key and the seed. With `exact` the share is exact, but a side may change when the lake does. If a side would
        be empty, the nearest group crosses. Of a single group, the end is held out.
        """
        train, held_out = splits.split(self._selection, fraction, by, seed, exact)
        return _lake(train), _lake(held_out)

    def split_at(self, time: splits.Moment) -> tuple["Lake", "Lake"]:
        """(before, after). An episode that spans `time` is cut there.

        Without an offset, `time` is local. Where the clock counts seconds, give a duration such as "30d".
        """
        before, after = splits.split_at(self._selection, time)
        return _lake(before), _lake(after)

    @staticmethod
    def concat(lakes: "Iterable[Lake | Location] | Mapping[Any, Lake | Location]", label: str | None = None) -> "Lake":
        """Several lakes, selections and views as one, which is read-only. Nothing is copied.

        The label `label` says where each episode is from: by a dict's keys, for which it is "lake" by default, or else
        by the folder's name. An episode that is given twice counts once, unless the label tells the two apart. Where
        different episodes would share an id, it gains a `+` and a hash.
        """
        if isinstance(lakes, Lake | str | os.PathLike):
            raise TypeError("concat takes a list or a dict of lakes, as in Lake.concat(['office/', 'shop/']).")
        given = list(lakes.values() if isinstance(lakes, Mapping) else lakes)
        members = [(one if isinstance(one, Lake) else Lake(one))._selection for one in given]
        if isinstance(lakes, Mapping):
            keys: list[Any] = list(lakes)
            return _lake(concat(members, label or "lake", keys))
        return _lake(concat(members, label, folder_names(members) if label else ()))

    # Views

    def with_columns(self, /, **columns: pl.Expr | str) -> "Lake":
        """A view with these step columns, each a polars expression or SQL. docs/views.md has the rules.

        Whole numbers do not wrap, and a float32 is compared at its own precision, so `obs_x IN (3.1)` matches.

        A derived observation's final value comes from the final observation, taken as one more row. Where that row
        would change the other steps' values, as in `x - x.mean()`, the final value is a gap.

        A new observation or extra is absent from the layouts that lack its columns. A reward, an action or a replaced
        column is refused unless every layout can compute it, as is the condition of `keep_steps`. A column that is
        computed from itself, as in a change of unit, concerns only the layouts that have it.
        """
        return self._viewed(views.with_columns, columns)

    def drop_columns(self, *globs: str) -> "Lake":
        """A view without the step columns that these names or globs match."""
        return self._viewed(views.drop_columns, globs)

    def rename_columns(self, mapping: Mapping[str, str]) -> "Lake":
        """A view with step columns renamed, from old name to new. A new prefix gives another role."""
        return self._viewed(views.rename_columns, dict(mapping))

    def keep_steps(self, condition: pl.Expr | str) -> "Lake":
        """A view without the steps at which `condition` is false or missing. Each unbroken run left is a piece."""
        return _lake(views.keep_steps(self._selection, condition))

    def cut(self, every: int | str) -> "Lake":
        """A view cut into pieces of so many steps, or by the local calendar of `time`, as with "1w".

        Days begin at midnight and weeks on Monday, so a day has 23 hours when the clocks go forward. A clock in seconds
        is cut from zero. The shorter pieces at either end are kept.

        A piece's `step` starts at 0, and its id is the same however you reach it. An episode that stays whole keeps its
        id. If the parent goes on, the piece is truncated, and its final observation is the parent's next row. The
        labels `parent_id` and `first_step` refer to the stored episode. Your own of those names stay, with a warning.
        """
        return self._viewed(views.cut, every)

    def unstack(self, pattern: str) -> "Lake":
        """A view with an episode for each zone that `pattern` finds, as "action_{zone}_htg_setpoint" does.

        - Names match as whole words, in any letter case and with any separators. The longest wins.
        - Put all of a zone's name in the braces. With "action_zone_{zone}_sp", zone 1 also gets `obs_chiller_1_power`.
        - If zones have objectives of their own, a zone's `reward_total` is the sum of those that it has.
        - A building of one zone, which has `action_htg_setpoint` itself, stays whole. Any other without a zone is
          refused, and so is a column that names two zones or would take another's name.
        - A zone's id is its run's, with `@` and the zone.
        """
        return self._viewed(views.unstack, pattern)

    def join(self, table: pl.DataFrame | pl.LazyFrame, by: str | Sequence[str] = ()) -> "Lake":
        """A view with the table's columns, whose names begin with a role.

        A step gets the latest row at or before its `time`, among those that match it in the labels `by`. It gets a gap
        if there is none, or if that row is older than their median interval. A final observation is looked up at the
        time after the last step. A table with no `time` joins by the labels alone.

        The table's times need a zone if the lake's clock has one, and none if it has none. Dates are local days, and a
        clock in seconds takes seconds. Rows may come in any order, but two that differ for one time are refused.
        """
        return self._viewed(views.join, views.Lookup.of(table, by))

    def _viewed(self, make: Callable[..., Selection], *arguments: Any) -> "Lake":
        return _lake(self._selection.viewed(partial(_called, make, arguments)))

    # Writing back

    def save(self, name: str, *, overwrite: bool = False) -> None:
        """Keep this selection or view in the lake, for `Lake(path, selection=name)`. It never changes."""
        saved.save({name: self._selection}, overwrite=overwrite)

    def delete_selection(self, name: str) -> None:
        """Delete a saved selection. A vacuum then frees the space that it held."""
        saved.delete(self._selection, name)

    def with_labels(self, /, **labels: pl.Expr | str) -> "Lake":
        """The same episodes with more labels, and the lake unchanged.

        Each is an aggregate of an episode's steps, with gaps left out, or an expression over the columns of
        `episodes()`. It holds text, a number or a bool. A date becomes text, and a duration becomes seconds.
        """
        return self._viewed(partial(with_labels, commit=False), labels)

    def add_labels(self, /, **labels: pl.Expr | str) -> "Lake":
        """As `with_labels`, and the labels are committed to the lake. A view refuses this."""
        labelled, side = with_labels(self._selection, labels, commit=True), self._selection.training_side
        return _lake(labelled.trained_on(side and side.then(partial(with_labels, labels=labels, commit=False))))

    def __exported__(self) -> Exported:
        """What an export keeps beside the episodes."""
        return exported(self._selection)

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


def _called(make: Callable[..., Selection], arguments: tuple[Any, ...], selection: Selection) -> Selection:
    return make(selection, *arguments)


def _lake(selection: Selection) -> Lake:
    lake = Lake.__new__(Lake)
    lake._selection = selection
    return lake
