"""`WindowDataset`: an exact, resumable stream of windows."""

import contextlib
import copy
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from ...query import Lake, Stats
from ...schema.arrays import Floats, Indices
from ...schema.errors import DataError, counted, optional_number, unknown_name, whole_number
from ..batches import Batch, BatchBuilder, sample_of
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
from .devices import Transfer, pool_for
from .expand import can_expand, expand
from .position import Pass, Position
from .tensors import Device, Tensors, as_tensors, has_float64, in_batches
from .workers import WorkerBatch, slot_memory


class WindowDataset(IterableDataset[Tensors]):
    """A stream of windows, as dicts of tensors: raw, or tokenized where there is a tokenizer.

    Window i of an epoch depends only on the selection, the seed, the epoch and i. So do its noise and its preference.
    Batch k of rank r begins at window `(k * world_size + r) * batch_size`. With single windows, workers may change the
    order but not the set. `len()` counts one rank's batches.

    A batch is yours to keep: its memory is reused only when no tensor or view of it is left. It may take up to 16 GiB.
    Small batches are built together, up to 16 MiB or 64 with threads, and one that is kept holds as much.
    docs/loading.md shows the dataset in use, and docs/batches.md lists the keys of a batch.

    Args:
        length: Steps in a window, up to 10 million. A shorter episode is padded on the right with zeros.
        batch_size: Windows in each rank's batch. Without it you get single windows, which is many times slower.
        windows: Windows in an epoch, over all ranks, rounded up to whole batches. By default 60,000.
        sampling: How windows are drawn: "steps", "episodes", "reward", "shuffle" or "sweep".
        rtg_noise: The standard deviation of Gaussian noise on `rtg`. `rtg_<objective>` stays clean.
        preference: The Beta distribution that `pref_lambda` is drawn from, or one fixed number.
        compact: Send compact tokenized batches, which `Tokenizer.expand` makes full.
        takes: More rows for each window, such as those before it. See `Take`.
        rank: This process's number. By default it is torch.distributed's.
        world_size: How many processes share the stream. By default it is torch.distributed's.
        stride: Windows start at multiples of it, such as the steps at which a policy decides. By default it is 1, and
            for a sweep `length`.
        block_files: Shuffle this many files at a time, for data larger than memory. See docs/scale.md.
        device: Where batches are delivered. Full tokens travel compact, and are expanded there. For CUDA, batches are
            built in pinned memory, and copied on a stream of the dataset's own. MPS has no float64: it gets float32,
            and a take of times, or one that asks for float64, is refused.
        prefetch: Batches that are built ahead; small ones that are built together count as one. With a device or
            several threads, the default is three a thread. An error reaches your loop, and leaving the loop ends the
            threads.
        threads: Threads that build batches. More than one helps only with Numba, or where frames are decoded.
        kernel: "numpy", "numba" or "auto". All give the same batches. "auto" takes Numba if it is installed. Loading it
            takes a second, so that waits for the first 256 tokenized windows, 51,200 in a worker, or 200,000 raw ones.
            The very first use also compiles, for some seconds.
        advance: Whether each pass begins a new epoch. Pass False for validation.
        stats: The statistics that scale the takes. By default they are the lake's or, after a split, the training
            side's.
        shards: With `block_files`, give each of this many machines its own files. It must divide the global batch. It
            rearranges the windows within each global batch, in the same way on any number of ranks.
        weights: A step column that multiplies the odds of the window that starts there. No window starts at a zero. A
            gap or a negative weight is refused where a window could start. So are episodes that lack the column, and a
            balanced group that has only zeros. A sweep and "reward" take no weights.

    Attributes:
        obs_keys (list[str]): The last axis of a raw window's `obs`.
        action_keys (list[str]): The last axis of its `action`.
        objectives (list[str]): The last axis of `reward` and `rtg`.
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
        if self._device and self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device={device!r}, but torch finds no CUDA device. Leave out `device`.")
        self._is_sent = self._device is not None and self._device.type != "cpu"
        self._expands = self._is_sent and tokenizer is not None and not compact and can_expand(takes or ())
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
        rule = RULES[sampling](options, list(selection.layouts.values()))
        conditioning = Conditioning(options.seed, rtg_noise, preference, tokenized=tokenizer is not None)
        if weights is not None and rule.refuses_step_weights:
            raise ValueError(f"{rule.refuses_step_weights}, so it takes no weights. Use sampling='steps' or 'shuffle'.")
        odds = Odds.of(selection, weights, self.length, options.stride or 1)
        builder = BatchBuilder(
            lake,
            tokenizer,
            {} if takes is None else takes,
            length=self.length,
            compact=compact or self._expands,
            stats=stats,
            batch_size=self.batch_size or 1,
            kernel=kernel,
            pool=pool_for(self._device),
            noisy=rtg_noise > 0,
            more=[*rule.columns, *odds.columns],
            # In each run, the block being left, the present one, and the one that drawing has reached.
            lazy_segments=options.block_files and 3 * options.block_files * options.shards,
        )
        if rtg_noise and not builder.objectives:
            raise DataError("rtg_noise is added to the returns, and these episodes have no rewards. Leave it out.")
        if not has_float64(self._device):
            builder.check_float32_is_enough(selection, f"device={device!r}")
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
        window = self._window(0, 0)
        if self._expands:
            window = {n: v.numpy() if torch.is_tensor(v) else v for n, v in expand(window, self.objectives).items()}
        return f"WindowDataset({facts}; {described(window)})"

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
        """The epoch under way. Once its last batch is out, that of the next pass."""
        return self._position.epoch

    @property
    def kernel(self) -> str:
        """What built the last batch in this process: "numpy" or "numba"."""
        return self._streams[0].builder.kernel.last

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass."""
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
        window = as_tensors(self._window(episode, start), self._device)
        return expand(window, self.objectives) if self._expands else window

    def _window(self, episode: int, start: int) -> Batch:
        conditioning, epoch = self._stream.conditioning, self.epoch
        windows = conditioning.windows(epoch, np.array([episode]), np.array([start]))
        return sample_of(conditioning.build(self._stream.builder, epoch, windows), 0)

    def __iter__(self) -> Iterator[Tensors]:
        if self._device and self._is_sent:
            if get_worker_info() is not None:
                raise ValueError(
                    "A DataLoader worker cannot send batches to a device. Use `device` or workers, not both."
                )
            self._transfer = self._transfer or Transfer(self._device, self.objectives if self._expands else None)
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
        firsts, last = range(run.window, rule.total, step), rule.total - size * world_size
        memory = slot_memory if worker and self.batch_size else lambda _: None
        with contextlib.closing(
            self._stream.batches(rule, run.epoch, firsts, offsets, memory, self._finished)
        ) as built:
            items = itertools.chain.from_iterable(built)
            for item in map(self._transfer.hand_over, items) if self._transfer else items:
                if run.window >= last:
                    self._position.finish(run)
                run.window += step
                yield item
                del item  # Its memory may serve the next build.
        run.is_read_ahead = False

    def _finished(self, built: Batch) -> Iterable[Tensors]:
        if self.batch_size:
            items = in_batches(built, self.batch_size)
        else:
            # Copied, so that keeping one window does not keep those that were built with it.
            windows = (sample_of(built, row) for row in range(len(built["start"])))
            items = (as_tensors({name: copy.copy(values) for name, values in window.items()}) for window in windows)
        if get_worker_info():
            return map(WorkerBatch if self.batch_size else Sample, items)
        return self._transfer.send(items) if self._transfer else items


def _fingerprint(scaling: Mapping[str, tuple[Floats, Floats]]) -> str | None:
    if not scaling:
        return None
    # As float32, which hides the order in which episodes were merged.
    scales = np.hstack([np.ravel(pair) for _, pair in sorted(scaling.items())]).astype("<f4")
    return hashlib.sha256(scales.tobytes()).hexdigest()[:24]
