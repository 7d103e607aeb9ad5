"""`WindowDataset`: an exact, resumable stream of windows."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from ...query import Lake
from ...query.lake import selection_of
from ...schema.arrays import Indices
from ...schema.errors import DataError, unknown_name, whole_number
from ..cache.rows import CachedRows, require_episodes
from ..tensors import Tensors, as_tensors
from ..tokens.tokenizer import Tokenizer
from ..union import Union
from .batches import BatchMaker, Windows, one_window
from .buffers import BufferPool
from .builders import RawBuilder, TokenBuilder
from .feeding import ReadAhead, Threads, Transfer
from .kernels import KernelChoice
from .position import Position, Run
from .sampling import SAMPLINGS, RandomWindows, Sweep
from .state import STATE_VERSION, check_state
from .takes import Take, Taker

_DRAWN_AT_ONCE = 4096  # Windows. Drawing costs little more for many than for few.
_UNBATCHED_AT_ONCE = 64


class WindowDataset(IterableDataset[Tensors]):
    """Windows of `length` steps, as dicts of tensors: raw, or tokenized where there is a tokenizer.

    With `batch_size` (per rank) it yields whole batches, the fast way; without, single windows. Window i of an epoch
    depends only on the selection, the seed, the epoch and i. docs/loading.md describes the options.
    """

    def __init__(
        self,
        lake: Lake,
        tokenizer: Tokenizer | None = None,
        *,
        length: int = 48,
        batch_size: int | None = None,
        windows: int = 60_000,
        seed: int = 0,
        sampling: str = "steps",
        rtg_noise: float = 0.0,
        preference: float | Sequence[float] = (5.0, 2.0),
        compact: bool = False,
        takes: Mapping[str, Take] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        stride: int = 1,
        block_files: int | None = None,
        device: torch.device | str | None = None,
        prefetch: int | None = None,
        threads: int = 1,
        kernel: str = "auto",
    ) -> None:
        require_episodes(lake, "WindowDataset")
        self.length, self.tokenizer = whole_number("length", length), tokenizer
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        seed, stride = whole_number("seed", seed, 0), whole_number("stride", stride)
        windows = whole_number("windows", windows)
        block_files = None if block_files is None else whole_number("block_files", block_files)
        _check_sampling(lake, sampling, self.length, stride, block_files)
        if not 0 <= rtg_noise < math.inf:
            raise ValueError(f"rtg_noise is a standard deviation of zero or more, not {rtg_noise!r}.")
        if compact and tokenizer is None:
            raise ValueError("compact=True needs a tokenizer: raw batches repeat nothing.")
        self._rank = None if rank is None else whole_number("rank", rank, 0)
        self._world_size = None if world_size is None else whole_number("world_size", world_size)
        self._ranks()
        self._device = None if device is None else torch.device(device)
        if self._device and self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device={device!r}, but torch finds no CUDA device. Leave out `device`.")
        self._threads = whole_number("threads", threads)
        ahead = 3 * self._threads if self._threads > 1 or device is not None else 0
        self._prefetch = (
            ahead if prefetch is None else whole_number("prefetch", prefetch, self._threads * (threads > 1))
        )

        self._kernel = KernelChoice(kernel)

        union = Union(list(lake.layouts.values()))
        self.obs_keys, self.action_keys = list(union.obs.keys), list(union.action.keys)
        self.objectives = tokenizer.objectives if tokenizer else union.objectives
        taker, preference = Taker(takes or {}, union), _checked_preference(preference)
        if tokenizer is None:
            builder = RawBuilder(union, self.length)
        else:
            builder = TokenBuilder(
                tokenizer, lake, self.length, compact=compact, noisy=rtg_noise > 0, kernel=self._kernel
            )
        # Three blocks: the one being left, the present one, and the one that drawing has reached.
        rows = CachedRows(lake, [builder.variant, *taker.variants], block_files and 3 * block_files)
        pool = BufferPool(pinned=self._device is not None and self._device.type == "cuda")
        self._maker = BatchMaker(rows, builder, taker, pool, self.length, seed, float(rtg_noise), preference)
        episodes = lake.episodes()
        self._ids = np.array(episodes["episode_id"].to_list(), "S")
        self._sampler = (
            Sweep(rows, self.length)
            if sampling == "sweep"
            else RandomWindows(
                rows,
                episodes["weight"].to_numpy(),
                sampling=sampling,
                length=self.length,
                stride=stride,
                seed=seed,
                total=windows,
                block_files=block_files,
            )
        )
        self._blocks = self._sampler.blocks if isinstance(self._sampler, RandomWindows) else None
        self._position = Position()
        self._settings = {
            "selection": selection_of(lake).fingerprint,
            "tokenizer": tokenizer and tokenizer._fingerprint(),
            "length": self.length,
            "windows": self._sampler.total,
            "seed": seed,
            "sampling": sampling,
            "stride": stride,
            "rtg_noise": float(rtg_noise),
            "preference": preference,
            "compact": bool(compact),
            "takes": [[name, take.field, list(take.offsets)] for name, take in sorted((takes or {}).items())],
            "block_files": block_files,
            "files": self._blocks and self._blocks.fingerprint,
        }
        if takes:
            self.window(self._ids[0].decode(), 0)  # A name that clashes with a batch key shows now, not in a worker.

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        rank, world_size = self._ranks()
        return self.__dict__ | ({"_rank": rank, "_world_size": world_size} if _is_distributed() else {})

    def _ranks(self) -> tuple[int, int]:
        """Asked each time, since the process group may be set up after the dataset."""
        rank, world_size = (
            (torch.distributed.get_rank(), torch.distributed.get_world_size()) if _is_distributed() else (0, 1)
        )
        if self._world_size is not None:
            if self._rank is None and self._world_size not in (1, world_size):
                raise ValueError(
                    f"world_size={self._world_size} needs rank as well, or every rank gets the same windows."
                )
            rank, world_size = rank if self._world_size > 1 else 0, self._world_size
        rank = rank if self._rank is None else self._rank
        if rank >= world_size:
            raise ValueError(f"rank={rank} must be below world_size={world_size}.")
        return rank, world_size

    def __len__(self) -> int:
        """The batches, or single windows, that one rank yields in a whole epoch."""
        return -(-self._sampler.total // ((self.batch_size or 1) * self._ranks()[1]))

    @property
    def epoch(self) -> int:
        return self._position.epoch

    @property
    def kernel(self) -> str:
        """What built the last batch in this process: "numpy" or "numba"."""
        return self._kernel.last

    def set_epoch(self, epoch: int) -> None:
        self._position.set_epoch(whole_number("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values. They count the batches that were yielded, not those built ahead."""
        run = self._position.current()
        return {"format": STATE_VERSION, "epoch": run.epoch, "window": run.window, **self._sharing(), **self._settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from the saved position, on any number of ranks."""
        check_state(state, self._settings, self._sharing())
        self._position.restore(state["epoch"], state["window"], is_finished=state["window"] >= self._sampler.total)

    def _sharing(self) -> dict[str, Any]:
        worker = get_worker_info()
        return {
            "batch_size": self.batch_size,
            "world_size": self._ranks()[1],
            "workers": worker.num_workers if worker else 0,
        }

    def window(self, episode_id: str, start: int) -> Tensors:
        """One window, unbatched. It is padded where it runs past the episode's end."""
        name = str(episode_id).encode()
        episode = min(int(self._ids.searchsorted(name)), len(self._ids) - 1)
        if self._ids[episode] != name:
            raise DataError(f"No episode {episode_id!r} in this dataset. Ids are in lake.episodes()['episode_id'].")
        start, length = whole_number("start", start, 0), self._maker.rows.lengths[episode]
        if start >= length:
            raise ValueError(f"start={start} lies past the end of {episode_id}, which has {length:,} steps.")
        # Negative, so that its noise is that of no window in the stream.
        index = np.array([-1 - (episode << 32 | start)])
        chosen = self._maker.windows(self.epoch, index, np.array([episode]), np.array([start]))
        return {name: tensor[0].to(self._device) for name, tensor in as_tensors(self._maker.arrays(chosen)).items()}

    def __iter__(self) -> Iterator[Tensors]:
        if self._device is not None and self._device.type != "cpu" and get_worker_info() is not None:
            raise ValueError("A DataLoader worker cannot send batches to a device. Use `device` or workers, not both.")
        rank, world_size = self._ranks()
        size = self.batch_size or 1
        run, step = self._position.begin(size * world_size)
        return self._stream(run, step, rank * size)

    def _stream(self, run: Run, step: int, offset: int) -> Iterator[Tensors]:
        transfer = self._device and Transfer(self._device)

        def build(windows: Windows) -> list[Tensors]:
            arrays = self._maker.arrays(windows)
            items = (
                [as_tensors(arrays)] if self.batch_size else [one_window(arrays, i) for i in range(len(windows.starts))]
            )
            return [transfer.send(item) for item in reversed(items)] if transfer else items[::-1]

        with contextlib.ExitStack() as stack:
            reader = self._blocks and ReadAhead(self._maker.rows, self._blocks, run.epoch)
            if reader:
                stack.callback(reader.close)
            threads = stack.enter_context(contextlib.closing(Threads(self._threads)))
            indices = self._indices(run.epoch, range(run.window, self._sampler.total, step), offset, reader)
            drawn = threads.ahead(functools.partial(self._draw, run.epoch), indices, min(self._prefetch, 1))
            for items in threads.ahead(build, itertools.chain.from_iterable(drawn), self._prefetch):
                while items:
                    if transfer:
                        transfer.hand_over(items[-1])
                    run.window += step
                    # Popped, so that this frame does not keep the batch's memory from being recycled.
                    yield items.pop()

    def _indices(self, epoch: int, firsts: range, offset: int, reader: ReadAhead | None) -> Iterator[Indices]:
        """This process's windows, many at a time. `firsts` holds where each of its global batches begins."""
        size = self.batch_size or 1
        batches = max(1, (_UNBATCHED_AT_ONCE if self._blocks else _DRAWN_AT_ONCE) // size)
        for begin in range(0, len(firsts), batches):
            indices = np.add.outer(firsts[begin : begin + batches], np.arange(offset, offset + size)).reshape(-1)
            if reader and self._blocks:
                reader.reach(int(self._blocks.block_of(epoch, indices[:1])[0]))
            yield indices

    def _draw(self, epoch: int, indices: Indices) -> list[Windows]:
        """The windows at these indices, in the groups that are built together."""
        windows = self._maker.windows(epoch, indices, *self._sampler.draw(epoch, indices))
        size = self.batch_size or _UNBATCHED_AT_ONCE
        return [windows.part(slice(start, start + size)) for start in range(0, len(indices), size)]


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _check_sampling(lake: Lake, sampling: str, length: int, stride: int, block_files: int | None) -> None:
    if sampling not in SAMPLINGS:
        raise ValueError(unknown_name("sampling", sampling, SAMPLINGS))
    if sampling == "reward" and not all(layout.objectives for layout in lake.layouts.values()):
        raise DataError("sampling='reward' needs rewards, and some of these episodes have none. Use 'steps'.")
    if sampling == "sweep" and length % stride:
        raise ValueError(f"A sweep's windows begin every {length} steps, so stride={stride} must divide that length.")
    if sampling == "sweep" and block_files is not None:
        raise ValueError("block_files shuffles, and a sweep goes in order. Leave one of them out.")


def _checked_preference(preference: Any) -> float | list[float]:
    values = np.asarray(preference, float)
    if values.shape == () and 0 <= values <= 1:
        return float(values)
    if values.shape == (2,) and all(0 < value < math.inf for value in values):
        return values.tolist()
    raise ValueError(f"preference must be a float from 0 to 1, or two positive Beta parameters, not {preference!r}.")
