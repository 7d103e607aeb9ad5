"""Finding zones among column names, and what each column is called in its zone. These are pure functions of names."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...schema.errors import DataError
from .entries import ROLES

_SEPARATORS = " _-.:/\\|,;"
_SEPARATOR = f"[{re.escape(_SEPARATORS)}]"
_TOKEN = re.compile(r"\d+|[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+")
"""Numbers and words, also where only a capital parts them."""


@dataclass(frozen=True)
class Zones:
    """The columns of one layout."""

    shared: tuple[str, ...]
    own: Mapping[str, Mapping[str, str]]
    """By zone, its columns: from the name in the building to that in the zone."""

    def renaming(self, zone: str) -> dict[str, str]:
        """The columns of a zone's episode, from old name to new."""
        return {name: name for name in self.shared} | dict(self.own[zone])


class _Mention(NamedTuple):
    """A zone's name within a column's key."""

    zone: str
    start: int
    stop: int
    is_word: bool
    lead: str
    """The token before it."""


def label_of(pattern: str) -> str:
    """The name between the braces."""
    return _parsed(pattern)[1]


def zone_identity(name: str) -> str:
    """Equal for the spellings of one zone."""
    return _identity(_TOKEN.findall(name))


def is_one_zone(names: Sequence[str], pattern: str) -> bool:
    """Whether the pattern's column is there with no zone's name in it, as in a building of one zone."""
    before, _, after = _parsed(pattern)
    return _folded(before + after) in {_folded(text) for name in names for text in (name, name.partition("_")[2])}


def find_zones(names: Sequence[str], pattern: str) -> Zones:
    before, label, after = _parsed(pattern)
    role, _, rest = before.partition("_")
    role, before = (role, rest) if role in ROLES else ("", before)
    lead, is_joined = "".join(_TOKEN.findall(before)[-1:]).casefold(), before[-1:].isalnum() or after[:1].isalnum()
    # A zone's name begins and ends with a letter or digit, and a number is never cut in two.
    wanted = re.compile(rf"{_loosely(before)}(?!(?<=\d)\d)([^\W_](?:.*[^\W_])?)(?!(?<=\d)\d){_loosely(after)}", re.I)
    zones, matched = dict[str, str](), dict[str, list[_Mention]]()
    for name in names:
        if name.startswith(role) and (match := wanted.fullmatch(name.partition("_")[2])):
            zone = zones.setdefault(zone_identity(match[1]), match[1])
            matched[name] = [_Mention(zone, *match.span(1), True, lead)]

    mentions = {name: matched.get(name) or list(_mentions(name.partition("_")[2], zones)) for name in names}
    counts = Counter(_folded(_without(name, [one], label)) for name in names for one in mentions[name] if is_joined)

    def is_meant(name: str, one: _Mention) -> bool:
        """The 2 of co2 is no zone. That of T2 is one if the pattern has T{zone}, or SP{zone} and each zone a T."""
        return one.is_word or one.lead == lead != "" or counts[_folded(_without(name, [one], label))] >= len(zones) > 1

    shared, own, spellings = [], {zone: dict[str, str]() for zone in zones.values()}, dict[str, str]()
    for name in names:
        if found := _of_one_zone(name, [one for one in mentions[name] if is_meant(name, one)], lead):
            new = _without(name, found, label)
            own[found[0].zone][name] = spellings.setdefault(_folded(new), new)
        else:
            shared.append(name)
    for zone, columns in own.items():
        _check_distinct(zone, {name: name for name in shared} | columns)
    return Zones(tuple(shared), own)


def _parsed(pattern: str) -> tuple[str, str, str]:
    if not isinstance(pattern, str) or not (found := re.fullmatch(r"([^{}]*)\{(\w+)\}([^{}]*)", pattern)):
        raise ValueError(
            "unstack takes a column's name with one {zone} in place of the zone's, as in "
            f"'action_{{zone}}_htg_setpoint', not {pattern!r}."
        )
    return found[1], found[2], found[3]


def _loosely(text: str) -> str:
    """A regular expression that takes any separators for those of `text`."""
    return f"{_SEPARATOR}+".join(map(re.escape, re.split(f"{_SEPARATOR}+", text)))


def _folded(name: str) -> str:
    return re.sub(f"{_SEPARATOR}+", "_", name).strip("_").casefold()


def _identity(tokens: Sequence[str]) -> str:
    """Equal for VAV-10 and vav10, but not for vav_1_0."""
    return "".join(f"{token}." if token.isdecimal() else token.casefold() for token in tokens)


def _mentions(key: str, zones: Mapping[str, str]) -> Iterator[_Mention]:
    """As whole words, or else with a number that is joined to letters, as in T1."""
    tokens = list(_TOKEN.finditer(key))
    words = [token[0] for token in tokens]
    for first, token in enumerate(tokens):
        for last in range(first, len(tokens)):
            if zone := zones.get(_identity(words[first : last + 1])):
                start, stop = token.start(), tokens[last].end()
                is_word = all(_is_boundary(key, at, by_case=stop - start > 1) for at in (start, stop))
                yield _Mention(zone, start, stop, is_word, words[first - 1].casefold() if first else "")


def _is_boundary(key: str, at: int, *, by_case: bool) -> bool:
    """Of a place where a token begins or ends. Zone1Temp has two words, but Room1A has one, and so has kW."""
    if at in (0, len(key)) or not key[at - 1 : at + 1].isalnum():
        return True
    return by_case and key[at].isupper() and (key[at - 1].islower() or key[at + 1 : at + 2].islower())


def _of_one_zone(name: str, mentions: list[_Mention], lead: str) -> list[_Mention]:
    """The longest names win. Of several numbers, the one that follows the same word as in the pattern does."""
    found = [m for m in mentions if not any(o != m and o.start <= m.start and m.stop <= o.stop for o in mentions)]
    if len(found) > 1 and all(one.zone.isdecimal() for one in found):
        found = [one for one in found if one.lead == lead] or [one for one in found if one.is_word] or found
    if len(zones := list(dict.fromkeys(one.zone for one in found))) > 1:
        raise DataError(
            f"unstack: {name!r} has the names of the zones {' and '.join(map(repr, zones))} in it, so whose it is is "
            "not known. First rename it with rename_columns, or drop it."
        )
    return found


def _without(name: str, mentions: Sequence[_Mention], label: str) -> str:
    """A column that is named by its zone alone takes the label's name: reward_core becomes reward_zone."""
    role, _, key = name.partition("_")
    for mention in reversed(mentions):
        head, tail = key[: mention.start], key[mention.stop :]
        if head[-1:] + tail[:1] in ("()", "[]"):
            head, tail = head[:-1], tail[1:]
        if not tail.strip(_SEPARATORS):
            head, tail = head.rstrip(_SEPARATORS), ""
        key = head + (tail if head[-1:].isalnum() else tail.lstrip(_SEPARATORS))
    return f"{role}_{key or label}"


def _check_distinct(zone: str, renaming: Mapping[str, str]) -> None:
    olds: dict[str, str] = {}
    for old, new in renaming.items():
        if (other := olds.setdefault(new.casefold(), old)) != old:
            raise DataError(
                f"unstack: in the zone {zone!r}, {other!r} and {old!r} would both be called {new!r}. First rename one "
                "of them with rename_columns, or drop it."
            )
