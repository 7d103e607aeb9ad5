"""Pickles of builtins and NumPy arrays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from ...schema.errors import DataError
from ..arrays import NotTrajectoriesError, as_text
from ..options import Options
from ..reading import Reading
from ..roles import matching
from ..trees import find_unreadable
from . import compressed, sb3
from .base import Format
from .unpickle import Refused, unpickle

_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
# The classes of models, scalers and settings.
_NO_STEPS = re.compile(
    r"(sklearn|xgboost|lightgbm|keras|argparse|omegaconf|ml_collections|optuna|matplotlib|torch\.(nn|optim)|"
    r"gym(nasium)?\.spaces|stable_baselines3\.common\.(vec_env|running_mean_std))\."
)
_SIDE_FIELD = re.compile(r"(\w+_)?infos?|meta(data)?", re.I)


def read(path: Path, options: Options, reading: Reading) -> Iterator[Any]:
    if path.name.lower().endswith(compressed.SUFFIXES):
        with ExitStack() as stack:
            content = b"".join(compressed.pieces(compressed.open_bytes(path, options.limits, stack), options.limits))
        yield reading.naming.screened(_tree(content, options, reading), options)
    else:
        options.limits.check_bytes(path.stat().st_size)
        yield _tree(path.read_bytes(), options, reading)


def _tree(content: bytes, options: Options, reading: Reading) -> Any:
    if b"joblib.numpy_pickle" in content[:4096]:
        fault = NotTrajectoriesError if _NO_STEPS.search(content[:48].decode("latin-1")) else DataError
        raise fault("it was saved with joblib. Load it with joblib.load, and save it with numpy.savez.")
    tree = unpickle(content, options.limits)
    if isinstance(tree, Refused):
        if sb3.is_buffer(tree):
            return sb3.buffer_arrays(tree, options, reading)
        refuse_object(tree)
    check_contents(tree, options)
    return tree


def refuse_object(pickled: Refused) -> NoReturn:
    """Any object may hold steps, unless its class is known not to, or it is a module of torch."""
    is_model = _NO_STEPS.match(pickled.name) or (isinstance(pickled.state, dict) and "_modules" in pickled.state)
    raise (NotTrajectoriesError if is_model else DataError)(f"it {pickled.cause}")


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
