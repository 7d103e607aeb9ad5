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


def _typed_line_past_cache(_: Any, target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        to, of = (builder.inttoptr(arg, ir.VectorType(ir.IntType(64), 8).as_pointer()) for arg in args)
        store = builder.store(builder.load(of, align=1), to, align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return types.void(types.int64, types.int64), emit


def _typed_fence(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit


def _typed_zero(_: Any, target: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(args[0], cgutils.voidptr_t), args[1], 0)

    return types.void(types.int64, types.int64), emit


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
zero: Any = intrinsic(_typed_zero)
_line_past_cache: Any = intrinsic(_typed_line_past_cache)
fence: Any = intrinsic(_typed_fence)
"""After `put`, since another thread may read next."""
compiled: Any = _njit
compiled_step: Any = functools.partial(_njit, _nrt=False, forceinline=True)
"""For a part of a kernel that allocates nothing. Counting references to its arrays would cost as much as its work."""


@compiled_step
def at(array: Any, index: int) -> Any:
    return np.int64(array.ctypes.data) + index * array.strides[0]


@compiled_step
def distance(size: int) -> int:
    """How many copies of this many bytes to look ahead."""
    return min(max(4096 // size, 1), 32)


@compiled_step
def _copy_past_cache(target: int, source: int, size: int, later: int) -> None:
    """As `copy_ahead`, for 64 bytes or more. An ordinary store first reads what it overwrites; these do not."""
    head, later = -target & 63, later if size <= 1 << 15 else source + 4096
    end = size - (size - head) % 64
    copy(target, source, head)
    for offset in range(head, end, 64):
        prefetch(later + offset)
        _line_past_cache(target + offset, source + offset)
    copy(target + end, source + end, size - end)


@compiled_step
def copy_ahead(target: int, source: int, size: int, later: int) -> None:
    """A copy that also asks for as much from `later`. Overlapping pieces of a fixed size need no call."""
    if size >= 64:
        for offset in range(0, size - 64, 64):
            prefetch(later + offset)
            copy(target + offset, source + offset, 64)
        prefetch(later + size - 64)
        copy(target + size - 64, source + size - 64, 64)
    elif 16 <= size < 64:
        prefetch(later)
        for offset in range(0, size - 16, 16):
            copy(target + offset, source + offset, 16)
        copy(target + size - 16, source + size - 16, 16)
    elif 4 <= size < 16:
        for offset in range(0, size - 4, 4):
            copy(target + offset, source + offset, 4)
        copy(target + size - 4, source + size - 4, 4)
    else:
        copy(target, source, size)
    prefetch(later + size - 1)


@compiled_step
def put(target: int, source: int, size: int, later: int, count: int) -> None:
    """`copy_ahead` for one of `count` samples. A large batch would not stay in the cache, and so goes past it."""
    if size >= 1024 and count * size >= 1 << 18:
        _copy_past_cache(target, source, size, later)
    else:
        copy_ahead(target, source, size, later)


@compiled_step
def copy_each(target: int, sources: Any, count: int, size: int) -> None:
    """`size` bytes from each of `count` addresses, passing over zeros. `distance(size)` more addresses must follow."""
    ahead = np.uint64(distance(size))
    for index in range(count):
        if sources[index]:
            put(target + index * size, sources[index], size, sources[np.uint64(index) + ahead], count)
    fence()
