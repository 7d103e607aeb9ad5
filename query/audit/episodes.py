"""Checks of whole episodes: duplicates, groups, lengths and returns."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from ...schema.errors import listing
from ...schema.format.segments import END_TIME, START_TIME
from ..clocks import CLOCK, clocks_of, united_clocks
from ..ranking import groups
from ..selection import Selection
from .evidence import Evidence
from .findings import Finding

RANKED = "policy"
"""The label that a ranking is supposed to tell apart."""

_EXPLAINS = 0.5
_MOST_GROUPS = 100
_MOST_LISTED = 20


def duplicates(evidence: Evidence) -> Iterator[Finding]:
    episodes = evidence.selection.episodes
    _, group, counts = np.unique(evidence.scan.digests, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(counts > 1)
    remedy = "Keep one of each (filter, or trajlake remove); in a split they leak."
    for number in repeated[:_MOST_LISTED]:
        twins = episodes.filter(group == number)
        sources = listing(twins["source"].unique().sort(), 4)
        text = f"{len(twins):,} duplicate episodes have the same steps, from {sources}."
        yield Finding("warning", "duplicates", listing(twins["episode_id"], 4), text, remedy)
    if len(rest := repeated[_MOST_LISTED:]):
        text = f"{len(rest):,} more sets of duplicates, with {counts[rest].sum():,} episodes."
        yield Finding("warning", "duplicates", "episodes", text, remedy)


def leaks(evidence: Evidence) -> Iterator[Finding]:
    if evidence.against is None:
        return
    leaked = evidence.selection.ordered["episode_id"].filter(
        np.isin(evidence.scan.digests, evidence.against.scan.digests)
    )
    if len(leaked):
        text = f"{len(leaked):,} episodes have a duplicate across the split, so held-out error will look too good."
        yield Finding("warning", "leak", listing(leaked, 4), text, "Remove duplicates first, or split with by=.")


def shared_time(evidence: Evidence) -> Iterator[Finding]:
    """Clocks that count from a start all begin alike, so only dates are compared."""
    if evidence.against is None:
        return
    ours, theirs = evidence.selection.ordered, evidence.against.selection.rows
    if not (clocks_of(ours) and clocks_of(theirs)):
        return
    overlapping = []
    for dtype, clocks in united_clocks(clocks_of(ours) + clocks_of(theirs)).values():
        if dtype == pl.Duration:
            continue
        here, there = (side.filter(pl.col(CLOCK).is_in(clocks)) for side in (ours, theirs.sort(START_TIME)))
        # The latest end among those of theirs that begin before one of ours is over.
        latest = np.append(np.iinfo(np.int64).min, np.maximum.accumulate(there[END_TIME].to_numpy()))
        begun = np.searchsorted(there[START_TIME].to_numpy(), here[END_TIME].to_numpy(), side="right")
        overlapping += here["episode_id"].filter(latest[begun] >= here[START_TIME].to_numpy()).to_list()
    if overlapping:
        text = (
            f"{len(overlapping):,} of {len(ours):,} episodes overlap in time with one across the split. At one site "
            "they share its weather and occupants, so held-out error will look too good."
        )
        remedy = "Hold out a whole period, with split_at."
        yield Finding("warning", "shared_time", listing(overlapping, 4), text, remedy)


def grouping_labels(table: pl.DataFrame, labels: list[str]) -> list[str]:
    """The labels that put episodes into a few groups."""
    return [name for name in labels if 1 < table[name].n_unique() <= min(_MOST_GROUPS, max(2, len(table) // 2))]


def dropped_groups(evidence: Evidence) -> Iterator[Finding]:
    kept, whole = evidence.selection.rows, evidence.selection.snapshot.table
    if len(kept) == len(whole):
        return
    labels = grouping_labels(whole, evidence.selection.labels)[:8]
    dropped = {
        names: set(whole[list(names)].unique().rows()) - set(kept[list(names)].unique().rows())
        for names in [(name,) for name in (*labels, "layout")] + list(itertools.combinations(labels, 2))
    }
    for names, values in dropped.items():
        # Some policies are meant to lose, and a pair is news only where each of its values survives.
        if len(names) == 2:
            lost = [{value[0] for value in dropped[name,]} for name in names]
            values = {
                pair for pair in values if RANKED not in names and pair[0] not in lost[0] and pair[1] not in lost[1]
            }
        if values:
            shown = listing(sorted("/".join(map(str, value)) for value in values))
            text = f"The selection drops every episode whose {'/'.join(names)} is {shown}."
            remedy = f"Unless that is meant, select with within={list(names)}."
            yield Finding("info" if names == (RANKED,) else "warning", "dropped_group", "/".join(names), text, remedy)


def lengths(evidence: Evidence) -> Iterator[Finding]:
    episodes, length = evidence.selection.rows, evidence.length
    lengths = episodes["length"].to_numpy()
    if short := int((lengths < length).sum()):
        text = f"{short:,} of {len(lengths):,} episodes are shorter than a window of {length}, and will be padded."
        yield Finding("info", "short_episodes", "length", text, "Use time_mask, a shorter window, or filter on length.")
    if lengths.max() > 1.1 * lengths.min() and episodes["return_total"].is_not_null().any():
        text = f"Lengths run from {lengths.min():,} to {lengths.max():,} steps, so returns are not comparable."
        remedy = "Unless lasting long is the goal, rank by return / length, or with within='length'."
        yield Finding("warning", "unequal_lengths", "length", text, remedy)


def _explained_share(values: np.ndarray, keys: list[pl.Series]) -> float:
    """The share of the variance that lies between groups; zero where so many groups might explain it by chance."""
    members = groups(keys, len(values))
    if len(members) > len(values) // 2 or not values.var():
        return 0.0
    left = sum(values[rows].var() * len(rows) for rows in members) / (values.var() * len(values))
    return float(1 - left) if left * (len(values) - 1) / (len(values) - len(members)) <= 1 - _EXPLAINS else 0.0


class Explanation(NamedTuple):
    share: float
    labels: tuple[str, ...]
    column: str
    scope: str


def explanations(selection: Selection) -> Iterator[Explanation]:
    """Among all episodes, and among the largest set of like ones, where differences between layouts cannot hide it."""
    episodes = selection.episodes
    alike = episodes[
        max(groups([episodes["layout"], episodes["length"]], len(episodes)), key=lambda r: (len(r), -r[0]))
    ]
    scopes = {"": episodes}
    if len(episodes) > len(alike) > len(episodes) // 4:
        scopes[f" among the {len(alike):,} episodes of the commonest layout and length"] = alike
    for (scope, rows), column in itertools.product(scopes.items(), (f"return_{name}" for name in selection.objectives)):
        table = rows.filter(pl.col(column).is_not_null())
        labels = grouping_labels(table, [name for name in selection.labels if name != RANKED])[:8]
        values = (table[column] / table["length"]).to_numpy()
        candidates = [names for size in (1, 2) for names in itertools.combinations(labels, size)]
        shares = {names: _explained_share(values, [table[name] for name in names]) for names in candidates}
        pairs = [n for n in shares if len(n) == 2 and shares[n] > max(shares[n[:1]], shares[n[1:]]) + 0.1]
        for names in [n for n in shares if len(n) == 1 and shares[n]] + sorted(pairs, key=shares.__getitem__)[-1:]:
            yield Explanation(shares[names], names, column, scope)


def explained_returns(evidence: Evidence) -> Iterator[Finding]:
    for share, labels, column, scope in explanations(evidence.selection):
        text = (
            f"{share:.0%} of the variance in {column} per step{scope} is explained by {' and '.join(labels)}, so a "
            "plain top-k picks by that."
        )
        remedy = f"Unless that is what you rank, select with within={list(labels)}."
        yield Finding("warning", "label_explains_return", column, text, remedy)
