"""Training that can be stopped at any time, and goes on from its last checkpoint with the very next batch."""

from pathlib import Path

import torch
from model import DecisionTransformer, loss_of

from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake

LENGTH, BATCH, SAVE_EVERY = 2, 128, 500


def fit_tokenizer(zones: Lake) -> Tokenizer:
    """Bins a quarter of a kelvin wide, so that each set point of the controllers is met exactly."""
    ranges = {"heating_offset": (-8, 2), "cooling_offset": (-2, 8)}
    tokens = max(len(layout.obs_keys + layout.action_keys) for layout in zones.layouts.values())
    return Tokenizer.fit(zones, bins=41, action_range=ranges, max_tokens=tokens, vocab_size=32, num_zones=1)


def train(zones: Lake, tokenizer: Tokenizer, checkpoint: Path, *, seed: int, steps: int) -> None:
    torch.manual_seed(seed)
    model = DecisionTransformer(tokenizer, LENGTH)
    data = WindowDataset(zones, tokenizer, length=LENGTH, batch_size=BATCH, windows=steps * BATCH, seed=seed)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps + 1)
    parts = {"data": data, "model": model, "optimizer": optimizer, "schedule": schedule}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    if schedule.last_epoch == steps:
        return
    for batch in data:
        optimizer.zero_grad()
        loss_of(model(batch), batch).backward()
        optimizer.step()
        schedule.step()
        if schedule.last_epoch % SAVE_EVERY == 0 or schedule.last_epoch == steps:
            torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)


def load(tokenizer: Tokenizer, checkpoint: Path) -> DecisionTransformer:
    model = DecisionTransformer(tokenizer, LENGTH)
    model.load_state_dict(torch.load(checkpoint)["model"])
    return model.eval()
