"""Close the loop on CartPole: collect, ingest, train, and act through LiveWindow.

python examples/closed_loop.py [--episodes 150] [--steps 1500]
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from control.model import DecisionTransformer, loss_of
from torch import nn

from trajlake.ingest import ingest
from trajlake.loader import LiveWindow, Tokenizer, WindowDataset
from trajlake.query import Lake

OBS_KEYS, ACTION_KEYS = ["position", "velocity", "angle", "spin"], ["push"]
LENGTH = 4


def collect(env: gym.Env, folder: Path, episodes: int) -> None:
    """A balancing rule that each episode follows more or less faithfully, saved as one npz file an episode."""
    rng = np.random.default_rng(0)
    for number in range(episodes):
        observations, actions, done, faith = [env.reset(seed=number)[0]], [], False, rng.random()
        while not done:
            balancing = int(observations[-1] @ [0.1, 0.5, 3, 1] > 0)
            actions.append(balancing if rng.random() < faith else int(rng.integers(2)))
            obs, _, terminated, truncated, _ = env.step(actions[-1])
            observations.append(obs)
            done = terminated or truncated
        keys = {"state_keys": OBS_KEYS, "action_keys": ACTION_KEYS}
        np.savez(
            folder / f"{number}.npz", observations=observations, actions=actions, rewards=np.ones(len(actions)), **keys
        )


def train(lake: Lake, tokenizer: Tokenizer, steps: int) -> nn.Module:
    policy = DecisionTransformer(tokenizer, LENGTH)
    optimizer = torch.optim.Adam(policy.parameters(), 3e-3)
    for batch in WindowDataset(lake, tokenizer, length=LENGTH, batch_size=64, windows=64 * steps):
        optimizer.zero_grad()
        loss_of(policy(batch), batch).backward()
        optimizer.step()
    return policy.eval()


@torch.no_grad()
def act(env: gym.Env, policy: nn.Module, tokenizer: Tokenizer, seed: int) -> float:
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, LENGTH, tokenizer.target_return(0.95))
    obs, earned, done = env.reset(seed=seed)[0], 0.0, False
    while not done:
        logits = policy(live.observe(obs))[0, live.position, live.action_slots]
        action = tokenizer.decode(logits.argmax(-1), ACTION_KEYS)
        obs, reward, terminated, truncated, _ = env.step(action.item())
        live.confirm(action, reward)
        earned, done = earned + reward, terminated or truncated
    return earned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=150)
    parser.add_argument("--steps", type=int, default=1500)
    args = parser.parse_args()
    torch.manual_seed(0)
    env = gym.make("CartPole-v1")
    with tempfile.TemporaryDirectory() as scratch:
        collect(env, Path(scratch), args.episodes)
        print(ingest(scratch, Path(scratch, "lake")))
        lake = Lake(Path(scratch, "lake"))
        tokenizer = Tokenizer.fit(lake, max_tokens=len(OBS_KEYS + ACTION_KEYS), bins=2)
        policy = train(lake, tokenizer, args.steps)
    returns = lake.episodes()["return_total"]
    print(f"data:   mean return {returns.mean():.1f} (best {returns.max():.0f})")
    print(f"policy: mean return {np.mean([act(env, policy, tokenizer, 10_000 + seed) for seed in range(5)]):.1f}")


if __name__ == "__main__":
    main()
