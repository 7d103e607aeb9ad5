"""What a tokenizer holds beside its vocabulary."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ..hvac import Conventions, OldLoader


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

    @cached_property
    def conventions(self) -> Conventions:
        return OldLoader() if self.is_compat else Conventions(abbreviations=self.abbreviations)

    def kept(self, obs_keys: Iterable[str]) -> list[str]:
        return [key for key in obs_keys if key not in self.drop_obs]


@dataclass(frozen=True)
class KnownLayout:
    """A layout of the fit, with the percentiles 0 to 100 of its returns by objective."""

    id: str
    obs_keys: list[str]
    action_keys: list[str]
    returns: dict[str, list[float]]


@dataclass(frozen=True)
class Returns:
    """By objective, in the order of `rtg`: what it is divided by, and its percentiles 0 to 100."""

    scales: dict[str, float]
    percentiles: dict[str, list[float]]
