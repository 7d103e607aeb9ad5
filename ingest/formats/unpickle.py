"""Reading pickles of builtins and NumPy arrays without running anything that they name.

Even NumPy's own constructors trust their arguments enough to crash on forged ones, so each is replaced by an inert
record, and arrays are built from the checked records afterwards.
"""

import io
import math
import pickle
import pickletools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.errors import DataError
from ..arrays import Unreadable
from ..options import Limits


class Refused(Unreadable):
    """Stands where the pickle would have made an object of another class. `state` holds its attributes, unbuilt."""

    name = ""
    state: Any = None

    # Not __init__, which pickle skips for most objects.
    def __new__(cls, *arguments: Any, **_: object) -> "Refused":
        refused = super().__new__(cls)
        # Protocols 0 and 1 make every object through one function, which is given its class.
        if cls.name.endswith("._reconstructor") and arguments and _is_class(arguments[0]):
            refused.name = arguments[0].name
        advice = next((text for start, text in _ADVICE.items() if refused.name.startswith(start)), _ADVICE[""])
        refused.cause = f"holds a pickled {refused.name}, which is never run. {advice}"
        return refused

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_: object) -> None:
        """Pickle's ways of filling an object."""

    __setitem__ = append = extend = add = _ignore

    def __call__(self, *_: object) -> "Refused":
        return self


_ADVICE = {
    "pandas": "Convert it with pandas: pandas.read_pickle(...).to_parquet(...).",
    "torch._utils": "Save tensors with torch.save, or as NumPy arrays.",
    "tensordict": "Save its to_dict() instead.",
    "": "Save only builtins and NumPy arrays.",
}


def _is_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Refused)


class _Record:
    """A call of one of NumPy's constructors, and the state set on its result."""

    def __init__(self, kind: str, arguments: tuple[Any, ...]) -> None:
        self.kind, self.arguments = kind, arguments
        self.state: Any = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _OrderedDict(dict[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        """A model's state_dict has attributes besides its items."""


def _recorder(kind: str) -> Callable[..., _Record]:
    return lambda *arguments: _Record(kind, arguments)


_BUILTINS: dict[tuple[str, str], Callable[..., Any]] = {
    ("collections", "OrderedDict"): lambda items=(): _OrderedDict(items),
    ("collections", "defaultdict"): lambda *_: {},
    ("collections", "deque"): lambda items=(), _=None: list(items),
    ("builtins", "set"): lambda items=(): list(items),
    ("builtins", "frozenset"): lambda items=(): list(items),
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "bytearray"): lambda content=b"", *_: content,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


_TENSOR_MAKERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")

MakeTensor = Callable[[str, str, int, tuple[int, ...], tuple[int, ...]], NDArray[Any] | Unreadable]
"""From the name of its type, its storage's key, and its offset, shape and strides in elements."""


class _Unpickler(pickle.Unpickler):
    has_tensors = False

    def persistent_load(self, pid: Any, /) -> Any:
        return pid if self.has_tensors else _refused("reference to outside data")

    def find_class(self, module_name: str, global_name: str, /) -> Any:
        if re.fullmatch(r"numpy(\._?core(\.multiarray|\.numeric)?)?", module_name) and global_name in (
            "_reconstruct",
            "ndarray",
            "dtype",
            "scalar",
            "_frombuffer",
        ):
            return _recorder(global_name)
        if self.has_tensors and module_name == "torch._utils" and global_name in _TENSOR_MAKERS:
            return _recorder(global_name)
        if builtin := _BUILTINS.get((module_name.replace("__builtin__", "builtins"), global_name)):
            # A fresh function, since a pickle can set attributes on whatever it is given.
            return lambda *arguments: builtin(*arguments)
        return type("Refused", (Refused,), {"name": f"{module_name}.{global_name}"[:200]})


def unpickle(content: bytes, limits: Limits, make_tensor: MakeTensor | None = None) -> Any:
    """Builtins and arrays, with a `Refused` in place of anything else."""
    _check_opcodes(content, limits)
    unpickler = _Unpickler(io.BytesIO(content), encoding="latin1")
    unpickler.has_tensors = make_tensor is not None
    return _Builder(limits, make_tensor).build(unpickler.load(), 0)


def attributes_of(refused: Refused, limits: Limits) -> Any:
    """The builtins and arrays that the object would have been filled with."""
    return _Builder(limits, None).build(refused.state, 0)


def _check_opcodes(content: bytes, limits: Limits) -> None:
    """The unpickler allocates whatever a length or a memo index asks for, so those are checked first."""
    wrappings = 0
    for count, (opcode, argument, position) in enumerate(pickletools.genops(content)):
        if opcode.name.endswith("PUT") and not 0 <= int(argument or 0) <= count + 1:
            raise ValueError("a memo index is out of range")
        if opcode.name == "FRAME" and int(argument or 0) > len(content):
            raise ValueError("a frame is longer than the file")
        if opcode.name == "STOP" and content[(position or 0) + 1 :].strip():
            raise DataError("more data follows the first pickle. Save one list of episodes with a single pickle.dump.")
        if opcode.name.startswith("TUPLE"):
            wrappings += 1
            limits.check_nesting(wrappings // 2)
        elif opcode.name != "MEMOIZE" and not opcode.name.endswith("PUT"):
            wrappings = 0


class _Builder:
    def __init__(self, limits: Limits, make_tensor: MakeTensor | None) -> None:
        self._limits, self._make_tensor = limits, make_tensor
        self._bytes = 0
        self._built: dict[int, tuple[Any, int]] = {}

    def build(self, value: Any, depth: int) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | Refused):
            self._bytes += 8
            return value
        self._limits.check_nesting(depth)
        # A value that is referred to many times is built once but counted each time, as it will be stored.
        if id(value) in self._built:
            self._bytes += self._built[id(value)][1]
        else:
            before = self._bytes
            built = self._build_new(value, depth)
            self._built[id(value)] = built, self._bytes - before + 8
        self._limits.check_bytes(self._bytes)
        return self._built[id(value)][0]

    def _build_new(self, value: Any, depth: int) -> Any:
        if isinstance(value, dict):
            return {self._key(key, depth): self.build(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self.build(item, depth + 1) for item in value]
        if isinstance(value, _Record):
            return self._tensor(value, depth) if value.kind in _TENSOR_MAKERS else self._numpy(value, depth)
        if _is_class(value):
            return value()
        return bytes(value) if isinstance(value, bytearray) else _refused(type(value).__name__)

    def _key(self, key: Any, depth: int) -> Any:
        built = self.build(key, depth + 1)
        return built if isinstance(built, str | bytes | int) else str(built)

    def _tensor(self, record: _Record, depth: int) -> Any:
        if record.kind == "_rebuild_parameter" or self._make_tensor is None:
            return self.build(record.arguments[0], depth + 1)
        (_, storage, key, *_), offset, shape, strides, *rest = record.arguments
        kind = rest[2] if record.kind.endswith("v3") else storage
        tensor = self._make_tensor(kind.name, key, offset, shape, strides)
        self._bytes += getattr(tensor, "nbytes", 0)
        # torch negates lazily: the storage keeps the old sign, and the last argument says so. It does the same for
        # `conj`, which changes no real number.
        marks = next(iter(rest[3 if record.kind.endswith("v3") else 2 :]), None) or {}
        return -tensor if marks.get("neg") and isinstance(tensor, np.ndarray) else tensor

    def _numpy(self, record: _Record, depth: int) -> Any:
        if record.kind == "scalar":
            kind, content, shape, fortran = *record.arguments, (), False
        elif record.kind == "_frombuffer":
            content, kind, shape, order, *axes = record.arguments
            if axes and axes[0] is not None:
                stored = self._array(content, kind, shape, False, depth)
                return stored if isinstance(stored, Refused) else stored.transpose(axes[0])
            fortran = order == "F"
        elif record.kind == "_reconstruct":
            shape, kind, fortran, content = record.state[-4:]
            if isinstance(record.arguments[0], type):
                return record.arguments[0]()
        else:
            return _refused(f"numpy.{record.kind}")
        array = self._array(content, kind, shape, fortran, depth)
        return array[()] if record.kind == "scalar" and not isinstance(array, Refused) else array

    def _array(self, content: Any, kind: _Record, shape: Any, fortran: bool, depth: int) -> NDArray[Any] | Refused:
        code = kind.arguments[0]
        if code in ("O4", "O8"):
            if len(content) != math.prod(shape):
                raise ValueError("an array's shape does not match its content")
            items = np.empty(len(content), object)
            for index, item in enumerate(content):
                items[index] = self.build(item, depth + 1)
            return items.reshape(shape)
        if not re.fullmatch(r"[biufcSU]\d{1,6}", code):
            return _refused(f"array of dtype {code!r:.20}")
        raw = content.encode("latin1") if isinstance(content, str) else content
        self._bytes += len(raw)
        dtype = np.dtype(code).newbyteorder(kind.state[1])
        flat = np.frombuffer(raw, dtype) if dtype.itemsize else np.array([""])
        return flat.reshape(shape, order="F" if fortran else "C")


def _refused(name: str) -> Refused:
    return type("Refused", (Refused,), {"name": name})()
