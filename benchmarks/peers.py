"""Each peer in its best configuration, doing the same job as trajlake as nearly as it can."""

import contextlib
import importlib.util
import io
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from trajlake.loader import ReplayBuffer, Samples, Take, Transitions, WindowDataset
from trajlake.schema import Episode

from measure import repeating, streaming
from workspace import BATCH, LENGTH, MONTH, YEAR, Workspace, random_rows

Contenders = dict[str, tuple[Callable[[], object], int]]

EPISODES, OBS, ACTIONS, REWARDS = 64, 50, 10, 2
INDEXED_EPISODES = 32
REPLAY_ROWS, REPLAY_OBS, REPLAY_ACTIONS = 1_000_000, 17, 6


def windows(space: Workspace) -> Contenders:
    rows, rng = random_rows(EPISODES * YEAR, OBS + ACTIONS + REWARDS), np.random.default_rng(0)
    parts = [np.split(episode, [OBS, OBS + ACTIONS], axis=1) for episode in np.split(rows, EPISODES)]
    lake = space.lake(Episode(*part) for part in parts)
    view = np.lib.stride_tricks.sliding_window_view(rows, (LENGTH, rows.shape[1]))[:, 0]

    mapped = _saved_dataset(rows, space.folder())

    def starts() -> np.ndarray:
        return rng.integers(0, EPISODES, BATCH) * YEAR + rng.integers(0, YEAR - LENGTH + 1, BATCH)

    return {
        "trajlake": streaming(WindowDataset(lake, batch_size=BATCH, windows=200 * BATCH, kernel="numba")),
        "trajlake, without Numba": streaming(
            WindowDataset(lake, batch_size=BATCH, windows=200 * BATCH, kernel="numpy")
        ),
        "bare NumPy gather": repeating(lambda: view[starts()], 200, BATCH),
        "TorchRL": repeating(_torchrl_slices(rows, None), 60, BATCH),
        "TorchRL, memory-mapped": repeating(_torchrl_slices(rows, space.folder()), 60, BATCH),
        "d3rlpy": repeating(_d3rlpy_slices(parts), 10, BATCH),
        "Hugging Face datasets": repeating(lambda: _slices(mapped, starts().tolist()), 4, BATCH),
        "Minari": repeating(_minari_slices(parts, rng, space.folder()), 1, 32),
    }


def _torchrl_slices(rows: np.ndarray, folder: Path | None) -> Callable[[], object]:
    from tensordict import TensorDict
    from torchrl.data import LazyMemmapStorage, LazyTensorStorage, SliceSampler
    from torchrl.data import ReplayBuffer as TorchRLBuffer

    storage = LazyMemmapStorage(len(rows), scratch_dir=folder) if folder else LazyTensorStorage(len(rows))
    sampler = SliceSampler(slice_len=LENGTH, end_key="done", cache_values=True, truncated_key=None, init_key=None)
    buffer = TorchRLBuffer(storage=storage, sampler=sampler, batch_size=BATCH * LENGTH)
    buffer.extend(
        TensorDict({"packed": torch.from_numpy(rows), "done": torch.arange(len(rows)) % YEAR == YEAR - 1}, [len(rows)])
    )
    return buffer.sample


def _d3rlpy_slices(parts: list[Any]) -> Callable[[], object]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        from d3rlpy import dataset

        episodes = [
            dataset.Episode(*map(np.ascontiguousarray, (obs, actions, rewards[:, :1])), False)
            for obs, actions, rewards in parts
        ]
        buffer = dataset.create_infinite_replay_buffer(episodes)
    return lambda: buffer.sample_trajectory_batch(BATCH, LENGTH)


def _saved_dataset(rows: np.ndarray, folder: Path) -> Any:
    import datasets
    import pyarrow as pa

    datasets.disable_progress_bars()
    datasets.Dataset(
        pa.table({"packed": pa.FixedSizeListArray.from_arrays(rows.reshape(-1), rows.shape[1])})
    ).save_to_disk(folder)
    # Arrow slices, which are several times faster than its NumPy and torch formats.
    return datasets.load_from_disk(str(folder)).with_format("arrow")


def _slices(mapped: Any, starts: Iterable[int]) -> np.ndarray:
    return np.stack(
        [mapped[start : start + LENGTH]["packed"].combine_chunks().flatten().to_numpy() for start in starts]
    )


def indexed(space: Workspace) -> Contenders:
    """Shuffled batches through an ordinary DataLoader, each sample a window of observations, actions and rewards."""
    rows = random_rows(INDEXED_EPISODES * MONTH, OBS + ACTIONS + REWARDS)
    parts = [np.split(episode, [OBS, OBS + ACTIONS], axis=1) for episode in np.split(rows, INDEXED_EPISODES)]
    takes = {name: Take(name, range(LENGTH)) for name in ("obs", "action", "reward")}
    ours = Samples(space.lake(Episode(*part) for part in parts), takes, length=LENGTH)
    mapped = _saved_dataset(rows, space.folder())

    class Windows:
        def __len__(self) -> int:
            return len(rows) - LENGTH

        def __getitems__(self, starts: list[int]) -> torch.Tensor:
            return torch.from_numpy(_slices(mapped, starts))

    contenders = {
        "trajlake": _loading(ours, 200),
        "Hugging Face datasets": _loading(Windows(), 4, collate_fn=lambda batch: batch),
    }
    if importlib.util.find_spec("lerobot"):
        # It takes minutes to write them all, and fewer episodes can only make its reads faster.
        contenders["LeRobot"] = _loading(_lerobot_dataset(parts[:4], space.folder() / "set"), 1)
    return contenders


def _loading(dataset: Any, batches: int, **options: Any) -> tuple[Callable[[], object], int]:
    loader = DataLoader(dataset, batch_size=BATCH, shuffle=True, drop_last=True, **options)
    return repeating(itertools.chain.from_iterable(itertools.repeat(loader)).__next__, batches, BATCH)


def _lerobot_dataset(parts: list[Any], folder: Path) -> Any:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    widths = {"observation.state": OBS, "action": ACTIONS, "next.reward": REWARDS}
    features = {name: {"dtype": "float32", "shape": (width,), "names": None} for name, width in widths.items()}
    written = LeRobotDataset.create("local/race", 1, features, root=folder, use_videos=False)
    for part in parts:
        for values in zip(*part, strict=True):
            written.add_frame(dict(zip(widths, values, strict=True)) | {"task": ""})
        written.save_episode()
    written.finalize()
    return LeRobotDataset("local/race", root=folder, delta_timestamps={name: list(range(LENGTH)) for name in widths})


def minari_storage(folder: Path, episodes: list[tuple[np.ndarray, np.ndarray, np.ndarray]], data_format: str) -> Any:
    """Minari needs a final observation, so the last one is repeated."""
    from gymnasium.spaces import Box
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    spaces = (Box(-np.inf, np.inf, array.shape[1:]) for array in episodes[0][:2])
    storage = MinariStorage.new(folder / "data", *spaces, data_format=data_format)
    storage.update_episodes(
        EpisodeBuffer(
            None, None, None, np.vstack([obs, obs[-1:]]), actions, rewards, *np.zeros((2, len(obs)), bool), {}
        )
        for obs, actions, rewards in episodes
    )
    return storage


def _minari_slices(parts: list[Any], rng: np.random.Generator, folder: Path) -> Callable[[], object]:
    storage = minari_storage(folder, [(obs, actions, rewards[:, 0]) for obs, actions, rewards in parts], "hdf5")

    def sample() -> object:
        episodes = storage.get_episodes(rng.integers(0, EPISODES, 32))
        return [
            [e[name][t : t + LENGTH].copy() for name in ("observations", "actions", "rewards")]
            for e, t in zip(episodes, rng.integers(0, YEAR - LENGTH, 32), strict=True)
        ]

    return sample


def replay(space: Workspace) -> dict[str, Contenders]:
    import cpprb
    from gymnasium.spaces import Box
    from stable_baselines3.common.buffers import ReplayBuffer as BaselinesBuffer
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage
    from torchrl.data import ReplayBuffer as TorchRLBuffer

    widths = {"obs": REPLAY_OBS, "action": REPLAY_ACTIONS, "reward": 1, "next_obs": REPLAY_OBS, "done": 1}
    fields = {name: random_rows(REPLAY_ROWS, width, seed) for seed, (name, width) in enumerate(widths.items())}
    fields["reward"], fields["done"] = fields["reward"][:, 0], np.zeros(REPLAY_ROWS, np.float32)
    step = {name: values[0] if values.ndim > 1 else float(values[0]) for name, values in fields.items()}
    ours, ours_prioritized = ReplayBuffer(REPLAY_ROWS), ReplayBuffer(REPLAY_ROWS, alpha=0.6)
    described = {name: {"shape": width} for name, width in widths.items()}
    theirs, theirs_prioritized = (
        cpprb.ReplayBuffer(REPLAY_ROWS, described),
        cpprb.PrioritizedReplayBuffer(REPLAY_ROWS, described, alpha=0.6),
    )
    for fill in (ours.extend, ours_prioritized.extend, theirs.add, theirs_prioritized.add):
        fill(**fields)
    torchrl = TorchRLBuffer(storage=LazyTensorStorage(REPLAY_ROWS), batch_size=BATCH)
    torchrl.extend(TensorDict({"packed": torch.from_numpy(np.column_stack(list(fields.values())))}, [REPLAY_ROWS]))
    baselines = BaselinesBuffer(
        REPLAY_ROWS, Box(0, 1, (REPLAY_OBS,)), Box(0, 1, (REPLAY_ACTIONS,)), "cpu", handle_timeout_termination=False
    )
    for name, target in {
        "obs": "observations",
        "next_obs": "next_observations",
        "action": "actions",
        "reward": "rewards",
        "done": "dones",
    }.items():
        getattr(baselines, target)[:, 0] = fields[name]
    baselines.full = True
    chunks = (np.split(fields[name], 1000) for name in ("obs", "action", "reward"))
    stored = Transitions(
        space.lake(Episode(*episode, final_obs=episode[0][0]) for episode in zip(*chunks, strict=True))
    )
    errors, packed = (
        itertools.cycle(random_rows(64, BATCH) + 0.01),
        TensorDict({"packed": torch.zeros(sum(widths.values()))}, []),
    )
    positional = [step[name] for name in ("obs", "next_obs", "action", "reward", "done")]
    return {
        "sample": {
            "trajlake": repeating(lambda: ours.sample(BATCH), 2000),
            "trajlake, from a lake": repeating(lambda: stored.sample(BATCH), 1000),
            "cpprb": repeating(lambda: theirs.sample(BATCH), 1000),
            "Stable-Baselines3": repeating(lambda: baselines.sample(BATCH), 1000),
            "TorchRL": repeating(torchrl.sample, 500),
        },
        "prioritized": {
            "trajlake": repeating(
                lambda: ours_prioritized.update_priorities(ours_prioritized.sample(BATCH)["index"], next(errors)), 300
            ),
            "cpprb": repeating(
                lambda: theirs_prioritized.update_priorities(theirs_prioritized.sample(BATCH)["indexes"], next(errors)),
                300,
            ),
        },
        "add": {
            "trajlake": repeating(lambda: ours.add(**step), 20_000),
            "Stable-Baselines3": repeating(lambda: baselines.add(*positional, [{}]), 20_000),
            "cpprb": repeating(lambda: theirs.add(**step), 5_000),
            "TorchRL": repeating(lambda: torchrl.add(packed), 1_000),
        },
    }
