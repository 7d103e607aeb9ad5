"""`Scaler`: standardisation as a torch module."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...query import Lake
from ...schema.columns import to_numpy
from ...schema.errors import listing, unknown_name
from ...schema.moments import Moments
from ..columns import raw_columns
from ..gather import episodes_of
from ..replay.buffer import ReplayBuffer
from ..replay.transitions import Transitions

_DYNAMICS_FIELDS = ("obs", "action", "reward", "next_obs")


class Scaler(nn.Module):
    """A torch module that standardises its input, and is moved and saved with your model.

    Its statistics are as the lake's: float64, with the population's standard deviation and without gaps. A constant
    column is scaled by 1. Until it is fitted it changes nothing.
    """

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.ones(()))
        self.register_buffer("_active", torch.ones((), dtype=torch.bool))
        self.active = True

    def fit(
        self,
        data: Tensor | NDArray[Any] | Iterable[Any] | Lake | ReplayBuffer | Transitions,
        device: torch.device | str | None = None,
    ) -> Self:
        """Take the statistics of `data`: [rows, ...], or chunks of that. A lake stands for its raw windows' `obs`."""
        if isinstance(data, Lake):
            return self._set([_observed(data)], device)
        if isinstance(data, ReplayBuffer | Transitions):
            data = (chunk["obs"] for chunk in data._chunks())
        chunks = map(to_numpy, [data] if isinstance(data, Tensor | np.ndarray) else data)
        return self._set([_moments(chunk) for chunk in chunks if len(chunk)], device)

    def _set(self, chunks: list[Moments], device: torch.device | str | None = None) -> Self:
        if not chunks:
            raise ValueError("A Scaler cannot be fitted on no rows.")
        moments = Moments.joined(chunks).merged()
        self.to(device)
        scale = np.where(moments.low < moments.high, moments.std, 1.0)
        self.mean, self.std = (torch.as_tensor(values[..., 0]).to(self.mean) for values in (moments.mean, scale))
        return self

    @staticmethod
    def fit_dynamics(
        source: ReplayBuffer | Transitions | Lake,
        inputs: "Scaler | None" = None,
        targets: "Scaler | None" = None,
        *,
        fields: Mapping[str, str] | None = None,
    ) -> "tuple[Scaler, Scaler]":
        """Fit a dynamics model's scalers in chunks: inputs [obs, action], and targets [reward, next_obs - obs].

        Pass a model's own scalers to fit them in place. `fields` maps those four names to a buffer's own.
        """
        if unknown := set(fields or ()) - set(_DYNAMICS_FIELDS):
            raise ValueError(unknown_name("field", unknown.pop(), _DYNAMICS_FIELDS))
        names = [(fields or {}).get(name, name) for name in _DYNAMICS_FIELDS]
        before, after = [], []
        for chunk in (Transitions(source) if isinstance(source, Lake) else source)._chunks():
            if missing := [name for name in names if name not in chunk]:
                raise ValueError(
                    f"The source has {listing(chunk)} but not {listing(missing)}. Map the names with fields=."
                )
            obs, action, reward, following = (chunk[n].astype(np.float64).reshape(len(chunk[n]), -1) for n in names)
            before.append(_moments(np.hstack([obs, action])))
            after.append(_moments(np.hstack([reward, following - obs])))
        return (inputs or Scaler())._set(before), (targets or Scaler())._set(after)

    def transform(self, data: Tensor) -> Tensor:
        """`data`, standardised. Calling the scaler does the same."""
        return (data - self.mean) / self.std if self.active else data

    def forward(self, data: Tensor) -> Tensor:
        return self.transform(data)

    def inverse_transform(self, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        """A predicted distribution, back in the data's units."""
        return (self.mean + mean * self.std, std * self.std) if self.active else (mean, std)

    def activate(self) -> None:
        """Switch scaling on again."""
        self.active = True

    def deactivate(self) -> None:
        """Let data pass unchanged, until `activate`."""
        self.active = False

    # `active` is a plain bool, since reading a tensor on each call would wait for the device.
    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._active = torch.tensor(self.active, device=self.mean.device)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        # An unfitted scaler takes the width of the saved one.
        for name in ("mean", "std"):
            if prefix + name in state_dict:
                setattr(self, name, getattr(self, name).new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self.active = bool(state_dict.get(f"{prefix}_active", self.active))


def _observed(lake: Lake) -> Moments:
    keys = raw_columns(list(episodes_of(lake, "Scaler.fit").layouts.values()))["obs"].keys
    if not keys:
        raise ValueError(f"{lake.path}: these episodes have no plain observations. Fit on an array instead.")
    rows = {row[0]: row[1:] for row in lake.stats().table.fill_null(0).rows()}
    count, mean, std, low, high = np.array([rows[f"obs_{key}"] for key in keys]).T[:, :, None]
    return Moments.known(count, mean, count * std**2, low, high)


def _moments(chunk: NDArray[Any]) -> Moments:
    return Moments.of(np.moveaxis(chunk, 0, -1))
