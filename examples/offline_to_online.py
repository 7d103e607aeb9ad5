"""Offline-to-online TD3 on Pendulum: learn from a lake, then mix in a live buffer, recording as it goes.

python examples/offline_to_online.py [--episodes 30] [--updates 2000] [--online-episodes 20]
"""

import argparse
import copy
import tempfile
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from trajlake.ingest import record_env
from trajlake.loader import Mix, ReplayBuffer, Transitions
from trajlake.query import Lake

GAMMA, BATCH, TORQUE = 0.98, 128, 2.0
KEYS = {"obs_keys": ["cos", "sin", "spin"], "action_keys": ["torque"]}


def network(inputs: int, *last: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1), *last)


class Agent:
    def __init__(self) -> None:
        self.actor, self.critics = network(3, nn.Tanh()), nn.ModuleList([network(4), network(4)])
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.optimizers = [torch.optim.Adam(part.parameters(), 1e-3) for part in (self.critics, self.actor)]

    def act(self, obs: Tensor, noise: float) -> Tensor:
        action = self.actor(obs)
        return TORQUE * (action + noise * torch.randn_like(action)).clamp(-1, 1)

    def update(self, batch: dict[str, Tensor]) -> None:
        def values(critics: nn.ModuleList, obs: Tensor, action: Tensor) -> Tensor:
            return torch.cat([critic(torch.cat([obs, action], dim=1)) for critic in critics], dim=1)

        def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        with torch.no_grad():
            later = values(self.targets, batch["next_obs"], self.act(batch["next_obs"], 0.1)).amin(1)
            wanted = batch["reward"] + batch["discount"] * later
            for target, current in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
                target.lerp_(current, 0.02)
        descend(
            self.optimizers[0], (values(self.critics, batch["obs"], batch["action"]) - wanted[:, None]).square().mean()
        )
        descend(self.optimizers[1], -values(self.critics, batch["obs"], self.act(batch["obs"], 0)).mean())


def play(env: gym.Env, seed: int, choose: Callable, after_step: Callable = lambda **_: None) -> None:
    obs, done = env.reset(seed=seed)[0], False
    while not done:
        action = choose(obs)
        following, reward, terminated, truncated, _ = env.step(action)
        after_step(
            obs=obs,
            action=action,
            reward=reward,
            next_obs=following,
            terminated=terminated,
            discount=GAMMA * (not terminated),
        )
        obs, done = following, terminated or truncated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=30, help="of random actions, to make the lake")
    parser.add_argument("--updates", type=int, default=2000, help="offline")
    parser.add_argument("--online-episodes", type=int, default=20)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "lake")
        with record_env(gym.make("Pendulum-v1"), path, labels={"phase": "offline"}, **KEYS) as env:
            env.action_space.seed(0)
            for seed in range(args.episodes):
                play(env, seed, lambda _: env.action_space.sample())

        agent, online = Agent(), ReplayBuffer(100_000)
        # While the buffer is empty, the lake fills whole batches.
        mix = Mix([(Transitions(Lake(path), gamma=GAMMA), 0.5), (online, 0.5)])
        for batch in mix.batches(args.updates, BATCH):
            agent.update(batch)

        def learn(**transition: object) -> None:
            online.add(**transition)
            agent.update(mix.sample(BATCH))

        def choose(obs: np.ndarray) -> np.ndarray:
            return agent.act(torch.from_numpy(obs), 0.1).detach().numpy()

        with record_env(gym.make("Pendulum-v1"), path, labels={"phase": "online"}, **KEYS) as env:
            for episode in range(args.online_episodes):
                env.model_version = episode
                play(env, 1000 + episode, choose, learn)

        for phase, count, mean in (
            Lake(path).episodes().group_by("phase").agg(pl.len(), pl.col("return_total").mean()).sort("phase").rows()
        ):
            print(f"{phase}: {count} episodes recorded, mean return {mean:.0f}")


if __name__ == "__main__":
    main()
