"""What in a selection will go wrong in training."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ..schema.errors import listing
from .findings import Finding, findings_table
from .ranking import groups
from .stats import feature_names
from .survey import Survey, survey

if TYPE_CHECKING:
    from .lake import Lake

_NEARLY_ALL = 0.99
_FLOAT32_SPREAD = 1e-5  # Relative to the mean; float32 resolves only about a hundred levels of it.
_EXPLAINS = 0.5
_MOST_GROUPS = 100
_MOST_LISTED = 20
_RANKED = "policy"  # The label that a ranking is supposed to tell apart.


def audit(lake: "Lake", length: int, against: "Lake | None") -> pl.DataFrame:
    if not len(lake):
        return findings_table([Finding("warning", "empty", "selection", "It has no episodes.", "Check the filters.")])
    episodes, seen = lake.episodes(), survey(lake._selection.snapshot, lake._selection.parts)
    checks = [
        _duplicates(episodes, seen),
        () if against is None else _leaks(episodes, seen, against),
        _dropped_groups(lake),
        _lengths(episodes, length),
        _explained_returns(lake),
        _repeats(seen),
        _features(lake, seen),
    ]
    return findings_table(itertools.chain(*checks))


def _features(lake: "Lake", seen: Survey) -> Iterator[Finding]:
    rows: Counter[str] = Counter()
    steps = dict(lake.episodes().group_by("layout").agg(pl.col("length").sum()).iter_rows())
    for layout, names in feature_names(list(lake.layouts.values())).items():
        rows.update(dict.fromkeys(names, steps[layout]))
    for name, count, mean, std, low, high in lake.stats().table.iter_rows():
        if name.startswith("extra_"):
            continue
        drop = "Leave it out with drop_obs" if name.startswith("obs_") else "Add episodes in which it varies"
        if count < rows[name]:
            text = f"{rows[name] - count:,} of {rows[name]:,} values ({1 - count / rows[name]:.1%}) are missing."
            yield Finding("warning", "sensor_gap", name, text, "Tokens mask them; in raw windows, handle the NaN.")
        if not count:
            continue
        value, share = next(iter(seen.common.get(name, Counter()).most_common(1)), (0, 0))
        if low == high:
            yield Finding("info", "constant", name, f"It is constant: always {low:g}.", f"{drop}.")
        elif share >= _NEARLY_ALL * count:
            text = f"It is nearly constant: {value:g} in {share / count:.2%} of steps, so the rest will stand out."
            yield Finding("info", "nearly_constant", name, text, f"{drop}, or set its std in tokenizer.vocabulary.")
        elif std < _FLOAT32_SPREAD * abs(mean):
            text = f"It is nearly constant: {mean:.9g} ± {std:.3g}, which float32 batches barely resolve."
            yield Finding("warning", "nearly_constant", name, text, f"{drop}, or subtract its offset at the source.")


def _duplicates(episodes: pl.DataFrame, seen: Survey) -> Iterator[Finding]:
    _, group, counts = np.unique(seen.digests, return_inverse=True, return_counts=True)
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


def _leaks(episodes: pl.DataFrame, seen: Survey, other: "Lake") -> Iterator[Finding]:
    leaked = episodes["episode_id"].filter(
        np.isin(seen.digests, survey(other._selection.snapshot, other._selection.parts).digests)
    )
    if len(leaked):
        text = f"{len(leaked):,} episodes have a duplicate across the split, so held-out error will look too good."
        yield Finding("warning", "leak", listing(leaked, 4), text, "Remove duplicates first, or split with by=.")


def grouping_labels(table: pl.DataFrame, labels: list[str]) -> list[str]:
    """The labels that put episodes into a few groups."""
    return [name for name in labels if 1 < table[name].n_unique() <= min(_MOST_GROUPS, max(2, len(table) // 2))]


def _dropped_groups(lake: "Lake") -> Iterator[Finding]:
    whole = lake._selection.snapshot.table
    if len(lake) == len(whole):
        return
    kept = whole.join(lake.episodes().select("episode_id"), on="episode_id")
    labels = grouping_labels(whole, [label for label in lake.labels if label in whole.columns])[:8]
    dropped = {
        names: set(whole[list(names)].unique().rows()) - set(kept[list(names)].unique().rows())
        for names in [(name,) for name in (*labels, "layout")] + list(itertools.combinations(labels, 2))
    }
    for names, values in dropped.items():
        # Some policies are meant to lose, and a pair is news only where each of its values survives.
        if len(names) == 2:
            lost = [{value[0] for value in dropped[name,]} for name in names]
            values = {
                pair for pair in values if _RANKED not in names and pair[0] not in lost[0] and pair[1] not in lost[1]
            }
        if values:
            shown = listing(sorted("/".join(map(str, value)) for value in values))
            text = f"The selection drops every episode whose {'/'.join(names)} is {shown}."
            remedy = f"Unless that is meant, select with within={list(names)}."
            yield Finding("info" if names == (_RANKED,) else "warning", "dropped_group", "/".join(names), text, remedy)


def _lengths(episodes: pl.DataFrame, length: int) -> Iterator[Finding]:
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


def _explained_returns(lake: "Lake") -> Iterator[Finding]:
    """Among all episodes, and among the largest set of like ones, where differences between layouts cannot hide it."""
    episodes = lake.episodes()
    alike = episodes[
        max(groups([episodes["layout"], episodes["length"]], len(episodes)), key=lambda r: (len(r), -r[0]))
    ]
    scopes = {"": episodes}
    if len(episodes) > len(alike) > len(episodes) // 4:
        scopes[f" among the {len(alike):,} episodes of the commonest layout and length"] = alike
    objectives = dict.fromkeys(name for layout in lake.layouts.values() for name in layout.objectives)
    for (scope, rows), column in itertools.product(scopes.items(), (f"return_{name}" for name in objectives)):
        table = rows.filter(pl.col(column).is_not_null())
        labels = grouping_labels(table, [name for name in lake.labels if name != _RANKED])[:8]
        values = (table[column] / table["length"]).to_numpy()
        candidates = [names for size in (1, 2) for names in itertools.combinations(labels, size)]
        shares = {names: _explained_share(values, [table[name] for name in names]) for names in candidates}
        pairs = [n for n in shares if len(n) == 2 and shares[n] > max(shares[n[:1]], shares[n[1:]]) + 0.1]
        for names in [n for n in shares if len(n) == 1 and shares[n]] + sorted(pairs, key=shares.__getitem__)[-1:]:
            text = (
                f"{shares[names]:.0%} of the variance in {column} per step{scope} is explained by "
                f"{' and '.join(names)}, so a plain top-k picks by that."
            )
            remedy = f"Unless that is what you rank, select with within={list(names)}."
            yield Finding("warning", "label_explains_return", column, text, remedy)


def _repeats(seen: Survey) -> Iterator[Finding]:
    if seen.followers:
        share = seen.repeats / seen.followers
        text = f"The action repeats the one before in {share:.1%} of steps."
        remedy = "Report a repeat-the-last-action baseline beside any action accuracy."
        yield Finding("warning" if share > 0.5 else "info", "repeated_actions", "actions", text, remedy)
