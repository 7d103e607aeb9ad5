"""Which token, statistics and action range each feature gets, also in a layout that the fit never saw."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...schema.errors import DataError, listing
from ...schema.layout import is_default_key, qualified
from ..hvac import Conventions, Meaning

Name = tuple[str, str]
"""A role, and a key or a quantity."""

PAD_ID = 0
FIRST_ID = 2  # 1 is left for a model's own use, as the old loader's "unknown".


@dataclass(frozen=True)
class Feature:
    """A row of the vocabulary. A default key carries its layout: "0@<layout id>". `low` and `high` bound an action."""

    role: str
    key: str
    quantity: str
    zone: str
    feature_id: int
    zone_id: int
    mean: float = 0.0
    std: float = 1.0
    low: float | None = None
    high: float | None = None
    discrete: bool = False
    levels: tuple[float, ...] = ()
    """The values of an action that takes few, in order. Each has a bin to itself."""
    clips: bool = True
    """Whether an action outside the range gets the nearest bin as its target. Otherwise it gets none."""
    is_masked: bool = False
    """For an observation of whose quantity the fit saw no value."""


def own_keys(keys: Iterable[str], layout_id: str) -> list[str]:
    return [qualified(key, layout_id) if is_default_key(key) else key for key in keys]


def meanings(keys: Sequence[str], conventions: Conventions) -> list[Meaning]:
    """A default key is its own quantity."""
    read = conventions.read_names(keys)
    return [Meaning(key, "") if is_default_key(key.partition("@")[0]) else m for key, m in zip(keys, read, strict=True)]


def number_zones(
    groups: Sequence[set[str]], wishes: Mapping[str, int], limit: int, conventions: Conventions
) -> dict[str, int]:
    """Ids that differ within each group. A zone gets its wish, or the number in its name, or the lowest id left."""
    ids, taken = {"": 0}, [{0} for _ in groups]
    members: dict[str, tuple[int, ...]] = {}
    for index, group in enumerate(groups):
        members |= {zone: (*members.get(zone, ()), index) for zone in group if zone}

    def claim(zone: str, number: int) -> bool:
        if any(number in taken[index] for index in members[zone]):
            return False
        ids[zone] = number
        for index in members[zone]:
            taken[index].add(number)
        return True

    for wish_of in (wishes.get, conventions.zone_number):
        for zone in sorted(members.keys() - ids.keys()):
            if (wish := wish_of(zone)) is not None and wish < limit:
                claim(zone, wish)
    lowest = dict.fromkeys(members.values(), 1)  # Zones of the same groups need not try a number twice.
    for zone in sorted(members.keys() - ids.keys()):
        while not claim(zone, lowest[members[zone]]):
            lowest[members[zone]] += 1
    return ids


@dataclass(frozen=True)
class Vocabulary:
    """`quantities` holds statistics pooled over zones; `any_action` spans the ranges of all actions."""

    features: dict[Name, Feature]
    quantities: dict[Name, Feature]
    any_action: tuple[float, float]
    size: int
    num_zones: int

    def statistics(self, role: str, keys: Sequence[str], conventions: Conventions) -> tuple[list[Feature], list[str]]:
        """Each key's own row, or else its quantity's; and the keys of quantities that the fit never saw."""
        found = {key: self.features[role, key] for key in keys if (role, key) in self.features}
        for key, meaning in zip(keys, meanings(keys, conventions), strict=True) if len(found) < len(keys) else ():
            if key not in found:
                pooled = self.quantities.get((role, meaning.quantity))
                if pooled is None:
                    low, high = self.any_action if role == "action" else (None, None)
                    pooled = Feature(role, key, meaning.quantity, "", PAD_ID, 0, low=low, high=high)
                    pooled = replace(pooled, is_masked=conventions.masks_unknown)
                found[key] = replace(pooled, key=key, zone=meaning.zone)
        unknown = [key for key in keys if found[key].is_masked or found[key].feature_id == PAD_ID]
        if unknown and role == "action" and conventions.masks_unknown:
            known = [key for kind, key in sorted(self.features) if kind == role]
            why = " A number names nothing outside its layout." if plain_key(unknown[0]) != unknown[0] else ""
            raise DataError(
                f"The fit never saw an action like {listing(unknown)}, so no bin stands for its values.{why} Fit on "
                f"data that has it, drop it, or give it the name of one that the fit saw: {listing(known, 6)}."
            )
        return [found[key] for key in keys], unknown

    def with_ids(self, features: list[Feature], conventions: Conventions) -> list[Feature]:
        """`features` are those of one layout. A masked one gets the ids of padding."""
        if conventions.sizes:
            return [f if self._is_known(f) else with_fixed_ids(f, conventions) for f in features]
        shown = iter(self._distinct_ids([feature for feature in features if not feature.is_masked], conventions))
        return [replace(f, feature_id=PAD_ID, zone_id=0) if f.is_masked else next(shown) for f in features]

    @cached_property
    def _zone_ids(self) -> dict[str, int]:
        return {feature.zone: feature.zone_id for feature in self.features.values()}

    def _spare_ids(self) -> list[int]:
        in_use = {feature.feature_id for feature in (*self.features.values(), *self.quantities.values())}
        return [number for number in range(FIRST_ID, self.size) if number not in in_use]

    def _is_known(self, feature: Feature) -> bool:
        return (feature.role, feature.key) in self.features

    def _distinct_ids(self, features: list[Feature], conventions: Conventions) -> list[Feature]:
        usual = self._zone_ids
        zones = number_zones([{feature.zone for feature in features}], usual, self.num_zones, conventions)
        spare: list[int] | None = None
        lent: dict[Name, int] = {}
        placed: set[tuple[int, int]] = set()
        result = list(features)
        # Known features choose first, and the order of the columns plays no part.
        for index in sorted(
            range(len(result)), key=lambda i: (not self._is_known(result[i]), result[i].role, result[i].key)
        ):
            feature = result[index]
            zone_id = zones[feature.zone]
            if self._is_known(feature) and (zone_id in (0, usual[feature.zone]) or not feature.zone_id):
                zone_id = feature.zone_id
            feature_id = feature.feature_id or lent.get((feature.role, feature.quantity), PAD_ID)
            if feature_id == PAD_ID or (feature_id, zone_id) in placed:
                spare = self._spare_ids() if spare is None else spare
                if not spare:
                    raise DataError(f"No token id is left for {feature.key!r}. Fit again with a larger vocab_size.")
                feature_id = spare.pop(zlib.crc32(feature.quantity.encode()) % len(spare))
                lent.setdefault((feature.role, feature.quantity), feature_id)
            if zone_id >= self.num_zones:
                raise DataError(
                    f"This layout has {len(zones) - 1} zones, and the tokenizer has room for {self.num_zones - 1}. "
                    "Fit again with a larger num_zones."
                )
            placed.add((feature_id, zone_id))
            result[index] = replace(feature, feature_id=feature_id, zone_id=zone_id)
        return result

    def edited(self, features: Sequence[Feature], layouts: Iterable[list[Name]]) -> "Vocabulary":
        """With other rows, which must still give each feature of these layouts a token of its own."""
        table = {(feature.role, feature.key): feature for feature in features}
        if len(table) != len(features) or table.keys() != self.features.keys():
            raise DataError("An edited vocabulary needs exactly the same roles and keys, once each.")
        for feature in features:
            if not (
                PAD_ID < feature.feature_id < self.size and 0 <= feature.zone_id < self.num_zones and feature.std > 0
            ):
                raise DataError(
                    f"{feature.key!r} needs a feature_id from 1 to {self.size - 1}, a zone_id below {self.num_zones} "
                    "and a positive std."
                )
        for names in layouts:
            if shared := collisions(table[name] for name in names):
                raise DataError(f"{listing(shared[0])} would share a token. Give one another feature_id or zone_id.")
        # Features that the fit never saw follow their quantity's id.
        ids = {(feature.role, feature.quantity): feature.feature_id for feature in features}
        quantities = {name: replace(q, feature_id=ids.get(name, q.feature_id)) for name, q in self.quantities.items()}
        return replace(self, features=table, quantities=quantities)


def with_fixed_ids(feature: Feature, conventions: Conventions) -> Feature:
    ids = conventions.fixed_ids(feature.role, plain_key(feature.key))
    return replace(feature, feature_id=ids[0], zone_id=ids[1]) if ids else feature


def plain_key(key: str) -> str:
    return key.partition("@")[0] if is_default_key(key.partition("@")[0]) else key


def collisions(features: Iterable[Feature]) -> list[list[str]]:
    """The keys that share a token, group by group."""
    by_token: dict[tuple[int, int], list[str]] = {}
    for feature in features:
        by_token.setdefault((feature.feature_id, feature.zone_id), []).append(feature.key)
    return [keys for keys in by_token.values() if len(keys) > 1]
