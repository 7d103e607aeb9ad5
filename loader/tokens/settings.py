"""What a tokenizer holds beside its vocabulary."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..hvac import Conventions, FormatOne, OldLoader


@dataclass(frozen=True)
class Settings:
    is_compat: bool
    max_tokens: int
    max_obs: int
    bins: int
    gamma: float
    horizon: int
    rtg_horizon: int | None
    drop_obs: tuple[str, ...]
    forecast: bool
    normalize: bool
    abbreviations: bool = False
    """Whether names such as OAT are understood. A model trained without must not get another context from them."""
    made_in_format: int = 1
    """A fit keeps the conventions that it was made with, however often it is saved."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle may hold `conventions`, as an object of a class that stands for other rules here.
        vars(self).update({name: value for name, value in state.items() if name in self.__dataclass_fields__})

    @cached_property
    def conventions(self) -> Conventions:
        if self.is_compat:
            return OldLoader()
        return (FormatOne if self.made_in_format == 1 else Conventions)(abbreviations=self.abbreviations)

    def kept(self, obs_keys: Iterable[str]) -> list[str]:
        dropped = set(self.drop_obs)
        return [key for key in obs_keys if key not in dropped]


@dataclass(frozen=True)
class KnownLayout:
    """A layout of the fit. `returns` is as `Returns.percentiles`, of the episodes with these observations."""

    id: str
    obs_keys: list[str]
    action_keys: list[str]
    returns: dict[str, list[float]]


@dataclass(frozen=True)
class Returns:
    """By objective, in the order of `rtg`."""

    scales: dict[str, float]
    """What it is divided by."""
    percentiles: dict[str, list[float]]
    """The returns of episodes at evenly spaced ranks by their total. Format 1 ranked each objective alone."""
