"""Pickles of builtins and NumPy arrays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...schema.errors import DataError
from ..arrays import NotTrajectoriesError, UnopenedError, as_text
from ..options import Options
from ..reading import Reading
from ..roles import matching
from ..trees import find_unreadable
from . import compressed, sb3
from .base import Format
from .blame import looking_into
from .unpickle import Refused, unpickle

_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
# A pickled string has its length before it, and is then memoised.
_PICKLED_ROLES = [re.compile(rb"[\0-\r]_?(%s)s?[\x94qr]" % name) for name in (b"obs|observation|state", b"act|action")]
_SIDE_FIELD = re.compile(r"(\w+_)?infos?|meta(data)?", re.I)


def read(path: Path, options: Options, reading: Reading) -> Iterator[Any]:
    if path.name.lower().endswith(compressed.SUFFIXES):
        with ExitStack() as stack:
            content = b"".join(compressed.pieces(compressed.open_bytes(path, options.limits, stack), options.limits))
        with looking_into("pickle"):
            found = reading.naming.screened(_tree(content, options, reading), options)
        yield found
    else:
        options.limits.check_bytes(path.stat().st_size)
        yield _tree(path.read_bytes(), options, reading)


def _tree(content: bytes, options: Options, reading: Reading) -> Any:
    if b"joblib.numpy_pickle" in content[:4096]:
        raise _unopened(content, "it was saved with joblib. Load it with joblib.load, and save it with numpy.savez.")
    tree = unpickle(content, options.limits)
    if isinstance(tree, Refused):
        if sb3.is_buffer(tree):
            return sb3.buffer_arrays(tree, options, reading)
        raise _unopened(content, f"it {tree.cause}")
    check_contents(tree, options)
    return tree


def _unopened(content: bytes, cause: str) -> DataError:
    """A model beside the episodes is passed over, but not an object that names observations and actions."""
    return (DataError if all(name.search(content) for name in _PICKLED_ROLES) else UnopenedError)(cause)


def check_contents(tree: Any, options: Options) -> None:
    _refuse_classes(tree, "it", options)
    first = tree
    while isinstance(first, list) and first and isinstance(first[0], list):
        first = first[0]
    if first is not tree and not isinstance(next(iter(first), None), Mapping):
        raise NotTrajectoriesError(
            "it holds tuples or lists, whose items have no names. Save each step as a dict, as in "
            "[dict(zip(('obs', 'action', 'reward', 'next_obs', 'done'), step)) for step in steps]."
        )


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


FORMAT = Format("pickle", compressed.suffixed_within(".pkl", ".pickle"), read, signatures=_PROTOCOLS)
