"""Plain arrays: an npz file per episode, or D4RL's flat arrays in one file."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...schema.arrays import Columns
from ...schema.episode import Episode
from ...schema.errors import DataError, require
from ...schema.layout import TIME
from ..arrays import CLOCK_NAME, EXTRA_PREFIX
from ..formats.hdf5 import EXPORT_MARK

_HDF5_ROWS = 4096
_BATCH_BYTES, _ARRAY_BYTES = 8 << 20, 100  # The second is what an array takes beside its values.
TIME_NOTE = "time is in microseconds: since 1970, in UTC if the clock has a zone, or else a duration"


def vectors_and_tensors(episode: Episode, role: str, columns: Columns, notes: set[str]) -> Columns:
    """A role's arrays by key. The vector of plain features, or else a lone tensor, has the empty key."""
    scalars = (layout := episode.layout).scalars(role)
    found = {f.key: np.asarray(columns[f.name]) for f in (*layout.tensors, *layout.videos) if f.role == role}
    if not scalars:
        return {"": found["0"]} if list(found) == ["0"] else found
    if len({field.dtype for field in scalars}) > 1:
        notes.add(f"{role} features of different dtypes were widened to one")
    return {"": np.stack([columns[field.name] for field in scalars], axis=-1), **found}


def _step_arrays(episode: Episode, notes: set[str], *, successors: bool, times: bool = True) -> dict[str, Any]:
    arrays: Columns = {}
    obs = vectors_and_tensors(episode, "obs", episode.columns, notes)
    for key, values in obs.items():
        arrays[f"obs_{key}" if key else "observations"] = values
    if successors:
        for key, final in vectors_and_tensors(episode, "obs", episode.final_columns, notes).items():
            arrays[f"next_obs_{key}" if key else "next_observations"] = np.concatenate([obs[key][1:], final[None]])
    for key, values in vectors_and_tensors(episode, "action", episode.columns, notes).items():
        arrays[f"actions/{key}" if key else "actions"] = values
    if "actions" in arrays and any(n.startswith("actions/") for n in arrays) and episode.layout.action_keys:
        arrays["actions/vector"] = arrays.pop("actions")
    arrays |= {"rewards" if key == "total" else f"rewards_{key}": values for key, values in episode.rewards.items()}
    if "rewards" not in arrays:
        notes.add("the lake has no rewards for some episodes, so none were written; most loaders need them")
    last = np.arange(len(episode)) == len(episode) - 1
    arrays |= {"terminals": last & episode.terminated, "timeouts": last & episode.truncated}
    for key, values in episode.extras.items():
        arrays[EXTRA_PREFIX + key.replace("/", "_")] = (
            values.astype(str) if values.dtype.kind in "OM" else np.asarray(values)
        )
    if times and episode.clock:
        arrays[TIME] = episode.columns[TIME].view(np.int64)
        notes.add(TIME_NOTE)
    return arrays


def _key_arrays(episode: Episode, *, times: bool = True) -> dict[str, Any]:
    named = {"state_keys": episode.obs_keys, "action_keys": episode.action_keys, CLOCK_NAME: times and episode.clock}
    return {name: np.array(keys) for name, keys in named.items() if keys}


def write_npz(episodes: Iterable[Episode], folder: Path, notes: set[str]) -> None:
    """Files keep their source's path where that was one npz, so that a labels pattern still fits."""
    listed = []
    for number, episode in enumerate(episodes):
        source, identity = PurePosixPath(episode.source), episode.id or f"episode-{number:08d}"
        is_usable = source.suffix == ".npz" and not source.is_absolute() and not any(p[0] == "." for p in source.parts)
        name = str(source) if is_usable and not (folder / source).exists() else f"{identity}.npz"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        arrays = _step_arrays(episode, notes, successors=bool(episode.final_columns))
        # The id makes files of equal episodes differ, so that ingesting them keeps each.
        np.savez_compressed(folder / name, **arrays, **_key_arrays(episode), episode_id=identity)
        listed.append({"file": name, "episode_id": identity, "labels": episode.labels})
        if episode.labels:
            notes.add("labels are in episodes.json, not in the npz files")
    (folder / "episodes.json").write_bytes(json.dumps(listed, indent=1).encode())


def of_one_layout(episodes: Iterable[Episode], format: str) -> Iterator[Episode]:
    first = None
    for episode in episodes:
        first = first or episode.layout
        if episode.layout.id != first.id:
            raise DataError(
                f"The {format} format holds one layout, and these episodes have several. Export each on its own, "
                f"as with: --where \"layout = '{first.id}'\""
            )
        yield episode


def write_d4rl(episodes: Iterable[Episode], path: Path, notes: set[str]) -> None:
    if path.suffix not in (".hdf5", ".h5", ".npz"):
        raise DataError(f"{path.name}: D4RL arrays go into one file. End its name in .hdf5 or .npz.")
    first = next(iter(episodes))
    successors, times = bool(first.final_columns), True
    # Seldom does a later episode lack what the first has, so that is not looked for in a pass of its own.
    while True:
        found: set[str] = set()
        try:
            batches = _batches(episodes, found, successors=successors, times=times)
            _write_flat(path, batches, _key_arrays(first, times=times))
            return notes.update(found)
        except _LackingError as lacking:
            successors, times = lacking.args


class _LackingError(Exception):
    """An episode lacks what the file was begun with. The arguments are `successors` and `times` for the next try."""


def _batches(episodes: Iterable[Episode], notes: set[str], *, successors: bool, times: bool) -> Iterator[Columns]:
    """The arrays of many episodes at a time, since each write costs as much as thousands of rows."""
    held, size, lacking, clocks = list[Columns](), 0, 0, set[str | None]()
    for episode in of_one_layout(episodes, "d4rl"):
        lacking += not episode.final_columns
        clocks.add(episode.clock)
        if (successors and lacking) or (times and len(clocks) > 1):
            raise _LackingError(successors and not lacking, times and len(clocks) == 1)
        if size >= _BATCH_BYTES:
            yield _joined(held)
            held, size = [], 0
        held.append(_step_arrays(episode, notes, successors=successors, times=times))
        # D4RL's reader checks the shape against the action space, and that of a Discrete is ().
        actions = held[-1].get("actions")
        if actions is not None and actions.shape[1:] == (1,) and actions.dtype.kind in "iu":
            held[-1]["actions"] = actions[:, 0]
        size += sum(values.nbytes + _ARRAY_BYTES for values in held[-1].values())
        if not (episode.terminated or episode.truncated):
            held[-1]["timeouts"][-1] = True
            notes.add("episodes whose ending is unknown are marked in timeouts, the only boundary that D4RL has")
        if episode.labels:
            notes.add("labels were left out: the format has no place for them")
    yield _joined(held)
    if not times:
        notes.add("time was left out: the episodes do not all have the same clock")
    if lacking:
        notes.add(
            f"next_observations was left out: {lacking:,} episodes have no final observation. --drop-last-step makes "
            "each one's last observation the final one"
        )


def _joined(parts: list[Columns]) -> dict[str, Any]:
    return parts[0] if len(parts) == 1 else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _write_flat(path: Path, batches: Iterable[Columns], keys: dict[str, Any]) -> None:
    if path.suffix == ".npz":
        np.savez_compressed(path, **_joined(list(batches)), **keys)
        return
    h5py = require("h5py", "hdf5", "Writing HDF5")
    # Only with `track_order` may an attribute be over 64 KiB, as the names of some thousand features are.
    with h5py.File(path, "w", track_order=True) as file:
        for name, values in keys.items():
            file.attrs.create(name, values.astype(object), dtype=h5py.string_dtype())
        file.attrs[EXPORT_MARK] = True
        for batch in batches:
            for name, values in batch.items():
                _append(file, name, values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values)


def _append(file: Any, name: str, values: np.ndarray) -> None:
    if name not in file:
        rows = max(1, min(_HDF5_ROWS, (1 << 20) // max(1, values[:1].nbytes)))
        shape = values.shape[1:]
        file.create_dataset(name, (0, *shape), values.dtype, maxshape=(None, *shape), chunks=(rows, *shape))
    dataset = file[name]
    dataset.resize(len(dataset) + len(values), axis=0)
    dataset[-len(values) :] = values
