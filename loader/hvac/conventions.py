"""How a tokenizer reads names and windows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from ...schema.errors import listing
from ...schema.layout import Field, is_default_key
from .abbreviations import spelt_out
from .context import Context
from .names import Meaning, read_names, zone_number

Rewards = Mapping[str, Mapping[str, Field]]
"""By objective, its column in each layout that has one."""

OBJECTIVES = ("energy", "comfort")
SENSORS = ("outdoor temperature", "outdoor dewpoint temperature", "hour", "month", "occupancy")


def objective_order(names: Iterable[str]) -> list[str]:
    """Energy and comfort first, whatever their order in the files."""
    return sorted(names, key=lambda name: OBJECTIVES.index(name) if name in OBJECTIVES else len(OBJECTIVES))


@lru_cache(maxsize=16)  # A fit asks for each layout's several times.
def _meanings(keys: tuple[str, ...], abbreviations: bool) -> tuple[Meaning, ...]:
    return tuple(read_names([spelt_out(key) for key in keys] if abbreviations else keys))


class Conventions:
    """Those of `Tokenizer.fit`. `OldLoader` has those of `Tokenizer.compat`."""

    name = "fit"
    sizes: tuple[int, int] | None = None
    """The numbers of feature ids and zones, where they do not follow from the data."""
    cuts_features = False
    """Whether features that do not fit are cut, rather than refused."""
    centres_before_rounding = True
    reads_final_obs = True
    knows_previous_action = True
    """Whether a window's first step sees the action before it."""
    short_episodes_have_future = True
    masks_missing_rewards = True
    """Otherwise an objective that a layout lacks counts as zero."""
    scales_by_episode = False
    """Whether return scales come from whole episodes even where there is a discount."""
    needs_forecast = True
    """Whether an acting policy must be given the forecast that it was trained with."""
    least_return_scale = 0.0
    looks_back = True
    """Whether the context sums up the steps that lead to a window. Otherwise it sums up the window itself."""
    masks_unknown = True
    """Otherwise a quantity that the fit never saw gets a spare id and keeps its own units."""

    def __init__(self, *, abbreviations: bool = False) -> None:
        self._abbreviations = abbreviations

    def read_names(self, keys: Sequence[str]) -> Sequence[Meaning]:
        """A name that uses a building management system's abbreviations is spelt out first."""
        return _meanings(tuple(keys), self._abbreviations)

    def has_weather(self, keys: Sequence[str]) -> bool:
        return any(meaning.quantity == SENSORS[0] for meaning in self.read_names(keys))

    def doubt(self, keys: Sequence[str]) -> str | None:
        """What a user should know of how these names were read."""
        if self.has_weather(keys) or all(map(is_default_key, keys)):
            return None
        return (
            f"None of the observations {listing(keys, 6)} reads as the outdoor temperature, so the weather in "
            "`context` is zero. If one is, call it so: lake.rename_columns({'obs_NAME': 'obs_outdoor_temperature'})"
        )

    def zone_number(self, zone: str) -> int | None:
        return zone_number(zone)

    def fixed_ids(self, role: str, key: str) -> tuple[int, int] | None:
        """A feature's id and zone id, where the name alone decides them."""
        return None

    def rewards(self, found: Rewards) -> Rewards:
        """What stands for each objective, given the objectives that layouts have, and their `total`."""
        return found

    def context(self, keys: Sequence[str], scales: Mapping[int, tuple[float, float]], *, forecast: bool) -> Context:
        """`scales` has the mean and std of each observation that a model sees, by its place among `keys`."""
        quantities = [meaning.quantity for meaning in self.read_names(keys)]
        found = [[index for index in scales if quantities[index] == quantity] for quantity in SENSORS]
        return Context.of(keys, found, scales, forecast=forecast, looks_back=self.looks_back)


class FormatOne(Conventions):
    """Those of a fit that was made in format 1. Its model must go on getting the inputs that it was trained on."""

    looks_back = masks_unknown = False
