"""A Minari dataset, written by Minari itself."""

import importlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.arrays import Columns
from ...schema.episode import Episode
from ...schema.errors import DataError, require
from ...schema.layout import TIME
from .arrays import TIME_NOTE, of_one_layout, vectors_and_tensors

_VECTOR_KEY = "vector"


def dataset_id(folder: Path) -> str:
    """Minari lists no dataset at all if one folder's name lacks a version, and loads one only by its path's id."""
    if not re.fullmatch(r"[-\w]+-v\d+", folder.name):
        stem = re.sub(r"[^-\w]+", "_", re.sub(r"-v\d+$", "", folder.name)) or "dataset"
        raise DataError(f"{folder}: Minari needs a name of letters, digits, - and _ with a version, such as {stem}-v0.")
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser().resolve()
    return folder.resolve().relative_to(root).as_posix() if root in folder.resolve().parents else folder.name


def write(episodes: Iterable[Episode], folder: Path, name: str, notes: set[str]) -> None:
    minari = require("minari", "minari", "Exporting to Minari")
    spaces = importlib.import_module("gymnasium.spaces")
    low, high = _checked_action_range(episodes, notes)
    first = next(iter(episodes))
    observed = {key: _open_box(spaces, rows) for key, rows in _observations(first, notes).items()}
    acted = {key: spaces.Box(low[key], high[key], dtype=low[key].dtype) for key in low}
    is_discrete = list(low) == [""] and low[""].shape == (1,) and low[""].dtype.kind in "iu" and low[""][0] >= 0
    action_space = spaces.Discrete(int(high[""][0]) + 1) if is_discrete else _nested(acted, spaces.Dict)
    notes.add("the action space is the range seen in the data, and observations are unbounded: a lake holds no spaces")
    folder.mkdir()
    storage = importlib.import_module("minari.dataset.minari_storage").MinariStorage.new(
        folder / "data", _nested(observed, spaces.Dict), action_space, data_format="hdf5", jpeg_encoding=False
    )
    buffer = importlib.import_module("minari.data_collector").EpisodeBuffer

    def buffered(episode: Episode) -> Any:
        actions = _nested(vectors_and_tensors(episode, "action", episode.columns, notes), dict)
        last = np.arange(len(episode)) == len(episode) - 1
        if len(episode.rewards) > 1 or episode.extras or episode.labels:
            notes.add("only the total reward was written; objectives, extras and labels were left out")
        if episode.clock:
            notes.add(f"infos has each step's time; {TIME_NOTE}")
        return buffer(
            observations=_nested(_observations(episode, notes), dict),
            actions=actions[:, 0] if is_discrete else actions,
            rewards=episode.rewards["total"],
            terminations=last & episode.terminated,
            truncations=last & episode.truncated,
            infos={TIME: episode.columns[TIME].view(np.int64)} if episode.clock else {},
        )

    storage.update_episodes(map(buffered, episodes))
    storage.update_metadata(
        {
            "dataset_id": name,
            "minari_version": minari.__version__,
            **({"obs_keys": first.obs_keys} if list(observed) == [""] and first.obs_keys else {}),
            **({"action_keys": first.action_keys} if list(acted) == [""] and first.action_keys else {}),
        }
    )


def _checked_action_range(episodes: Iterable[Episode], notes: set[str]) -> tuple[Columns, Columns]:
    low: Columns = {}
    high: Columns = {}
    for episode in of_one_layout(episodes, "minari"):
        if not episode.final_columns:
            raise DataError(
                f"Minari needs each episode's final observation, and {episode.id} has none. To make its last "
                "observation the final one, giving up its last step: --drop-last-step (drop_last_step=True)"
            )
        if not episode.rewards:
            raise DataError("Minari needs rewards, and these episodes have none. Export them as npz or d4rl instead.")
        for key, rows in vectors_and_tensors(episode, "action", episode.columns, notes).items():
            low[key] = np.minimum(rows.min(axis=0), low.setdefault(key, rows[0, ...]))
            high[key] = np.maximum(rows.max(axis=0), high.setdefault(key, rows[0, ...]))
    return low, high


def _observations(episode: Episode, notes: set[str]) -> Columns:
    finals = vectors_and_tensors(episode, "obs", episode.final_columns, notes)
    steps = vectors_and_tensors(episode, "obs", episode.columns, notes)
    return {key: np.concatenate([rows, finals[key][None]]) for key, rows in steps.items()}


def _open_box(spaces: Any, rows: np.ndarray) -> Any:
    kind = rows.dtype.kind
    low, high = (
        (-np.inf, np.inf)
        if kind == "f"
        else (0, 1)
        if kind == "b"
        else (np.iinfo(rows.dtype).min, np.iinfo(rows.dtype).max)
    )
    return spaces.Box(low, high, rows.shape[1:], rows.dtype)


def _nested(parts: dict[str, Any], container: Any) -> Any:
    return parts[""] if list(parts) == [""] else container({key or _VECTOR_KEY: part for key, part in parts.items()})
