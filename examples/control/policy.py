"""A trained model as a controller: each zone has a window of its own, and all go through the model together."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from buildings import BUILDINGS, facts
from controllers import Act, setpoints
from model import median_bins
from train import LENGTH, load
from views import OFFSETS
from weeks import Period

from trajlake.loader import LiveWindow, Tokenizer


@dataclass(frozen=True)
class Policy:
    tokenizer: Tokenizer
    checkpoint: Path

    def __call__(self, period: Period) -> Act:
        model, building = load(self.tokenizer, self.checkpoint), BUILDINGS[period.building]
        labels = facts(period) | {"zone": building.zones}
        live = LiveWindow(self.tokenizer, building.obs_keys, OFFSETS, LENGTH, labels=labels)

        @torch.inference_mode()
        def act(obs: Mapping[str, float]) -> np.ndarray:
            logits = model(live.observe(obs))[:, live.position, live.action_slots]
            offsets = self.tokenizer.decode(median_bins(logits).numpy(), OFFSETS)
            live.confirm(offsets)
            return setpoints(period, offsets[:, 0], -offsets[:, 1])

        return act
