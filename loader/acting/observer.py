"""`Observer`: from what an environment gives to the observations of the view that a tokenizer was fitted on."""

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from ...query.views.live import Call, LiveColumns, Row, Steps
from ...schema.arrays import Floats
from ...schema.columns import to_numpy
from ...schema.errors import DataError, listing
from ..tokens.fit import Fit
from .values import flattened, vector


def _keys(names: Collection[str]) -> list[str]:
    return [name.removeprefix("obs_") for name in names if name.startswith("obs_")]


class Observer:
    """`given` are the keys that the user named, and `keys` those of the tokens."""

    def __init__(
        self, fit: Fit, given: list[str], action_keys: list[str], columns: Call | Sequence[Call] | None
    ) -> None:
        lineage, self._dropped, self._objectives = fit.lineage, fit.settings.drop_obs, list(fit.returns.scales)
        self._actions = [f"action_{key}" for key in action_keys]
        rewards = [f"reward_{name}" for name in dict.fromkeys([*self._objectives, "total"])]
        self._columns = None if columns is None else LiveColumns(columns, lineage, self._actions + rewards)
        self._ahead, self._overwritten = _keys(lineage.ahead), _keys(lineage.overwritten)
        self._made = _keys(self._columns.names) if self._columns else []
        self._renamed = {
            old.removeprefix("obs_"): new.removeprefix("obs_")
            for old, new in lineage.renamed.items()
            if old.startswith("obs_") and new.removeprefix("obs_") not in given
        }
        self._given = [self._renamed.get(key, key) for key in given]
        self.keys, derived = self._token_keys(fit)
        self._check(derived)
        self._is_plain = self._columns is None and not self._renamed and self.keys == given and not self._ahead

    def _token_keys(self, fit: Fit) -> tuple[list[str], list[str]]:
        """The keys, in the order of training where that is known, and those of them that the fit saw derived."""
        new = {*self._given} - {key for layout in fit.layouts for key in layout.obs_keys}
        left_out = _keys(fit.lineage.left_out)
        left_out += [key for key in new if any(fnmatchcase(f"obs_{key}", glob) for glob in fit.lineage.dropped)]
        own = [key for key in self._given if key not in left_out]
        made = [key for key in self._made if key not in (*own, *left_out)]
        derived = [_keys(fit.lineage.derived.get(layout.id, ())) for layout in fit.layouts]
        for layout, keys in zip(fit.layouts, derived, strict=True):
            if set(layout.obs_keys) == set(own):
                return own, keys
        for layout, keys in zip(fit.layouts, derived, strict=True):
            if set(own) <= set(layout.obs_keys) <= {*own, *made, *keys}:
                return list(layout.obs_keys), keys
        everywhere = [key for key in derived[0] if all(key in keys for keys in derived)]
        return list(dict.fromkeys([*own, *made, *everywhere])), everywhere

    def _check(self, derived: list[str]) -> None:
        unmade = [key for key in derived if key not in (*self._made, *self._ahead, *self._dropped)]
        if missing := [key for key in unmade if key not in self._given]:
            raise DataError(
                f"The tokenizer was fitted on a view that derives {listing(f'obs_{key}' for key in missing)}. Pass "
                "columns= what with_columns was given, or add them to obs_keys and compute them yourself."
            )
        if changed := [f"obs_{key}" for key in unmade if key in self._overwritten]:
            raise DataError(
                f"The tokenizer was fitted on a view that changes {listing(changed)}. Pass columns= what with_columns "
                f"was given, or, if your values are changed already, {{{changed[0]!r}: pl.col({changed[0]!r})}}."
            )

    def read(self, obs: Any, steps: Steps | None) -> tuple[Floats, Steps | None, Row]:
        """The values of `keys`; the episode with this step; and the derived columns of the step before."""
        if self._is_plain:
            return vector("obs", obs, self.keys, self._dropped), None, {}
        named, before = self._named(obs), {}
        if self._columns:
            observed = {f"obs_{key}": value for key, value in named.items() if isinstance(value, numbers.Real)}
            others = {name: value for name, value in named.items() if name not in self._given}
            steps, now, before = self._columns.observed(steps, observed | others)
            computed = _keys(now)
            for key in self._made:
                is_stale = key in self._overwritten and key not in self._ahead
                if key in self.keys and key not in (*computed, *self._dropped) and (is_stale or key not in named):
                    way_out = f" Pass it to observe by name, as {key!r}." * (key in self._ahead)
                    raise ValueError(f"obs_{key} cannot be computed: {steps.lacking[f'obs_{key}']}.{way_out}")
            named |= {key: math.nan if now[f"obs_{key}"] is None else now[f"obs_{key}"] for key in computed}
        if lacking := [key for key in self._ahead if key in self.keys and key not in (*named, *self._dropped)]:
            raise ValueError(
                f"{listing(f'obs_{key}' for key in lacking)} cannot be computed from the steps so far. Pass a dict to "
                f"observe, with {listing(lacking)} in it."
            )
        return vector("obs", named, self.keys, self._dropped), steps, before

    def _named(self, obs: Any) -> Row:
        if isinstance(obs, Mapping):
            named = {self._renamed.get(key, key): value for key, value in flattened(obs).items()}
            return named | {key: named[f"obs_{key}"] for key in self._ahead if f"obs_{key}" in named}
        stored = [key for key in self._given if key not in self._made or key in self._overwritten]
        keys = stored if to_numpy(obs).size == len(stored) else self._given
        named = zip(keys, vector("obs", obs, keys).tolist(), strict=True)
        # In an array, such a key is far more likely the sensor's own value.
        return {key: value for key, value in named if not (key in self._ahead and key in self._overwritten)}

    def owed(self, steps: Steps | None, rewards: Collection[str]) -> list[str]:
        """The objectives that are not among `rewards`, and that the next observation will give."""
        lacking = [name for name in self._objectives if name not in rewards]
        for name in lacking:
            if steps and (cause := steps.lacking.get(f"reward_{name}")):
                raise ValueError(f"reward_{name} cannot be computed: {cause}. Or pass this reward to confirm.")
        return [name for name in lacking if steps and steps.computes(f"reward_{name}")]

    def confirmed(self, steps: Steps | None, action: Floats, rewards: Mapping[str, float]) -> Steps | None:
        total = {"reward_total": sum(rewards.values())} if len(rewards) == len(self._objectives) else {}
        outcome = dict(zip(self._actions, action.tolist(), strict=True)) | total
        return steps and steps.confirmed(outcome | {f"reward_{name}": value for name, value in rewards.items()})
