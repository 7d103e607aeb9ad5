"""What is kept of the reward and the `info` that a step returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...schema.columns import to_numpy
from ...schema.errors import DataError, unknown_name

Info = Mapping[str, Any]
Rewards = Mapping[str, str] | Callable[[Info], Mapping[str, float]] | None

_SINERGYM_CLOCK = "time_elapsed(hours)"


class Outcomes:
    """`rewards` and `extras` are those of `record_env`."""

    def __init__(self, rewards: Rewards, extras: Sequence[str]) -> None:
        if not (rewards is None or callable(rewards) or (isinstance(rewards, Mapping) and rewards)):
            raise TypeError(
                "rewards maps objectives to keys of info, as in {'energy': 'energy_term'}, or is a function of info "
                f"that gives a number for each objective. It cannot be {rewards!r}."
            )
        self._rewards, self._extras = rewards, [extras] if isinstance(extras, str) else list(extras)
        if "model_version" in self._extras:
            raise ValueError("extras cannot hold model_version, which is recorded anyway. Set it on the wrapper.")

    def rewards(self, reward: Any, info: Info) -> Any:
        """By objective if any are asked for, and else the environment's own reward."""
        if self._rewards is None:
            return reward
        if isinstance(self._rewards, Mapping):
            given = {name: _entry("rewards", info, key) for name, key in self._rewards.items()}
        else:
            given = self._rewards(info)
        if not isinstance(given, Mapping) or not given:
            raise DataError(f"rewards must give a dict with a number for each objective, not {given!r}.")
        return {name: _number(name, value) for name, value in given.items()}

    def extras(self, info: Info) -> dict[str, Any]:
        return {key: _entry("extras", info, key) for key in self._extras}


def _entry(option: str, info: Info, key: str) -> Any:
    if key not in info:
        raise DataError(f"{option}: {unknown_name('key in the info of this step', key, map(str, info))}")
    return info[key]


def _number(name: str, value: Any) -> float:
    array = to_numpy(value)
    if array.size != 1 or array.dtype.kind not in "biuf" or not math.isfinite(array.item()):
        raise DataError(f"rewards: the objective {name!r} needs one finite number in each step, not {value!r}.")
    return float(array.item())


def simulated_time(info: Info) -> float | None:
    """Sinergym's clock. It stands still in the step that ends an episode, which only repeats the one before."""
    return info.get(_SINERGYM_CLOCK)


def info_of(infos: Info | Sequence[Info], index: int) -> Info:
    """One environment's part of a vector environment's infos, which are a list, or arrays with a mask each."""
    if not isinstance(infos, Mapping):
        return infos[index]
    masks = {f"_{key}" for key in infos}
    return {
        key: info_of(values, index) if isinstance(values, Mapping) else values[index]
        for key, values in infos.items()
        if key not in masks and isinstance(values, Mapping | np.ndarray | list | tuple)
        if f"_{key}" not in infos or infos[f"_{key}"][index]
    }
