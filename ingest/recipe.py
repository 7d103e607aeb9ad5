"""Recipes: the options of an ingest in a TOML file."""

import codecs
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..schema.errors import DataError, unknown_name
from ..schema.storage import Location, local_path
from .roles import GROUPS

_TEXT, _SWITCH = ((str,), 'text in quotes, such as "15m"'), ((bool,), "true or false")
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys(("keys", "values", "how", "rules", "limits"), ((dict,), "a table, with a line for each entry")),
    **dict.fromkeys(("skip_bad", "replace", "force", "rescan", "dry_run", "day_first", "guess"), _SWITCH),
    **dict.fromkeys(("time_axis", "workers"), ((int,), "a whole number")),
    "partition_by": ((str, list), "a list of labels"),
    "hold": ((str, dict), "a duration in quotes, or a table of them"),
}


def read_recipe(
    path: Location, names: Collection[str], for_files: Collection[str]
) -> tuple[dict[str, Any], list[tuple[list[str], dict[str, Any]]]]:
    """Its options, of those `names`; and the globs and options of each section, of those `for_files`."""
    try:
        content = Path(local_path(path)).read_bytes()
        # Windows PowerShell's > writes UTF-16.
        table = tomllib.loads(content.decode("utf-16" if content.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"))
    except OSError as error:
        raise DataError(f"{path}: the recipe cannot be opened: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise DataError(f"{path}: the recipe is not TOML in UTF-8: {error}. Put text and globs in quotes.") from None
    try:
        sections = table.pop("files", [])
        if not (isinstance(sections, list) and all(isinstance(section, dict) for section in sections)):
            raise DataError("begin each section with [[files]], in double brackets.")
        return _options(table, names), [(_globs(section), _options(section, for_files)) for section in sections]
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _globs(section: dict[str, Any]) -> list[str]:
    globs = section.pop("glob", None)
    globs = [globs] if isinstance(globs, str) else globs
    if not (isinstance(globs, list) and all(isinstance(glob, str) for glob in globs)):
        raise DataError('each [[files]] needs a line such as glob = "*.csv", which may also give a list.')
    return globs


def _options(table: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """They may be spelt as flags are, with hyphens."""
    options = {name.lower().replace("-", "_"): value for name, value in table.items()}
    for name, value in options.items():
        if name not in names:
            raise DataError(unknown_name("option", name, names))
        kinds, wanted = _KINDS.get(name, _TEXT)
        if not isinstance(value, kinds):
            raise DataError(f"{name} must be {wanted}, not {value!r}.")
        for key, inner in value.items() if isinstance(value, dict) else ():
            # TOML puts every line below a [table] into it, and takes a dot in a bare name for nesting.
            if key in names and name != "values":
                raise DataError(f"{key} stands below [{name}], so it is part of that table. Move it to the top.")
            if isinstance(inner, dict) and not (name == "keys" and key in GROUPS):
                raise DataError(f"a name in [{name}] that begins with {key!r} has a dot. Put it in quotes.")
    return options
