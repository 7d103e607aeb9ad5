"""Which epoch a pass over a stream reads, and how far it has come. DataLoader workers agree on both."""

import contextlib
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from torch.utils.data import get_worker_info

from ..processes import AFTER_WORKERS
from . import accelerate, callers
from .shared import SharedDict

_REMEMBERED_PASSES = 8


@dataclass
class Run:
    """`window` is where this process's next batch begins, counted over all ranks."""

    epoch: int
    window: int
    is_read_ahead: bool = False
    """Whether what was yielded may not have reached the training loop."""


@dataclass
class Pass:
    """One iterator. It has no `run` until its first `next`, or until a newer iterator is made."""

    number: int
    run: Run | None = None


@dataclass
class _Record:
    """What a process and its workers share."""

    epoch: int = 0
    resume: int = 0
    """Where the next pass begins."""
    is_used: bool = False
    """Whether a pass has begun since the epoch was set, so that `advance` moves on."""
    is_finished: bool = False
    """Whether the epoch's last batch is out."""
    is_set: bool = False
    """Whether `set_epoch` has chosen the next pass."""
    least_epoch: int = 0
    """To set an earlier one would lose a restored position."""
    loop_is_behind: bool = False
    """Whether a state was restored over an earlier epoch that had been set."""
    has_first_order: bool = False
    """Whether a restored state asks for `Rule.first_order`."""
    scaling: int = 0
    """Which of the dataset's scalings a restored state asks for."""
    workers_ran: bool = False
    worker_passes: list[tuple[int, int, Run]] = field(default_factory=list)


class Position:
    def __init__(self, advance: bool) -> None:
        self._advance = advance
        # By process, since ranks that are handed one dataset must each go their own way.
        self._records, self._owner = SharedDict(), os.getpid()
        self._run, self._newest = Run(0, 0), Pass(0, Run(0, 0))
        self._restored: Run | None = None
        """For the iterator that a StatefulDataLoader makes as it restores."""
        self._is_dropped = False

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker does not have the loader's calls on its stack, as a forked one does.
        return self.__dict__ | {"_is_dropped": callers.drops_the_iterator()}

    @contextlib.contextmanager
    def _record(self) -> Iterator[_Record]:
        parent = get_worker_info() and multiprocessing.parent_process()
        owner = (parent and parent.pid) or os.getpid()
        with self._records.locked() as records:
            if owner not in records:
                records[owner] = replace(records.get(self._owner, _Record()), workers_ran=False, worker_passes=[])
            yield records[owner]
        self._owner = owner

    @property
    def epoch(self) -> int:
        with self._record() as record:
            return record.epoch + (self._advance and record.is_finished)

    @property
    def has_first_order(self) -> bool:
        with self._record() as record:
            return record.has_first_order

    @property
    def scaling(self) -> int:
        with self._record() as record:
            return record.scaling

    def follow(self, epoch: int, window: Callable[[], int]) -> None:
        """Begin where a trainer is, unless a place has been chosen. Under one lock, since workers may be beginning."""
        with self._record() as record:
            if not (record.epoch or record.resume or record.is_used or record.is_set):
                self._move(record, epoch if self._advance else 0, window())

    def set_epoch(self, epoch: int) -> None:
        """A position restored into this same epoch stays, so that a training loop may set the epoch first thing."""
        with self._record() as record:
            if epoch < record.least_epoch:
                raise ValueError(
                    f"set_epoch({epoch}) would go back behind the restored state, which is in epoch {record.epoch}. "
                    "Begin the loop at the epoch that was saved, or leave out set_epoch: each pass moves on by itself. "
                    "To start afresh, make a new WindowDataset."
                )
            keeps = epoch == record.epoch and record.resume > 0
            self._move(record, epoch, record.resume if keeps else 0, is_finished=keeps and record.is_finished)
            record.is_set, record.loop_is_behind = True, False

    def restore(self, epoch: int, window: int, *, is_finished: bool, has_first_order: bool, scaling: int) -> None:
        """StatefulDataLoader restores late: when the loop has already set the epoch, which must then stand."""
        with self._record() as record:
            record.has_first_order, record.scaling, record.least_epoch = has_first_order, scaling, epoch
            record.loop_is_behind |= record.is_set and record.epoch < epoch
            if is_finished and record.epoch == epoch + 1:
                if not (get_worker_info() and self._run_of_fellows(record, self._newest.number + 1)):
                    self._move(record, epoch + 1, 0)
                # The workers of a dropped iterator read ahead all the same, which must not use up the epoch.
                if get_worker_info() and (self._is_dropped or callers.drops_the_iterator()):
                    self._run = self._restored = Run(epoch, window)
            elif get_worker_info() is None and not (is_finished and not record.is_set and callers.expects_the_rest()):
                record.is_set &= record.epoch == epoch
                self._move(record, epoch, window, is_finished=is_finished)
                record.is_used = is_finished and not record.is_set
            else:
                self._move(record, epoch, 0)
                self._run = self._restored = Run(epoch, window)
                self._use(record, epoch)
                record.is_finished = is_finished and get_worker_info() is None

    def _move(self, record: _Record, epoch: int, window: int, *, is_finished: bool = False) -> None:
        record.epoch, record.resume, record.is_finished = epoch, window, is_finished
        record.is_used = record.workers_ran = False
        self._run = Run(epoch, window)

    def _use(self, record: _Record, epoch: int) -> None:
        record.is_finished &= record.resume > 0 and epoch == record.epoch
        record.epoch, record.resume, record.is_used, record.is_set = epoch, 0, True, False
        record.least_epoch = epoch + 1 if record.loop_is_behind else 0
        record.workers_ran = get_worker_info() is not None

    def open(self) -> Pass:
        """A new iterator. One that is still unread keeps the epoch that it would have now."""
        if self._newest.run is None:
            with self._record() as record:
                self._newest.run = self._upcoming(record)
        self._newest, self._restored = Pass(self._newest.number + 1, self._restored), None
        return self._newest

    def _upcoming(self, record: _Record) -> Run:
        return Run(record.epoch + 1, 0) if self._advance and record.is_used else Run(record.epoch, record.resume)

    def begin(self, opened: Pass, global_batch: int) -> Run:
        """At an iterator's first `next`."""
        worker = get_worker_info()
        with self._record() as record:
            if opened.run is not None:
                record.is_used |= opened.run.epoch == record.epoch and worker is None
                return opened.run
            run = self._run_of_fellows(record, opened.number)
            if run is None:
                run = self._upcoming(record)
                self._use(record, run.epoch)
                if worker:
                    first = _process_number() - worker.id
                    record.worker_passes = [(opened.number, first, run), *record.worker_passes[:_REMEMBERED_PASSES]]
        window = run.window + (worker.id * global_batch if worker else 0)
        opened.run = self._run = Run(run.epoch, window, accelerate.is_iterating())
        return opened.run

    def _run_of_fellows(self, record: _Record, number: int) -> Run | None:
        """The workers of one pass were started one after another, and have made equally many iterators."""
        if not (worker := get_worker_info()):
            return None
        first = _process_number() - worker.id
        return next(
            (r for n, f, r in record.worker_passes if n == number and abs(f - first) < worker.num_workers), None
        )

    def finish(self, run: Run) -> None:
        """Before the last batch of its epoch is yielded."""
        with self._record() as record:
            record.is_finished |= record.is_used and run.epoch == record.epoch

    def current(self, global_batch: int) -> Run:
        worker = get_worker_info()
        with self._record() as record:
            upcoming, workers_ran = self._upcoming(record), record.workers_ran
        if workers_ran and worker is None:
            raise ValueError(f"{AFTER_WORKERS} Between two epochs, it is enough to call set_epoch(the next) first.")
        if self._run.is_read_ahead and not accelerate.is_calling():
            raise ValueError(
                "Accelerate reads ahead, so this dataset cannot know which batches you have had. Save between epochs, "
                "or resume with its skip_first_batches, or with DataLoaderConfiguration(use_stateful_dataloader=True)."
            )
        if self._newest.run is None and self._restored is None:
            # A worker's state must say which batch is its own, and what its fellow workers have agreed on.
            return self.begin(self._newest, global_batch) if worker else upcoming
        return self._run


def _process_number() -> int:
    """multiprocessing names a parent's processes by counting them."""
    digits = re.search(r"\d+$", multiprocessing.current_process().name)
    return int(digits[0]) if digits else os.getpid()
