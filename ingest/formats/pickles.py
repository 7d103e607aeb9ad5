"""Pickles of builtins and NumPy arrays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...schema.errors import DataError
from ..arrays import Arrays, as_text
from ..keys import matching
from ..options import ReadOptions
from .nested import find_refused, runs
from .unpickle import unpickle

_SIDE_FIELD = re.compile(r"(\w+_)?infos?|meta(data)?", re.I)


def read(path: Path, options: ReadOptions, stack: ExitStack) -> Iterator[Arrays]:
    options.limits.check_bytes(path.stat().st_size)
    tree = unpickle(path.read_bytes(), options.limits)
    _refuse_classes(tree, "it", options)
    return runs(tree, options)


def _refuse_classes(node: Any, name: str, options: ReadOptions) -> None:
    """Other classes are put up with only inside side fields, which are then left out."""
    if isinstance(node, Mapping):
        ignored = matching([as_text(key) for key in node], options.keys.get("ignore", ()))
        for key, value in node.items():
            if not _SIDE_FIELD.fullmatch(as_text(key)) and as_text(key) not in ignored:
                _refuse_classes(value, repr(as_text(key)), options)
    elif isinstance(node, list) and node and isinstance(node[0], Mapping | list):
        for item in node:
            _refuse_classes(item, name, options)
    elif refused := find_refused(node):
        raise DataError(f"{name} {refused.cause}")
