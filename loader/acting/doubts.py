"""`Doubts`: warnings that an acting policy is being shown what it never saw in training."""

import math
import warnings

import numpy as np

from ...schema.arrays import Floats
from ...schema.errors import listing
from ..tokens.fit import Fit
from ..tokens.vocabulary import own_keys

_MOST_DEVIATIONS = 10
_SLACK = 0.01  # Of an objective's returns: a target that is just met may end a little past zero.


class Doubts:
    """Each is warned of once."""

    def __init__(self, fit: Fit, layout_id: str, keys: list[str]) -> None:
        self._keys, self._objectives, self._given = keys, list(fit.returns.scales), set[str]()
        features, unknown = fit.vocabulary.statistics("obs", own_keys(keys, layout_id), fit.settings.conventions)
        self._mean, self._std = np.array([[f.mean for f in features], [f.std for f in features]])
        # A rare flag lies many deviations out whenever it is set, so what the fit saw is never doubted.
        seen = np.array([fit.extremes.get(f"obs_{f.key}", [f.mean, f.mean]) for f in features]).reshape(-1, 2)
        self._low = np.minimum(self._mean - _MOST_DEVIATIONS * self._std, seen[:, 0] - self._std)
        self._high = np.maximum(self._mean + _MOST_DEVIATIONS * self._std, seen[:, 1] + self._std)
        unused = {*unknown, *fit.settings.drop_obs}
        unchecked = [f.key in unused or key in unused for key, f in zip(keys, features, strict=True)]
        self._low[unchecked], self._high[unchecked] = -math.inf, math.inf
        self._reachable = [_reachable(fit, name) for name in self._objectives]

    def check(self, obs: Floats, target: Floats, unknown_rewards: list[str], unheard: list[str]) -> None:
        """`obs` and `target` have a row for each zone. `unheard` are the points of a log that were never pushed."""
        is_far = ((obs < self._low) | (obs > self._high)) & np.isfinite(obs)
        if new := [p for p in np.flatnonzero(is_far.any(axis=0)) if f"obs_{self._keys[p]}" not in self._given]:
            first, names = new[0], [f"obs_{self._keys[place]}" for place in new]
            value = obs[is_far[:, first].argmax(), first]
            others = f", and {len(new) - 1} more are far out too" if len(new) > 1 else ""
            self._warn(
                names,
                f"{names[0]} is {value:g}, which is {abs(value - self._mean[first]) / self._std[first]:.0f} "
                f"standard deviations from the {self._mean[first]:.4g} of training{others}. Check the units, and the "
                "order of obs_keys.",
            )
        for name, lefts, (low, high) in zip(self._objectives, target.T.tolist(), self._reachable, strict=True):
            for left in (left for left in lefts if not low <= left <= high):
                self._warn(
                    [f"target {name}"],
                    f"What remains of the target for {name!r} is {left:+.4g}, but no reward in training was "
                    f"{'positive' if left > 0 else 'negative'}, so the policy has never seen such a target. Take one "
                    "from similar episodes of the same length: tokenizer.target_return(0.9, like=selection).",
                )
        for name in unknown_rewards:
            self._warn(
                [f"reward_{name}"],
                f"reward_{name} is missing in this step, as when a column that it names has a gap. Such a step leaves "
                "the target as it is.",
            )
        if unheard:
            self._warn(
                [f"point {name}" for name in unheard],
                f"No reading of {listing(map(repr, unheard))} has been pushed, so it is a gap. Check the name, and "
                "push the present value of a point that is logged on change.",
            )

    def _warn(self, subjects: list[str], message: str) -> None:
        if not self._given.issuperset(subjects):
            self._given.update(subjects)
            warnings.warn(message, stacklevel=4)


def _reachable(fit: Fit, objective: str) -> tuple[float, float]:
    """What the signs of an objective's rewards allow of a return. Some fits know only those of their returns."""
    returns = sorted(fit.returns.percentiles.get(objective, [-1.0, 1.0]))
    least, greatest = fit.extremes.get(f"reward_{objective}", (returns[0], returns[-1]))
    slack = _SLACK * abs(returns[len(returns) // 2]) + 1e-6
    return -math.inf if least < 0 else -slack, math.inf if greatest > 0 else slack
