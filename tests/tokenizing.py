"""What the tests of tokens share, and the calls whose results tests/frozen/2/tokenizers holds."""

import numpy as np
import polars as pl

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


_OUTSIDE = pl.col("obs_outdoor_temperature")
VIEW_CALLS = [
    {
        "obs_trend": _OUTSIDE.diff(),
        "obs_zone_1_occ": pl.col("obs_zone_1_occ").shift(-2),
        "obs_soon": _OUTSIDE.shift(-1),
    },
    {"obs_late": (pl.col("obs_hour") > 2) & (pl.col("obs_soon") > 3), "reward_comfort": -pl.col("obs_hour") % 3},
]


def frozen_view(lake):
    renamed = lake.rename_columns({"obs_OAT": "obs_outdoor_temperature"})
    return renamed.with_columns(**VIEW_CALLS[0]).with_columns(**VIEW_CALLS[1]).drop_columns("obs_ho*")


def inputs_of_view(tokenizer):
    """Live, for a tokenizer of `frozen_view`."""
    item, target = building(), {"energy": -1, "comfort": 30}
    live = LiveWindow(tokenizer, item.obs_keys[::-1], item.action_keys, 6, target, columns=VIEW_CALLS)
    for step in range(7):
        inputs = live.observe(dict(zip(item.obs_keys, item.obs[step], strict=True), soon=step))
        live.confirm(item.actions[step], {"energy": item.rewards["energy"][step]})
    return {name: values.numpy() for name, values in inputs.items()}
