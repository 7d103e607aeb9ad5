"""From a compact batch back to the full one, in torch, on any device."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..tokens.encoder import NO_TARGET
from .tensors import as_tensors

_COMPACT_ONLY = ("action_slots", "future_obs", "cut_obs")


def can_expand(takes: Collection[str]) -> bool:
    """Whether none of these names is a key that only one of the two forms has."""
    keys = (*_COMPACT_ONLY, "next_obs", "target_4h_delta")
    return not any(name in keys or name.startswith("rtg_") for name in takes)


def expand(batch: Mapping[str, Any], objectives: Sequence[str]) -> dict[str, Tensor]:
    if "future_obs" not in batch:
        raise ValueError("expand takes a batch from a dataset with compact=True, and this one is not compact.")
    batch = as_tensors(batch)
    if batch["time_mask"].ndim == 1:
        single = expand(
            {n: [v] if isinstance(v, str) else torch.as_tensor(v)[None] for n, v in batch.items()}, objectives
        )
        return {name: value[0] for name, value in single.items()}
    full = {name: value for name, value in batch.items() if name not in _COMPACT_ONLY}
    real, values = batch["time_mask"], batch["feature_values"]
    size, length, tokens = values.shape
    for name in ("feature_ids", "zone_ids"):
        full[name] = batch[name].long()[:, None, :] * real[:, :, None]
    full["attention_mask"] = batch["attention_mask"].long()
    full["time_mask"] = real.float()

    # Each slot reads its action's column, and every other slot reads one column of filler.
    slots = batch["action_slots"].long()
    matches = slots[:, None, :] == torch.arange(tokens, device=slots.device)[None, :, None]
    columns = pad(matches.to(torch.uint8), (0, 1), value=1).argmax(dim=2)[:, None, :].expand(size, length, tokens)
    full["target_action_tokens"] = pad(batch["target_action_tokens"].long(), (0, 1), value=NO_TARGET).gather(2, columns)
    full["target_mask"] = pad(batch["target_mask"].float(), (0, 1)).gather(2, columns)

    future = batch["future_obs"]
    _, horizon, width = future.shape
    seen = batch["cut_obs"] if "cut_obs" in batch else pad(values, (0, width - tokens))
    obs = pad(torch.where(batch["obs_mask"][:, None, :], seen, 0), (0, 0, 0, horizon))
    after = real.sum(dim=1)[:, None] + torch.arange(horizon, device=real.device)
    obs.scatter_(1, after[:, :, None].expand_as(future), future)
    full["next_obs"] = torch.where(batch["next_obs_mask"][:, :, None], obs[:, 1 : length + 1], 0)
    full["target_4h_delta"] = torch.where(batch["delta_mask"][:, :, None], obs[:, horizon:] - obs[:, :length], 0)
    for index, objective in enumerate(objectives):
        full.setdefault(f"rtg_{objective}", batch["rtg"][:, :, index])
    return {name: value.contiguous() if isinstance(value, Tensor) else value for name, value in full.items()}
