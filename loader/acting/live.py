"""`LiveWindow`: the window that ends now, built by the same code as in training."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...query.views.live import Call, Steps
from ...schema.arrays import Floats, Floats32
from ...schema.columns import to_numpy
from ...schema.errors import listing, whole_number
from ...schema.layout import check_distinct
from ..gather import ALL
from ..limits import MOST_STEPS, check_batch
from ..tokens.encoder import Encoder, RawRows, window_bytes
from ..tokens.plan import plan_for_keys
from ..tokens.tokenizer import Tokenizer, fit_of
from .doubts import Doubts
from .observer import Observer
from .values import vector

if TYPE_CHECKING:
    from ..pytorch.tensors import Device, Tensors

ByObjective = float | Mapping[str, float]

_INPUTS = ("feature_ids", "feature_values", "zone_ids", "attention_mask", "time_mask")


class LiveWindow:
    """Call `observe` and `confirm` in turn. A refused call changes nothing.

    Until `length` steps have passed, the window is padded on the right; `position` is the row of the present step.
    For a tokenizer that was fitted on a view, `columns` is what `with_columns` was given, or a list for several calls.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        obs_keys: Sequence[str],
        action_keys: Sequence[str],
        length: int = 48,
        target_return: ByObjective | None = None,
        *,
        preference: float = 0.5,
        device: "Device" = None,
        layout: str | None = None,
        columns: Call | Sequence[Call] | None = None,
    ) -> None:
        self.obs_keys, self.action_keys = [str(key) for key in obs_keys], [str(key) for key in action_keys]
        check_distinct(self.obs_keys)
        check_distinct(self.action_keys)
        self.length = whole_number("length", length, most=MOST_STEPS)
        fit = fit_of(tokenizer)
        check_batch(1, window_bytes(fit.settings, self.length, compact=False))
        self._settings, self._objectives, self._device = fit.settings, tokenizer.objectives, device
        self._observer = Observer(fit, self.obs_keys, self.action_keys, columns)
        layout_id = fit.layout_id(self._observer.keys, self.action_keys, layout)
        plan = plan_for_keys(fit, layout_id, self._observer.keys, self.action_keys)
        plan.warn()
        self._doubts = Doubts(fit, layout_id, self._observer.keys)
        self.action_slots = slice(plan.obs_tokens, plan.obs_tokens + plan.action_tokens)
        """Where the action tokens lie within a step."""
        self._context, self._encoder = plan.context, Encoder(fit, [plan], self.length, compact=False)
        self._centres = np.array(plan.centres)
        self._preference = float(preference)
        if target_return is None and self._objectives:
            raise ValueError("LiveWindow needs target_return. tokenizer.target_return() suggests one from the data.")
        self._first_target = self._by_objective("target_return", {} if target_return is None else target_return)
        self.reset()

    def reset(self, target_return: ByObjective | None = None) -> None:
        """Begin a new episode, by default with the same target as the last."""
        if target_return is not None:
            self._first_target = self._by_objective("target_return", target_return)
        self._target = self._first_target.copy()
        self._obs = np.zeros((self.length + self._settings.horizon, len(self._centres)), np.float32)
        self._recent = np.zeros((self._context.recent_steps, len(self._centres)), np.float32)
        self._actions = np.zeros((1 + self.length, len(self.action_keys)), np.float32)
        self._rtg = np.zeros((self.length, len(self._objectives)), np.float32)
        self._seen = 0
        self._steps: Steps | None = None
        self._owed: list[str] = []
        self._awaits_confirm = False

    @property
    def position(self) -> int:
        return min(self._seen, self.length) - 1

    @property
    def return_to_go(self) -> dict[str, float]:
        """What remains of the target, in the rewards' own units."""
        return dict(zip(self._objectives, self._target.tolist(), strict=True))

    def observe(self, obs: Any, *, target_return: ByObjective | None = None, forecast: Any = None) -> "Tensors":
        """The model's inputs, as a batch of one. `obs` is an array in the order of `obs_keys`, or a dict by name.

        `target_return` replaces what remains of the target. `forecast` gives the coming outdoor temperatures, or their
        mean, to a tokenizer that uses them.
        """
        if self._awaits_confirm:
            raise ValueError(
                "observe was called twice in a row. Call confirm with the executed action first, or reset."
            )
        values, history, derived = self._observer.read(obs, self._steps)
        earned = {name: derived[f"reward_{name}"] for name in self._owed}
        target = self._run_down(np.array([earned.get(name) or 0.0 for name in self._objectives]))
        target = target if target_return is None else self._by_objective("target_return", target_return)
        coming = self._forecast(forecast)
        self._doubts.check(values, target, [name for name, reward in earned.items() if reward is None])
        row, self._steps, self._owed = (values - self._centres).astype(np.float32), history, []
        if self._seen >= self.length:
            for rows in (self._obs[: self.length], self._actions, self._rtg):
                rows[:-1] = rows[1:]
        self._seen += 1
        self._target, self._awaits_confirm = target, True
        self._obs[self.position], self._rtg[self.position] = row, target
        if self._seen == 1 or self._seen > self.length:  # The window has another first step.
            self._recent = np.concatenate([self._recent, self._obs[:1]])[1:]
        batch, raw = self._encoder.begin(np.zeros(1, np.int64)), self._raw_rows(coming)
        self._encoder.write(batch, 0, ALL, raw)
        batch = self._encoder.finish(batch, raw.steps, self._rtg[None].copy())
        names = [*_INPUTS, *self._context.batch_keys, "rtg", *(f"rtg_{name}" for name in self._objectives)]
        preference = np.array([self._preference], np.float32)
        from ..pytorch.tensors import as_tensors

        return as_tensors({name: batch[name] for name in names} | {"pref_lambda": preference}, self._device)

    def confirm(self, action: Any, rewards: ByObjective | None = None) -> None:
        """Record the action that was really executed, in physical units, and the rewards that followed.

        Rewards that `columns` derives may be left out. They are then computed at the next `observe`.
        """
        if not self._awaits_confirm:
            raise ValueError("confirm was called with no observation waiting. Call observe first.")
        values = vector("action", action, self.action_keys)
        row = values.astype(np.float32)
        if not np.isfinite(row).all():
            raise ValueError(f"The action must be finite, not {row.tolist()}.")
        rewards = {} if rewards is None else rewards
        owed = self._observer.owed(self._steps, rewards) if isinstance(rewards, Mapping) else []
        earned = self._by_objective(
            "rewards", {**rewards, **dict.fromkeys(owed, 0.0)} if isinstance(rewards, Mapping) else rewards
        )
        known = {name: reward for name, reward in zip(self._objectives, earned, strict=True) if name not in owed}
        self._steps, self._owed = self._observer.confirmed(self._steps, values, known), owed
        self._actions[1 + self.position] = row
        self._target, self._awaits_confirm = self._run_down(earned), False

    def _raw_rows(self, coming: Floats32 | None) -> RawRows:
        steps = np.array([self.position + 1])
        return RawRows(
            obs=self._obs[None].copy(),
            actions=self._actions[None],
            steps=steps,
            observed=steps,
            starts=self._seen - steps,
            may_have_gaps=not (np.isfinite(self._obs).all() and np.isfinite(self._recent).all()),
            recent=self._recent[None] if len(self._recent) else None,
            coming=coming,
        )

    def _run_down(self, earned: Floats) -> Floats:
        # A discounted or truncated sum cannot be run down from past rewards, so such a target is held.
        is_held = self._settings.gamma != 1 or self._settings.rtg_horizon is not None
        return self._target if is_held else self._target - earned

    def _by_objective(self, what: str, values: Any) -> Floats:
        if isinstance(values, Mapping):
            if values.keys() - {"total"} != set(self._objectives) - {"total"} or not values.keys() >= set(
                self._objectives
            ):
                raise ValueError(f"{what} must have the objectives {listing(self._objectives)}, not {listing(values)}.")
            values = [float(values[name]) for name in self._objectives]
        numbers = to_numpy(values).astype(np.float64).reshape(-1)
        if len(numbers) != len(self._objectives) or not np.isfinite(numbers).all():
            raise ValueError(f"{what} must give a finite number for each of: {listing(self._objectives)}.")
        return numbers

    def _forecast(self, forecast: Any) -> Floats32 | None:
        if forecast is None:
            message = (
                f"This tokenizer was trained with {self._context.forecast_text}. "
                "Pass observe(obs, forecast=...); an empty list stands for no forecast."
            )
            if self._context.forecast_of is not None and self._settings.conventions.needs_forecast:
                raise ValueError(message)
            if self._context.forecast_of is not None:
                warnings.warn(f"{message} Using the window's own mean.", stacklevel=3)
            return None
        if not self._settings.forecast:
            raise ValueError("This tokenizer uses no forecast. Leave it out, or fit with forecast=True.")
        coming = np.full((1, self._context.forecast_steps), np.nan, np.float32)
        given = to_numpy(forecast).reshape(-1)[: coming.size]
        coming[0, : len(given)] = given
        return coming
