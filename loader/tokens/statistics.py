"""The statistics that a tokenizer is fitted on: those of features, and of returns."""

from collections.abc import Iterable, Mapping

import numpy as np

from ...query.lake import Lake, selection_of
from ...schema.arrays import Floats, Floats32, Indices, Mask
from ...schema.errors import DataError, listing
from ...schema.layout import Field
from ...schema.moments import Moments
from ...schema.union import unite
from ..columns import Members, reward_members
from ..returns import returns_to_go
from .settings import KnownLayout, Returns, Settings
from .vocabulary import Name, own_keys

_MOST_RETURNS = 10_000_000
_MOST_RANKS = 1001
_ROUNDING = 1e-5  # Of a reward's size: what is left when float32 rewards cancel out.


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


def distinct_actions(lake: Lake, keys: Iterable[str], most: int) -> dict[str, Floats32]:
    """The sorted values of those of these actions that take at most `most`. Any other is soon given up."""
    found = dict.fromkeys(keys, np.empty(0, np.float32))
    for part in selection_of(lake).parts if found else ():
        own = zip(part.layout.scalars("action"), own_keys(part.layout.action_keys, part.layout.id), strict=True)
        wanted = {field.name: key for field, key in own if key in found}
        for _, columns in part.chunks(list(wanted)) if wanted else ():
            for name, key in wanted.items():
                with np.errstate(over="ignore"):
                    found[key] = np.union1d(found[key], columns[name].astype(np.float32))
                if len(found[key]) > most:
                    del found[key]
            if not (wanted := {name: key for name, key in wanted.items() if key in found}):
                break
    return found


def objective_members(lake: Lake, settings: Settings) -> Members:
    """Each objective that these layouts can give, `total` included."""
    return settings.conventions.rewards(reward_members(list(lake.layouts.values()), total=True))


def fit_returns(lake: Lake, settings: Settings) -> tuple[Returns, list[KnownLayout]]:
    episodes, conventions, rows = lake.episodes(), settings.conventions, _rows_by_layout(lake)
    members, moments, scales, reached = objective_members(lake, settings), feature_moments(lake), {}, {}
    is_complete = np.ones(len(episodes), bool)
    for objective in conventions.rewards(reward_members(list(lake.layouts.values()))):
        fields, whole = members[objective], np.zeros(len(episodes))
        counts = np.full(len(episodes), not conventions.masks_missing_rewards)
        for name, field in fields.items():
            whole[rows[name]], counts[rows[name]] = episodes[f"return_{field.key}"].gather(rows[name]).to_numpy(), True
        is_complete &= counts
        reached[objective], basis = whole, whole[counts]
        if fields and (settings.gamma != 1 or settings.rtg_horizon is not None):
            reached[objective], at_steps = _step_returns(lake, fields, settings)
            basis = whole if conventions.scales_by_episode else at_steps
        rewards = [moments[name] for field in fields.values() if (name := ("reward", field.key)) in moments]
        scales[objective] = _return_scale(basis, rewards, conventions.least_return_scale) if settings.normalize else 1.0
    percentiles, layouts = _ranked_returns(lake, rows, reached, is_complete)
    return Returns(scales, percentiles), layouts


def _rows_by_layout(lake: Lake) -> dict[str, Indices]:
    groups = lake.episodes().select("layout").with_row_index().group_by("layout").agg("index")
    return {name: np.array(rows) for name, rows in groups.rows()}


def _ranked_returns(
    lake: Lake, rows: Mapping[str, Indices], reached: Mapping[str, Floats], is_complete: Mask
) -> tuple[dict[str, list[float]], list[KnownLayout]]:
    """What episodes at even steps of rank `reached`: among all, and among those with each layout's observations."""
    ranked, ranks = _by_total(lake), np.full(len(lake), -1)
    ranks[ranked] = np.arange(len(ranked))

    def percentiles(among: Indices) -> dict[str, list[float]]:
        among = among[ranks[among] >= 0]
        if is_complete[among].any():  # An episode that lacks an objective would ask for zero of it.
            among = among[is_complete[among]]
        places = np.rint(np.linspace(0, len(among) - 1, min(len(among), _MOST_RANKS))).astype(np.int64)
        chosen = among[ranks[among].argsort()][places]
        return {objective: values[chosen].tolist() or [0.0] for objective, values in reached.items()}

    alike: dict[frozenset[str], list[Indices]] = {}
    for name, layout in lake.layouts.items():
        alike.setdefault(frozenset(layout.obs_keys), []).append(rows[name])
    by_keys = {keys: percentiles(np.concatenate(own)) for keys, own in alike.items()}
    return percentiles(ranked), [
        KnownLayout(name, list(layout.obs_keys), list(layout.action_keys), by_keys[frozenset(layout.obs_keys)])
        for name, layout in lake.layouts.items()
    ]


def _return_scale(returns: Floats, rewards: list[Moments], least: float) -> float:
    scale = float(np.float32(max(least, np.percentile(np.abs(returns), 95))))
    usual = max((np.hypot(reward.mean, reward.std).item() for reward in rewards), default=0.0)
    return scale if scale > min(_ROUNDING * usual, 1.0) else 1.0


def _by_total(lake: Lake) -> Indices:
    """The rows of the episodes that have rewards, from the lowest total to the highest."""
    if "return_total" not in (episodes := lake.episodes()).columns:
        return np.empty(0, np.int64)
    totals = episodes.select("return_total", "episode_id").with_row_index().drop_nulls("return_total")
    return totals.sort("return_total", "episode_id")["index"].to_numpy().astype(np.int64)


def reached_together(like: Lake, quantile: float, settings: Settings, objectives: list[str]) -> dict[str, float]:
    """The return-to-go at the first step of the episode at this quantile of `return_total`."""
    if not len(ranked := _by_total(like)):
        raise DataError("like= holds no episode with rewards. Choose episodes that resemble the one to come.")
    row = like.episodes().row(int(ranked[round(quantile * (len(ranked) - 1))]), named=True)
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


def _step_returns(lake: Lake, rewards: Mapping[str, Field], settings: Settings) -> tuple[Floats, Floats]:
    """Return-to-go at each episode's first step, and at steps of all kinds, since it follows the time of day."""
    firsts, every, found = np.zeros(len(lake)), 1 + int(lake.episodes()["length"].sum()) // _MOST_RETURNS, []
    for part in selection_of(lake).parts:
        if field := rewards.get(part.layout.id):
            values = part.read([field.name])[field.name]
            to_go = returns_to_go(values, part.lengths, settings.gamma, settings.rtg_horizon)
            firsts[part.chosen] = to_go[part.starts]
            found.append(to_go[part.steps() % every == 0])
    return firsts, np.concatenate(found)
