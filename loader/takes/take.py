"""`Take`: which rows of which field a sample holds."""

import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.columns import is_number_dtype
from ...schema.decoding import MOST_PIXELS
from ...schema.errors import unknown_name, whole_number
from ..limits import MOST_STEPS

_PADS = ("zero", "edge")
_SCALES = ("standard", "minmax", "quantile")


@dataclass(frozen=True, init=False)
class Take:
    """The rows of a field at some offsets from a sample's start.

    A field is looked up as a step column first, then as a built-in name, then as a label, and last as a glob:

    - "obs", "action": all plain observations or actions, as float32. Actions are int64 if all are discrete.
    - "reward", "rtg": the reward, or the return still to come, for each objective, as float32.
    - A step column, such as "obs_hour": that column, in its own shape. Images and extras keep their dtype.
    - A list or a glob of columns: those as one vector or, if they are cameras, along a new axis.
    - "step": the row's number in its episode, as int64.
    - "time": seconds since 1970, or the simulator's seconds, as float64.
    - "is_first", "is_last", "is_terminal": whether the row begins its episode, ends it, or ends one that terminated.
    - A column of `lake.episodes()`, such as a label: the episode's value. Text takes no offsets.

    Args:
        offsets: They may be negative, and may reach past the window. A single offset gives no time axis.
        pad: What a row outside the episode holds: "zero", or "edge" for the nearest row. Its mask is false either way.
        scale: "standard" subtracts the mean and divides by the standard deviation. "minmax" maps the range to [-1, 1].
            "quantile" maps the 1st to 99th percentile there, and clips; where those two are equal, it maps the whole
            range. Scaling is worked out in float64, and a constant column becomes zero. Images, `rtg` and labels have
            no statistics, and cannot be scaled.
        final: The observation after the last action counts as one more row, if it was stored. `is_last` and
            `is_terminal` then mark that row. Actions, rewards and times have no such row.
        dtype: The result's dtype. A value that an integer dtype cannot hold exactly is an error.
        size: The (height, width) to which a camera is resized, with an antialiased bilinear filter and no cropping.
    """

    field: str | tuple[str, ...]
    offsets: int | tuple[int, ...]
    pad: str = "zero"
    scale: str | None = None
    final: bool = False
    dtype: str | None = None
    size: tuple[int, int] | None = None

    def __init__(
        self,
        field: str | Sequence[str],
        offsets: int | Iterable[int] = 0,
        *,
        pad: str = "zero",
        scale: str | None = None,
        final: bool = False,
        dtype: Any = None,
        size: Sequence[int] | None = None,
    ) -> None:
        names = list(field) if isinstance(field, Iterable) and not isinstance(field, str) else [field]
        if not names or not all(isinstance(name, str) for name in names):
            raise ValueError(f"A Take's field is a name, or a list of names, not {field!r}.")
        if pad not in _PADS:
            raise ValueError(unknown_name("pad", pad, _PADS))
        if scale not in (None, *_SCALES):
            raise ValueError(unknown_name("scale", scale, _SCALES))
        dtype = None if dtype is None else _dtype_name(dtype)
        if scale and dtype and np.dtype(dtype).kind != "f":
            raise ValueError(f"Scaled values are fractions, which dtype={dtype!r} cannot hold. Leave one of them out.")
        field = field if isinstance(field, str) else tuple(map(str, names))
        vars(self).update(field=field, offsets=_offsets(offsets), pad=pad, scale=scale, final=bool(final), dtype=dtype)
        vars(self).update(size=None if size is None else _size(size))

    def _described(self) -> list[Any]:
        """For a loader state. The options appear only if any is set."""
        plain = [list(value) if isinstance(value, tuple) else value for value in (self.field, self.offsets)]
        options = [self.pad, self.scale, self.final, self.dtype]
        options += [list(self.size)] if self.size else []
        return plain if options == ["zero", None, False, None] else plain + options


def _offsets(given: Any) -> int | tuple[int, ...]:
    is_single = not isinstance(given, Iterable)
    if isinstance(given, range) and len(given) > MOST_STEPS:
        raise ValueError(f"A Take has at most {MOST_STEPS:,} offsets, not {len(given):,}.")
    steps = [given] if is_single else list(itertools.islice(given, MOST_STEPS + 1))
    if not 0 < len(steps) <= MOST_STEPS or not all(isinstance(step, numbers.Integral) for step in steps):
        raise ValueError(f"A Take's offsets must be from 1 to {MOST_STEPS:,} whole numbers, not {steps[:20]!r}.")
    offsets = tuple(map(int, steps))
    if max(map(abs, offsets)) >= 1 << 48:
        raise ValueError("A Take's offsets must lie within 2**48 steps of the start.")
    return offsets[0] if is_single else offsets


def _size(given: Any) -> tuple[int, int]:
    sides = list(itertools.islice(given, 3)) if isinstance(given, Iterable) else []
    if len(sides) != 2:
        raise ValueError(f"size must be (height, width), such as (224, 224), not {given!r}.")
    height, width = (whole_number("size", side, most=math.isqrt(MOST_PIXELS)) for side in sides)
    return height, width


def _dtype_name(dtype: Any) -> str:
    try:
        found = np.dtype(str(dtype).removeprefix("torch.") if str(dtype).startswith("torch.") else dtype)
        if is_number_dtype(found):
            return found.name
    except TypeError:
        pass
    raise ValueError(f"dtype must be a kind of number that NumPy has, such as 'float64' or torch.int64, not {dtype!r}.")
