"""What the tests of the formats share: the two episodes that every sample holds."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trajlake.ingest import ingest
from trajlake.query import Lake

from reading import ACTIONS, FLAT, OBS, REWARDS
from support import in_order

SAMPLES = Path(__file__).parent / "ingest/formats/samples"
DONES = np.array([False, False, True, False, True])
STEPS = FLAT | {"dones": DONES}
PARTS = [{name: values[part] for name, values in FLAT.items()} for part in (slice(0, 3), slice(3, 5))]
ROWS = [
    {"obs_0": x, "obs_1": y, "action": action, "reward": reward, "done": done}
    for (x, y), action, reward, done in zip(
        OBS.tolist(), ACTIONS.tolist(), REWARDS.tolist(), DONES.tolist(), strict=True
    )
]


def both_episodes(source, folder, **options):
    """The episodes of `source`, once they are known to hold the steps of FLAT, cut three and two, with no warning."""
    assert ingest(source, folder / "lake", **options).warnings == []
    episodes = in_order(Lake(folder / "lake"))
    assert [len(item) for item in episodes] == [3, 2]
    assert np.concatenate([item.obs for item in episodes]).tolist() == OBS.tolist()
    assert np.concatenate([item.actions[:, 0] for item in episodes]).tolist() == ACTIONS.tolist()
    assert np.concatenate([item.rewards["total"] for item in episodes]).tolist() == REWARDS.tolist()
    return episodes


def lerobot_set(root, version, lengths, state="observation.state", action="action"):
    """The state counts the dataset's frames. In version 3, all the episodes but the last share a file."""
    owners, count = np.repeat(np.arange(len(lengths)), lengths), sum(lengths)
    columns = {state: np.float32([np.arange(count), np.ones(count)]).T.tolist(), action: np.arange(count) + 0.5}
    columns |= {"episode_index": owners, "frame_index": np.concatenate([np.arange(n) for n in lengths])}
    features = {name: {"dtype": "float32", "shape": [2 if name == state else 1], "names": None} for name in columns}
    info = {"codebase_version": f"v{version}.0", "fps": 10, "features": features}
    info |= {"total_episodes": len(lengths), "total_frames": count}
    episodes = [{"episode_index": index, "length": length} for index, length in enumerate(lengths)]
    files = owners if version == 2 else (owners == len(lengths) - 1).astype(int)
    for folder in ("data/chunk-000", "meta" if version == 2 else "meta/episodes/chunk-000"):
        (root / folder).mkdir(parents=True)
    for file in np.unique(files):
        name = f"episode_{file:06d}" if version == 2 else f"file-{file:03d}"
        pq.write_table(pa.table(columns).filter(files == file), root / f"data/chunk-000/{name}.parquet")
    if version == 2:
        (root / "meta/episodes.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in episodes))
    else:
        rows = [row | {"data/chunk_index": 0, "data/file_index": int(row is episodes[-1])} for row in episodes]
        pq.write_table(pa.Table.from_pylist(rows), root / "meta/episodes/chunk-000/file-000.parquet")
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def sinergym_monitor(episode, **files):
    """Each file has the one column `value`."""
    (episode / "monitor").mkdir(parents=True)
    for name, values in files.items():
        (episode / f"monitor/{name}.csv").write_text("".join(f"{value}\n" for value in ("value", *values)))
    return episode


def sinergym_run(root, lengths):
    for number, steps in enumerate(lengths, 1):
        actions, observations = range(15, 15 + steps), range(steps + 1)
        files = {"simulated_actions": actions, "agent_actions": actions, "rewards": [-1] * steps}
        sinergym_monitor(root / f"episode-{number}", observations=observations, **files)
    rows = "".join(f"{number},-1.0,{steps}\n" for number, steps in enumerate(lengths, 1))
    (root / "progress.csv").write_text(f"episode_num,mean_reward,length(timesteps)\n{rows}")
    return root
