"""What the tests of the formats share: the two episodes that every sample holds."""

from pathlib import Path

import numpy as np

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
