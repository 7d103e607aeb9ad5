"""`WindowDataset`: an exact, resumable stream of windows."""

import contextlib
import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from ...query import Lake, Stats
from ...schema.arrays import Floats, Indices
from ...schema.errors import DataError, counted, optional_number, unknown_name, whole_number
from ..batches import Batch, BatchBuilder, sample_of
from ..buffers import BufferPool
from ..compiling import KernelChoice
from ..gather import episodes_of
from ..processes import distributed_rank, own_rank
from ..reprs import described
from ..sampling.blocks import batch_offsets
from ..sampling.odds import Odds
from ..sampling.rules import RULES, Rule, SamplingOptions
from ..sampling.state import FIRST_ORDER, ORDER, STATE_VERSION, check_window_state, order_of
from ..stream import PREFERENCE, Conditioning, WindowStream
from ..takes.take import Take
from ..tokens.tokenizer import Tokenizer, fit_of
from . import accelerate, callers
from .collation import Sample
from .devices import Transfer, pinned_bytes
from .position import Pass, Position
from .tensors import Device, Tensors, as_tensors
from .workers import for_loader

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
        windows: int | None = None,
        seed: int = 0,
        sampling: str = "steps",
        rtg_noise: float = 0.0,
        preference: float | Sequence[float] = PREFERENCE,
        compact: bool = False,
        takes: Mapping[str, Take] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        stride: int | None = None,
        block_files: int | None = None,
        device: Device = None,
        prefetch: int | None = None,
        threads: int = 1,
        kernel: str = "auto",
        advance: bool = True,
        stats: Stats | None = None,
        shards: int | None = None,
        weights: str | None = None,
    ) -> None:
        selection = episodes_of(lake, "WindowDataset")
        self.length, self.tokenizer = whole_number("length", length), tokenizer
        self.batch_size = optional_number("batch_size", batch_size)
        if advance not in (True, False):
            raise ValueError(f"advance must be True or False, not {advance!r}. Use False for validation.")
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
            optional_number("stride", stride),
            optional_number("windows", windows),
            whole_number("seed", seed, 0),
            optional_number("block_files", block_files),
            optional_number("shards", shards) or 1,
        )
        rule, self._kernel = RULES[sampling](options, list(selection.layouts.values())), KernelChoice(kernel)
        conditioning = Conditioning(options.seed, rtg_noise, preference, tokenized=tokenizer is not None)
        if weights is not None and rule.refuses_step_weights:
            raise ValueError(f"{rule.refuses_step_weights}, so it takes no weights. Use sampling='steps' or 'shuffle'.")
        odds = Odds.of(selection, weights, self.length, options.stride or 1)
        builder = BatchBuilder(
            lake,
            tokenizer,
            {} if takes is None else takes,
            length=self.length,
            compact=compact,
            stats=stats,
            batch_size=self.batch_size or 1,
            kernel=self._kernel,
            pool=BufferPool(pinned_bytes if on_cuda else None),
            noisy=rtg_noise > 0,
            more=[*rule.columns, *odds.columns],
            # In each run, the block being left, the present one, and the one that drawing has reached.
            lazy_segments=options.block_files and 3 * options.block_files * options.shards,
        )
        if rtg_noise and not builder.objectives:
            raise DataError("rtg_noise is added to the returns, and these episodes have no rewards. Leave it out.")
        rule.bind(builder.rows, odds)
        self.obs_keys, self.action_keys, self.objectives = builder.obs_keys, builder.action_keys, builder.objectives
        builders = [builder]
        if stats is None and selection.training_side and builder.scaling:  # A state of the first order may ask for it.
            builders.append(builder.scaled_by(lake.stats()))
        self._streams = [WindowStream(one, conditioning, threads, ahead) for one in builders]
        self._rules = rule, rule.first_order()
        self._ids = np.array(selection.ordered["episode_id"].to_list(), "S")
        self._position = Position(bool(advance))
        self._transfer: Transfer | None = None
        self._settings = {
            "selection": selection.fingerprint,
            "tokenizer": tokenizer and fit_of(tokenizer).fingerprint,
            **vars(options),
            "stride": options.stride or 1,
            "sampling": sampling,
            "rtg_noise": conditioning.rtg_noise,
            "preference": conditioning.preference,
            "compact": bool(compact),
            "takes": [[name, *take._described()] for name, take in sorted((takes or {}).items())],
            "files": rule.blocks and rule.blocks.fingerprint,
            "weights": odds.steps and odds.steps.fingerprint,
        }
        self._scalings = [_fingerprint(one.scaling) for one in builders]
        # A process group may yet be set up. Until then, the most that is known is that a rank reads one run.
        if world_size is not None or distributed_rank():
            self._offsets()
        else:
            self._check_room(1)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        ranks = self._ranks() if distributed_rank() else self._given_rank
        return self.__dict__ | {"_given_rank": ranks, "_transfer": None}

    def __repr__(self) -> str:
        size = f"{len(self):,} batches of {self.batch_size}" if self.batch_size else f"{len(self):,} windows"
        facts = f"{size} from {len(self._ids):,} episodes, sampling={self._settings['sampling']!r}, epoch {self.epoch}"
        return f"WindowDataset({facts}; {described(self._window(0, 0))})"

    def __len__(self) -> int:
        """The batches, or single windows, that one rank yields in a whole epoch."""
        if progress := callers.lightning_progress():
            self._position.follow(progress.epoch, lambda: self._window_at(progress))
        return -(-self._rule.total // ((self.batch_size or 1) * self._ranks()[1]))

    def _window_at(self, progress: callers.Progress) -> int:
        """Lightning keeps no state for a plain DataLoader, nor for one that it makes anew for each epoch."""
        if (loader := progress.plain_loader) is None:
            return 0
        if loader.batch_size not in (None, 1) and progress.batches % max(loader.num_workers, 1):
            raise ValueError(
                "Lightning saved no state for this DataLoader, and its workers had made unequal numbers of "
                "batches. Give batch_size to the WindowDataset and None to the DataLoader, or call "
                f"dataset.set_epoch({progress.epoch + 1}) first, to go on with new windows."
            )
        return progress.batches * (loader.batch_size or 1) * (self.batch_size or 1) * self._ranks()[1]

    @property
    def scaling(self) -> dict[str, tuple[Floats, Floats]]:
        """For each scaled take, (offset, scale): raw = value * scale + offset."""
        return self._stream.builder.scaling

    @property
    def _stream(self) -> WindowStream:
        return self._streams[self._position.scaling]

    @property
    def _rule(self) -> Rule:
        rule, first = self._rules
        return first if first and self._position.has_first_order else rule

    def _ranks(self) -> tuple[int, int]:
        """This process's rank, and the world size. Accelerate wants the whole stream, and shares it out itself."""
        if not (distributed_rank() and accelerate.is_calling()):
            return own_rank(*self._given_rank)
        if self._given_rank[0] or self._given_rank[1] not in (None, 1):
            raise ValueError(
                "Accelerate shares this stream among the ranks, so sharing it twice would lose windows. Leave out "
                "rank and world_size, or do not prepare the DataLoader."
            )
        return 0, 1

    @property
    def epoch(self) -> int:
        """The one under way. Once its last batch is out, that of the next pass."""
        return self._position.epoch

    @property
    def kernel(self) -> str:
        """What built the last batch in this process: "numpy" or "numba"."""
        return self._kernel.last

    def set_epoch(self, epoch: int) -> None:
        # As each pass begins, Accelerate sets its own count, which misses restored states and passes that end early.
        if not accelerate.is_iterating():
            self._position.set_epoch(whole_number("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values. They count the batches that were yielded, not those built ahead."""
        run, rule = self._position.current((self.batch_size or 1) * self._ranks()[1]), self._rule
        scaling = self._position.scaling
        order = ORDER if rule is self._rules[0] and not scaling else FIRST_ORDER
        place = {"epoch": run.epoch, "window": run.window, "order": order}
        return {"format": STATE_VERSION, **place, **self._sharing(), **self._settings_with(rule.total, scaling)}

    def _settings_with(self, windows: int, scaling: int) -> dict[str, Any]:
        return self._settings | {"windows": windows, "scaling": self._scalings[scaling]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from the saved position, on any number of ranks."""
        (rule, first), has_first_order = self._rules, order_of(state) == FIRST_ORDER
        total = (first if first and has_first_order else rule).total
        is_known = has_first_order and state.get("scaling") in self._scalings
        scaling = self._scalings.index(state.get("scaling")) if is_known else 0
        compared = self._settings_with(total, scaling)
        # What has no bearing on this stream must not keep a state from loading.
        if self.tokenizer is None:
            del compared["preference"]
        if not self.objectives:
            del compared["rtg_noise"]
        check_window_state(state, compared, self._sharing())
        epoch, window = state["epoch"], state["window"]
        self._position.restore(
            epoch, window, is_finished=window >= total, has_first_order=has_first_order, scaling=scaling
        )

    def _sharing(self) -> dict[str, Any]:
        worker, world_size = get_worker_info(), self._ranks()[1]
        return {"batch_size": self.batch_size, "world_size": world_size, "workers": worker.num_workers if worker else 0}

    def window(self, episode_id: str, start: int) -> Tensors:
        """One window, unbatched. It is padded where it runs past the episode's end."""
        name = str(episode_id).encode()
        episode = min(int(self._ids.searchsorted(name)), len(self._ids) - 1)
        if self._ids[episode] != name:
            raise DataError(f"No episode {episode_id!r} in this dataset. Ids are in lake.episodes()['episode_id'].")
        start, length = whole_number("start", start, 0), self._stream.builder.rows.lengths[episode]
        if start >= length:
            raise ValueError(f"start={start} lies past the end of {episode_id}, which has {length:,} steps.")
        return as_tensors(self._window(episode, start), self._device)

    def _window(self, episode: int, start: int) -> Batch:
        conditioning, epoch = self._stream.conditioning, self.epoch
        windows = conditioning.windows(epoch, np.array([episode]), np.array([start]))
        return sample_of(conditioning.build(self._stream.builder, epoch, windows), 0)

    def __iter__(self) -> Iterator[Tensors]:
        if self._device is not None and self._device.type != "cpu":
            if get_worker_info() is not None:
                raise ValueError(
                    "A DataLoader worker cannot send batches to a device. Use `device` or workers, not both."
                )
            self._transfer = self._transfer or Transfer(self._device)
        offsets = self._offsets()
        return self._items(self._position.open(), offsets, self._ranks()[1])

    def _offsets(self) -> Indices:
        """This rank's windows in each global batch."""
        runs = self._rule.options.shards
        offsets = batch_offsets(self.batch_size or 1, *self._ranks(), runs)
        self._check_room(len(np.unique(offsets % runs)))
        return offsets

    def _check_room(self, runs: int) -> None:
        """A batch may end in the block after the one in which it begins."""
        if blocks := self._rule.blocks:
            purpose = f"for two blocks of {counted(blocks.size, 'file')}" + f" in each of {runs} shards" * (runs > 1)
            self._stream.builder.rows.maps.check_room(2 * blocks.size * runs, purpose, "lower block_files")

    def _items(self, opened: Pass, offsets: Indices, world_size: int) -> Iterator[Tensors]:
        size, worker = self.batch_size or 1, get_worker_info()
        run, rule = self._position.begin(opened, size * world_size), self._rule
        step = size * world_size * (worker.num_workers if worker else 1)
        firsts, together = range(run.window, rule.total, step), self.batch_size or _UNBATCHED_AT_ONCE
        built = self._stream.batches(rule, run.epoch, firsts, offsets, together, self._finished)
        with contextlib.closing(built):
            for items in built:
                while items:
                    if self._transfer:
                        self._transfer.hand_over(items[-1])
                    if run.window + size * world_size >= rule.total:
                        self._position.finish(run)
                    run.window += step
                    # Popped, so that this frame does not keep the batch's memory from being recycled.
                    yield items.pop()
        run.is_read_ahead = False

    def _finished(self, batch: Batch) -> list[Tensors]:
        """What is yielded of it, last first."""
        if self.batch_size:
            items = [for_loader(batch)]
        else:
            # Copied, so that keeping one window does not keep those that were built with it.
            windows = (sample_of(batch, row) for row in reversed(range(len(batch["start"]))))
            items = [as_tensors({name: copy.copy(values) for name, values in window.items()}) for window in windows]
            items = list(map(Sample, items)) if get_worker_info() else items
        return list(map(self._transfer.send, items)) if self._transfer else list(items)


def _fingerprint(scaling: Mapping[str, tuple[Floats, Floats]]) -> str | None:
    if not scaling:
        return None
    # As float32, which hides the order in which episodes were merged.
    scales = np.hstack([np.ravel(pair) for _, pair in sorted(scaling.items())]).astype("<f4")
    return hashlib.sha256(scales.tobytes()).hexdigest()[:24]
