"""Pickles of builtins and NumPy arrays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...schema.errors import DataError
from ..arrays import NotTrajectoriesError, UnopenedError, as_text
from ..detect.names import matching
from ..options import Options
from ..trees import find_unreadable
from . import compressed
from .base import Format
from .screening import looking_into, screened
from .unpickle import Refused, attributes_of, unpickle

_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
# Stable-Baselines3's replay buffers are read from their attributes, without running their class.
_BUFFER = re.compile(r"stable_baselines3\.[\w.]+\.(Dict|Her)?ReplayBuffer")
_BUFFER_FIELDS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_BUFFER_FIELDS += ("pos", "full", "optimize_memory_usage")
_SIDE_FIELD = re.compile(r"(\w+_)?infos?|meta(data)?", re.I)


def read(path: Path, options: Options) -> Iterator[Any]:
    if path.name.lower().endswith(compressed.SUFFIXES):
        with looking_into("pickle"), ExitStack() as stack:
            content = b"".join(compressed.pieces(compressed.open_bytes(path, options.limits, stack), options.limits))
            found = screened(_tree(content, options), options)
        yield from found
    else:
        options.limits.check_bytes(path.stat().st_size)
        yield _tree(path.read_bytes(), options)


def _tree(content: bytes, options: Options) -> Any:
    if b"joblib.numpy_pickle" in content[:4096]:
        raise UnopenedError("it was saved with joblib. Load it with joblib.load, and save it with numpy.savez.")
    tree = unpickle(content, options.limits)
    if isinstance(tree, Refused):
        if _BUFFER.fullmatch(tree.name):
            attributes = attributes_of(tree, options.limits)
            return {name: attributes[name] for name in _BUFFER_FIELDS if attributes.get(name) is not None}
        raise UnopenedError(f"it {tree.cause}")
    check_contents(tree, options)
    return tree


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
