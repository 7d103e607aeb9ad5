"""`Window`: the last steps of a live episode, and their tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...schema.arrays import Columns, Floats, Floats32
from ..gather import ALL
from ..tokens.encoder import Encoder, RawRows
from ..tokens.fit import Fit
from ..tokens.plan import plan_for_keys
from .doubts import Doubts
from .values import json_floats

_INPUTS = ("feature_ids", "feature_values", "zone_ids", "attention_mask", "time_mask")
_ARRAYS = ("_obs", "_recent", "_actions", "_rtg")


class Window:
    """Of `lanes` episodes that go in step, as those of a building's zones do."""

    def __init__(
        self, fit: Fit, keys: Sequence[str], action_keys: Sequence[str], layout: str | None, length: int, lanes: int
    ) -> None:
        layout_id = fit.layout_id(keys, action_keys, layout)
        plan = plan_for_keys(fit, layout_id, keys, action_keys)
        plan.warn()
        self.doubts = Doubts(fit, layout_id, list(keys))
        self.action_slots = slice(plan.obs_tokens, plan.obs_tokens + plan.action_tokens)
        self.context, self.lanes, self._length = plan.context, lanes, length
        self._encoder, self._centres = Encoder(fit, [plan], length, compact=False), np.array(plan.centres)
        self._obs = np.zeros((lanes, length + fit.settings.horizon, len(keys)), np.float32)
        self._recent = np.zeros((lanes, plan.context.recent_steps, len(keys)), np.float32)
        self._actions = np.zeros((lanes, 1 + length, len(action_keys)), np.float32)
        self._rtg = np.zeros((lanes, length, len(fit.returns.scales)), np.float32)
        self.seen = 0

    @property
    def position(self) -> int:
        return min(self.seen, self._length) - 1

    def clear(self) -> None:
        self.seen = 0
        for name in _ARRAYS:
            getattr(self, name)[:] = 0

    def add(self, obs: Floats, target: Floats) -> None:
        if self.seen >= self._length:
            for rows in (self._obs[:, : self._length], self._actions, self._rtg):
                rows[:, :-1] = rows[:, 1:]
        self.seen += 1
        self._obs[:, self.position], self._rtg[:, self.position] = obs - self._centres, target
        if self.seen == 1 or self.seen > self._length:  # The window has another first step.
            self._recent = np.concatenate([self._recent, self._obs[:, :1]], axis=1)[:, 1:]

    def act(self, actions: Floats) -> None:
        self._actions[:, 1 + self.position] = actions

    def inputs(self, coming: Floats32 | None) -> Columns:
        steps = np.full(self.lanes, self.position + 1)
        raw = RawRows(
            obs=self._obs.copy(),
            actions=self._actions,
            steps=steps,
            observed=steps,
            starts=self.seen - steps,
            may_have_gaps=not (np.isfinite(self._obs).all() and np.isfinite(self._recent).all()),
            recent=self._recent if self._recent.shape[1] else None,
            coming=None if coming is None else np.tile(coming, (self.lanes, 1)),
        )
        batch = self._encoder.begin(np.zeros(self.lanes, np.int64))
        self._encoder.write(batch, 0, ALL, raw)
        batch = self._encoder.finish(batch, steps, self._rtg.copy())
        returns = ["rtg", *(f"rtg_{name}" for name in self._encoder.objectives)]
        return {name: batch[name] for name in (*_INPUTS, *self.context.batch_keys, *returns)}

    def state(self) -> dict[str, Any]:
        return {"seen": self.seen} | {name[1:]: json_floats(getattr(self, name).reshape(-1)) for name in _ARRAYS}

    def load(self, state: Mapping[str, Any]) -> None:
        arrays = {name: np.array(state[name[1:]], np.float32).reshape(getattr(self, name).shape) for name in _ARRAYS}
        vars(self).update(arrays, seen=int(state["seen"]))
