"""Pickles of builtins and NumPy arrays."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...schema.errors import DataError
from ..arrays import as_text
from ..detect.names import matching
from ..options import Options
from ..trees import find_unreadable
from .base import Format, suffixed
from .unpickle import unpickle

_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_SIDE_FIELD = re.compile(r"(\w+_)?infos?|meta(data)?", re.I)


def read(path: Path, options: Options) -> Iterator[Any]:
    options.limits.check_bytes(path.stat().st_size)
    tree = unpickle(path.read_bytes(), options.limits)
    _refuse_classes(tree, "it", options)
    yield tree


def _refuse_classes(node: Any, name: str, options: Options) -> None:
    """Other classes are put up with only inside side fields, which are then left out."""
    if isinstance(node, Mapping):
        ignored = matching([as_text(key) for key in node], options.keys.get("ignore", ()))
        for key, value in node.items():
            if not _SIDE_FIELD.fullmatch(as_text(key)) and as_text(key) not in ignored:
                _refuse_classes(value, repr(as_text(key)), options)
    elif isinstance(node, list) and node and isinstance(node[0], Mapping | list):
        for item in node:
            _refuse_classes(item, name, options)
    elif refused := find_unreadable(node):
        raise DataError(f"{name} {refused.cause}")


FORMAT = Format("pickle", suffixed(".pkl", ".pickle"), read, signatures=_PROTOCOLS)
