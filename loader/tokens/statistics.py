"""The statistics that a tokenizer is fitted on: those of features, and of returns."""

import numpy as np

from ...query.lake import Lake, selection_of
from ...schema.arrays import Floats
from ...schema.errors import DataError, listing
from ...schema.layout import Field
from ...schema.moments import Moments
from ...schema.union import unite
from ..columns import Members, reward_members
from ..returns import returns_to_go
from .settings import KnownLayout, Returns, Settings
from .vocabulary import Name, own_keys

_MOST_RETURNS = 10_000_000


def feature_moments(lake: Lake) -> dict[Name, Moments]:
    """By vocabulary key, for the features that have any value."""
    rows, found = {row[0]: row[1:] for row in lake.stats().table.iter_rows() if row[1]}, {}
    for name, united in unite(lake.layouts.values(), lambda layout: layout.features).items():
        if name in rows:
            count, mean, std, low, high = rows[name]
            moments = Moments.known([count], [mean], [count * std**2], [low], [high])
            found |= {(f.role, own_keys([f.key], layout)[0]): moments for layout, f in united.members.items()}
    return found


def fit_extremes(lake: Lake) -> dict[str, list[float]]:
    """[least, greatest] by column, for observations and rewards. Default keys carry their layout."""
    found = ((role, key, moments) for (role, key), moments in feature_moments(lake).items())
    return {f"{role}_{key}": [m.low.item(), m.high.item()] for role, key, m in found if role in ("obs", "reward")}


def objective_members(lake: Lake, settings: Settings) -> Members:
    """Each objective that these layouts can give, `total` included."""
    return settings.conventions.rewards(reward_members(list(lake.layouts.values()), total=True))


def fit_returns(lake: Lake, settings: Settings) -> tuple[Returns, list[KnownLayout]]:
    episodes, layouts, conventions = lake.episodes(), lake.layouts, settings.conventions
    members, scales, percentiles = objective_members(lake, settings), {}, {}
    by_layout: dict[str, dict[str, list[float]]] = {name: {} for name in layouts}
    for objective in conventions.rewards(reward_members(list(layouts.values()))):
        fields = members[objective]
        whole = {
            name: episodes[f"return_{fields[name].key}"].filter(rows).to_numpy()
            if name in fields
            else np.zeros(int(rows.sum()))
            for name in layouts
            for rows in [episodes["layout"] == name]
            if name in fields or not conventions.masks_missing_rewards
        }
        seen = whole
        if settings.gamma != 1 or settings.rtg_horizon is not None:
            seen = whole | {name: _step_returns(lake, name, field, settings) for name, field in fields.items()}
        basis = np.concatenate(list((whole if conventions.scales_by_episode else seen).values()))
        scales[objective] = float(np.float32(max(1.0, np.percentile(np.abs(basis), 95)))) if settings.normalize else 1.0
        percentiles[objective] = _percentiles(np.concatenate(list(seen.values())))
        for name, values in seen.items():
            by_layout[name][objective] = _percentiles(values)
    known = [KnownLayout(n, list(lo.obs_keys), list(lo.action_keys), by_layout[n]) for n, lo in layouts.items()]
    return Returns(scales, percentiles), known


def reached_together(like: Lake, quantile: float, settings: Settings, objectives: list[str]) -> dict[str, float]:
    """The return-to-go at the first step of the episode at this quantile of `return_total`."""
    ranked = like.episodes().drop_nulls("return_total").sort("return_total", "episode_id")
    if ranked.is_empty():
        raise DataError("like= holds no episode with rewards. Choose episodes that resemble the one to come.")
    row = ranked.row(round(quantile * (len(ranked) - 1)), named=True)
    members, episode = objective_members(like, settings), like.episode(row["episode_id"])
    fields = {name: members.get(name, {}).get(row["layout"]) for name in objectives}
    if (
        lacking := [name for name, field in fields.items() if not field]
    ) and settings.conventions.masks_missing_rewards:
        raise DataError(
            f"The episode {row['episode_id']} of like= has no {listing(lacking)} reward. Select from the view that "
            "the tokenizer was fitted on."
        )
    discounts = settings.gamma ** np.arange(min(len(episode), settings.rtg_horizon or len(episode)), dtype=np.float64)
    return {
        name: float(episode.columns[field.name][: len(discounts)] @ discounts) if field else 0.0
        for name, field in fields.items()
    }


def _percentiles(values: Floats) -> list[float]:
    return np.percentile(values, np.arange(101)).astype(np.float32).tolist()


def _step_returns(lake: Lake, layout_id: str, reward: Field, settings: Settings) -> Floats:
    """With a discount or a horizon, return-to-go follows the time of day, so every step's counts."""
    every, found = 1 + int(lake.episodes()["length"].sum()) // _MOST_RETURNS, []
    for part in selection_of(lake).parts:
        if part.layout.id == layout_id:
            rewards = part.read([reward.name])[reward.name]
            found.append(
                returns_to_go(rewards, part.lengths, settings.gamma, settings.rtg_horizon)[part.steps() % every == 0]
            )
    return np.concatenate(found)
