"""The loader that trajlake replaces, in outline: every sample opens its episode's npz file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from workspace import LENGTH

TOKENS, HORIZON = 64, 16


def npz_batch(
    paths: Sequence[Path], size: int, rng: np.random.Generator, *, vectorised: bool
) -> dict[str, torch.Tensor]:
    """The old loader sums returns in a Python loop. With `vectorised`, NumPy does."""
    samples = [_sample(paths[rng.integers(len(paths))], rng, vectorised) for _ in range(size)]
    return {name: torch.from_numpy(np.stack([sample[name] for sample in samples])) for name in samples[0]}


def _sample(path: Path, rng: np.random.Generator, vectorised: bool) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        obs, actions, energy, comfort = (
            file[n] for n in ("observations", "actions", "rewards_energy", "rewards_comfort")
        )
    candidates = rng.integers(0, len(obs) - LENGTH - HORIZON, 20)
    scores = np.array(
        [(energy[start : start + LENGTH] + comfort[start : start + LENGTH]).sum() for start in candidates]
    )
    odds = np.exp((scores - scores.max()) / (scores.std() + 1e-6))
    start = rng.choice(candidates, p=odds / odds.sum())
    rows = (obs[start : start + LENGTH + HORIZON] - obs[0]) / 10
    to_go = np.zeros((2, len(obs) + 1), np.float32)
    for values, rewards in zip(to_go, (energy, comfort), strict=True):
        if vectorised:
            values[:-1] = np.cumsum(rewards[::-1])[::-1]
            continue
        for step in reversed(range(len(obs))):
            values[step] = rewards[step] + 1.0 * values[step + 1]
    width, used = obs.shape[1], obs.shape[1] + actions.shape[1]
    sample = {name: np.zeros((LENGTH, TOKENS), np.int64) for name in ("ids", "zones", "attention", "targets")}
    sample |= {name: np.zeros((LENGTH, TOKENS), np.float32) for name in ("values", "target_mask")}
    sample["ids"][:, :used] = sample["zones"][:, :used] = np.arange(used)
    sample["attention"][:, :used] = sample["target_mask"][:, width:used] = 1
    sample["values"][:, :width], sample["values"][1:, width:used] = rows[:LENGTH], actions[start : start + LENGTH - 1]
    sample["targets"][:, width:used] = np.rint((actions[start : start + LENGTH].clip(15, 30) - 15) / 15 * 63)
    sample["rtg"] = np.stack([values[start : start + LENGTH] for values in to_go], axis=1)
    return sample | {"next_obs": rows[1 : LENGTH + 1], "delta": rows[HORIZON:] - rows[:LENGTH]}
