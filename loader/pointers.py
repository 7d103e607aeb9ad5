"""For compiled kernels: memory by its address, which also lets the compiler vectorise loops that indexing would not."""

import contextlib
import functools
import os
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core import config as numba_config
from numba.extending import intrinsic
from numba.misc.appdirs import user_cache_dir


def _pointer_to(item: Any) -> Any:
    def typed(_: Any, address: Any) -> Any:
        pointer = types.CPointer(item)
        return pointer(address), lambda context, builder, _, args: builder.inttoptr(
            args[0], context.get_value_type(pointer)
        )

    return intrinsic(typed)


def _typed_copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        to, of = (builder.inttoptr(arg, cgutils.voidptr_t) for arg in args[:2])
        cgutils.raw_memcpy(builder, to, of, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


def _typed_prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        word = cgutils.int32_t
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), word(0), word(3), word(1)])

    return types.void(types.int64), emit


def _njit(function: Any, **options: Any) -> Any:
    """Left to itself, Numba keeps compiled code beside the source. There it outlives an uninstall, and the folder that
    is left hides the next editable install."""
    config: Any = numba_config
    chosen = config.CACHE_DIR
    config.CACHE_DIR = chosen or user_cache_dir("numba")
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=_is_writable(config.CACHE_DIR), **options)
    finally:
        config.CACHE_DIR = chosen


def _is_writable(folder: str) -> bool:
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


prefetch: Any = intrinsic(_typed_prefetch)
"""Asks for the memory at an address without waiting for it. Any address is safe."""
floats: Any = _pointer_to(types.float32)
copy: Any = intrinsic(_typed_copy)
compiled: Any = _njit
compiled_step: Any = functools.partial(_njit, _nrt=False, forceinline=True)
"""For a part of a kernel that allocates nothing. Counting references to its arrays would cost as much as its work."""


@compiled_step
def at(array: Any, index: int) -> Any:
    return np.int64(array.ctypes.data) + index * array.strides[0]
