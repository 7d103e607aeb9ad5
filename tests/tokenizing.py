"""What the tests of tokens share, and the calls whose results tests/frozen/2/tokenizers holds."""

import numpy as np

from trajlake.loader import LiveWindow, WindowDataset
from trajlake.schema import Episode


def first_window(lake, tokenizer, start=0, **options):
    return WindowDataset(lake, tokenizer, **options).window(lake.episodes()["episode_id"][0], start)


def building(*, is_new=False):
    """The new one has a sensor and an action that the other lacks, and heats outside its range."""
    steps = np.arange(24.0)
    obs = {"hour": steps, "OAT": np.where(steps == 3, np.nan, steps * 7 % 11), "zone_1_occ": steps % 5 // 3}
    actions = {"zone_1_htg_setpoint": 20 + steps % 3 / 2}
    if is_new:
        obs, actions = obs | {"pressure": 101_500 + steps}, {"zone_1_htg_setpoint": 12 + steps, "valve": steps % 2 / 2}
    return Episode(obs, actions, {"energy": -steps / 1024, "comfort": -(steps % 4)})


def model_inputs(tokenizer, lake, kernel="numpy"):
    """All that passes between a tokenizer and its model, in training and live."""
    (item,), found = lake, {}
    for start in (0, 17, 22):
        window = first_window(lake, tokenizer, start, length=4, preference=0.5, kernel=kernel)
        found |= {f"window {start}/{name}": values.numpy() for name, values in window.items()}
    live = LiveWindow(tokenizer, item.obs_keys, item.action_keys, 4, tokenizer.target_return(0.75))
    for step in range(6):
        inputs = live.observe(item.obs[step])
        live.confirm(item.actions[step], {name: item.rewards[name][step] for name in tokenizer.objectives})
    found |= {f"live/{name}": values.numpy() for name, values in inputs.items()}
    return found | {"decoded": tokenizer.decode(np.arange(tokenizer.bins)[:, None].repeat(2, 1), item.action_keys)}
