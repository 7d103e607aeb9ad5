"""A trained model as a controller."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from buildings import facts
from controllers import Act
from model import median_bins
from train import LENGTH, load
from views import OBSERVATIONS, OFFSETS
from weeks import WEEK, Period

from trajlake.loader import LiveWindow, Tokenizer

OFFSET_KEYS = [name.removeprefix("action_") for name in OFFSETS]


@dataclass(frozen=True)
class Policy:
    """`target` is the energy and comfort that it is asked for in each week."""

    tokenizer: Tokenizer
    checkpoint: Path
    target: dict[str, float]

    def __call__(self, env: gym.Env, period: Period) -> Act:
        model, known, steps = load(self.tokenizer, self.checkpoint), facts(period), count()
        keys = env.get_wrapper_attr("observation_variables")
        live = LiveWindow(self.tokenizer, keys, OFFSET_KEYS, LENGTH, self.target, columns=OBSERVATIONS)

        @torch.inference_mode()
        def act(obs: Mapping[str, Any]) -> Any:
            # A target that is run down is soon spent in colder weather than it came from, and the policy then stops
            # heating. So it is asked for the share of the target that belongs to the rest of the week.
            share = 1 - next(steps) % WEEK / WEEK
            inputs = live.observe({**obs, **known}, target_return={n: share * v for n, v in self.target.items()})
            logits = model(inputs)[0, live.position, live.action_slots]
            offsets = self.tokenizer.decode(median_bins(logits).numpy(), OFFSET_KEYS)
            live.confirm(offsets, dict.fromkeys(self.target, 0.0))
            return offsets + [known["low"], known["high"]]  # noqa: RUF005

        return act
