"""`WindowDataset`: an exact, resumable stream of windows."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from ...query import Lake
from ...schema.arrays import Columns
from ...schema.errors import DataError, optional_number, unknown_name, whole_number
from ..batches import BatchBuilder
from ..buffers import BufferPool
from ..compiling import KernelChoice
from ..gather import episodes_of
from ..sampling.rules import RULES, SamplingOptions
from ..sampling.state import STATE_VERSION, check_state
from ..stream import Conditioning, WindowStream
from ..takes import Take
from ..tokens.tokenizer import Tokenizer, fit_of
from .devices import Transfer, pinned_bytes
from .position import Position, Run
from .ranks import distributed_rank, own_rank
from .tensors import Device, Tensors, as_tensors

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
        device: Device = None,
        prefetch: int | None = None,
        threads: int = 1,
        kernel: str = "auto",
    ) -> None:
        selection = episodes_of(lake, "WindowDataset")
        self.length, self.tokenizer = whole_number("length", length), tokenizer
        self.batch_size = optional_number("batch_size", batch_size)
        self._given_rank = optional_number("rank", rank, 0), optional_number("world_size", world_size)
        own_rank(*self._given_rank)
        self._device = None if device is None else torch.device(device)
        on_cuda = self._device is not None and self._device.type == "cuda"
        if on_cuda and not torch.cuda.is_available():
            raise ValueError(f"device={device!r}, but torch finds no CUDA device. Leave out `device`.")
        threads = whole_number("threads", threads)
        ahead = 3 * threads if threads > 1 or device is not None else 0
        ahead = ahead if prefetch is None else whole_number("prefetch", prefetch, threads * (threads > 1))
        if sampling not in RULES:
            raise ValueError(unknown_name("sampling", sampling, RULES))
        options = SamplingOptions(
            self.length,
            whole_number("stride", stride),
            whole_number("windows", windows),
            whole_number("seed", seed, 0),
            optional_number("block_files", block_files),
        )
        rule, self._kernel = RULES[sampling](options, list(selection.layouts.values())), KernelChoice(kernel)
        conditioning = Conditioning(options.seed, rtg_noise, preference, tokenized=tokenizer is not None)
        builder = BatchBuilder(
            lake,
            tokenizer,
            takes or {},
            length=self.length,
            compact=compact,
            kernel=self._kernel,
            pool=BufferPool(pinned_bytes if on_cuda else None),
            noisy=rtg_noise > 0,
            more=rule.columns,
            # Three blocks: the one being left, the present one, and the one that drawing has reached.
            lazy_parts=options.block_files and 3 * options.block_files,
        )
        rule.bind(builder.rows, selection.ordered["weight"].to_numpy())
        self.obs_keys, self.action_keys, self.objectives = builder.obs_keys, builder.action_keys, builder.objectives
        self._stream, self._total = WindowStream(builder, rule, conditioning, threads, ahead), rule.total
        self._ids = np.array(selection.ordered["episode_id"].to_list(), "S")
        self._position = Position()
        self._settings = {
            "selection": selection.fingerprint,
            "tokenizer": tokenizer and fit_of(tokenizer).fingerprint,
            **vars(options),
            "windows": rule.total,
            "sampling": sampling,
            "rtg_noise": conditioning.rtg_noise,
            "preference": conditioning.preference,
            "compact": bool(compact),
            "takes": [[name, take.field, list(take.offsets)] for name, take in sorted((takes or {}).items())],
            "files": rule.blocks and rule.blocks.fingerprint,
        }

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return self.__dict__ | ({"_given_rank": own_rank(*self._given_rank)} if distributed_rank() else {})

    def __len__(self) -> int:
        """The batches, or single windows, that one rank yields in a whole epoch."""
        return -(-self._total // ((self.batch_size or 1) * own_rank(*self._given_rank)[1]))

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
        self._position.restore(state["epoch"], state["window"], is_finished=state["window"] >= self._total)

    def _sharing(self) -> dict[str, Any]:
        worker, world_size = get_worker_info(), own_rank(*self._given_rank)[1]
        return {"batch_size": self.batch_size, "world_size": world_size, "workers": worker.num_workers if worker else 0}

    def window(self, episode_id: str, start: int) -> Tensors:
        """One window, unbatched. It is padded where it runs past the episode's end."""
        name, builder, conditioning = str(episode_id).encode(), self._stream.builder, self._stream.conditioning
        episode = min(int(self._ids.searchsorted(name)), len(self._ids) - 1)
        if self._ids[episode] != name:
            raise DataError(f"No episode {episode_id!r} in this dataset. Ids are in lake.episodes()['episode_id'].")
        start, length, epoch = whole_number("start", start, 0), builder.rows.lengths[episode], self.epoch
        if start >= length:
            raise ValueError(f"start={start} lies past the end of {episode_id}, which has {length:,} steps.")
        batch = conditioning.build(builder, epoch, conditioning.windows(epoch, np.array([episode]), np.array([start])))
        return as_tensors({name: array[0, ...] for name, array in batch.items()}, self._device)

    def __iter__(self) -> Iterator[Tensors]:
        if self._device is not None and self._device.type != "cpu" and get_worker_info() is not None:
            raise ValueError("A DataLoader worker cannot send batches to a device. Use `device` or workers, not both.")
        (rank, world_size), size = own_rank(*self._given_rank), self.batch_size or 1
        run, step = self._position.begin(size * world_size)
        return self._items(run, step, rank * size)

    def _items(self, run: Run, step: int, offset: int) -> Iterator[Tensors]:
        transfer = self._device and Transfer(self._device)

        def finish(batch: Columns) -> list[Tensors]:
            # Single windows are copied, so that keeping one does not keep those that were built with it.
            rows = range(len(batch["start"]))[::-1]
            items = [batch] if self.batch_size else [{n: a[row, ...].copy() for n, a in batch.items()} for row in rows]
            return [transfer.send(as_tensors(item)) if transfer else as_tensors(item) for item in items]

        firsts = range(run.window + offset, self._total + offset, step)
        built = self._stream.batches(
            run.epoch, firsts, self.batch_size or 1, self.batch_size or _UNBATCHED_AT_ONCE, finish
        )
        with contextlib.closing(built):
            for items in built:
                while items:
                    if transfer:
                        transfer.hand_over(items[-1])
                    run.window += step
                    # Popped, so that this frame does not keep the batch's memory from being recycled.
                    yield items.pop()
