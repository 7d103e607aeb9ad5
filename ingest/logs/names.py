"""The names of a log's points, and which of them a name or a glob in the options means."""

import fnmatch
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from ...schema.cells import folded, successors
from ..options import Options
from .sheets import LogFile, Series

COLUMN_ROLES = ("time", "point", "value", "ignore")


def parts_of(value: Iterable[str]) -> list[str]:
    """The names and globs in a key. A name with a comma in it is given both whole and split."""
    items = [value] if isinstance(value, str) else list(value)
    return list(dict.fromkeys([*items, *(part for item in items for part in item.split(","))]))


def matches(names: Sequence[str], pattern: str) -> list[str]:
    """The point of that very name, or else those that it matches as a glob."""
    pattern = folded(pattern)
    exact = [name for name in names if folded(name) == pattern]
    return exact or [name for name in names if fnmatch.fnmatchcase(folded(name), pattern)]


def renamings(options: Options) -> dict[str, str]:
    """By a point's folded name, the name that it went on under, or "" for none."""
    return successors(options.rules.renamed)


def point_names(files: Iterable[LogFile], options: Options) -> dict[Series, str]:
    """A name has those tags before it in which the series of that name differ, unless `keys` calls it otherwise."""
    # The spelling of the earliest readings stands, so that it stays as the log grows.
    firsts = sorted((s.about["first"], s.series) for file in files for s in file.sheets)
    everyone = list(dict.fromkeys(series for _, listed in firsts for series in listed))
    patterns = [folded(p) for role, value in options.keys.items() if role not in COLUMN_ROLES for p in parts_of(value)]
    outright, globs = set(patterns), [pattern for pattern in patterns if not set(pattern).isdisjoint("*?[")]

    def strength(name: str) -> tuple[bool, bool]:
        return folded(name) in outright, any(fnmatch.fnmatchcase(folded(name), glob) for glob in globs)

    def chosen(names: list[str]) -> str:
        return max(names, key=strength) if len(names) > 1 else names[0]

    bases = {series: chosen([series.name, *filter(None, series.aliases)]) for series in everyone}
    varying, anywhere = _varying_tags(bases), _varying_tags(dict.fromkeys(everyone, ""))
    earlier = {folded(new): old for old, new in renamings(options).items() if new}
    spellings, names = dict[str, str](), dict[Series, str]()
    for series, base in bases.items():
        needed = varying.get(folded(base), set())
        extras = [set(), anywhere.get("", set()), *({tag} for tag, _ in series.tags), set(dict(series.tags))]
        prefixes = ([cell for tag, cell in series.tags if cell and tag in needed | more] for more in extras)
        name = chosen([".".join([*prefix, base]) for prefix in prefixes]) if series.tags else base
        same = folded(name)
        for _ in earlier:
            same = earlier.get(same, same)
        names[series] = spellings.setdefault(same, unicodedata.normalize("NFC", name))
    return names


def _varying_tags(bases: Mapping[Series, str]) -> dict[str, set[str]]:
    """By folded name, the tags that have several values among the series of that name."""
    cells: dict[tuple[str, str], set[str]] = {}
    for series, base in bases.items():
        for tag, cell in series.tags:
            cells.setdefault((folded(base), tag), set()).add(folded(cell))
    varying: dict[str, set[str]] = {}
    for (base, tag), found in cells.items():
        if len(found) > 1:
            varying.setdefault(base, set()).add(tag)
    return varying
