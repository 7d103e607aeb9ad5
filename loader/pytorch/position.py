"""Which epoch a pass over a stream reads, and how far it has come. DataLoader workers agree on both."""

import contextlib
import multiprocessing
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch.utils.data import get_worker_info

from .shared import SharedDict

_REMEMBERED_PASSES = 8


@dataclass
class Run:
    """`window` is where this process's next batch begins, counted over all ranks."""

    epoch: int
    window: int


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
    is_restored: bool = False
    full_reads: int = 0
    workers_ran: bool = False
    warned: set[str] = field(default_factory=set)
    worker_passes: list[tuple[int, int, Run]] = field(default_factory=list)


class Position:
    def __init__(self, total: int, advance: bool) -> None:
        self._total, self._advance = total, advance
        # By process, since ranks that are handed one dataset must each go their own way.
        self._records, self._owner = SharedDict(), os.getpid()
        self._run, self._newest = Run(0, 0), Pass(0, Run(0, 0))
        self._restored_in_worker: Run | None = None

    @contextlib.contextmanager
    def _record(self) -> Iterator[_Record]:
        parent = get_worker_info() and multiprocessing.parent_process()
        owner = (parent and parent.pid) or os.getpid()
        with self._records.locked() as records:
            if owner not in records:
                inherited = records.get(self._owner, _Record())
                records[owner] = _Record(inherited.epoch, inherited.resume, inherited.is_used, inherited.is_restored)
            self._owner = owner
            yield records[owner]

    @property
    def epoch(self) -> int:
        with self._record() as record:
            return record.epoch

    def set_epoch(self, epoch: int) -> None:
        """A position restored into this same epoch stays, so that a training loop may set the epoch first thing."""
        with self._record() as record:
            was, resume, is_same = record.epoch, record.resume, epoch == record.epoch
            is_lost = record.is_restored and (epoch < was or (epoch > was and 0 < resume < self._total))
            self._move(record, epoch, resume if is_same else 0, is_restored=is_same and record.is_restored)
        if is_lost:
            warnings.warn(
                f"set_epoch({epoch}) discards the restored position, window {resume:,} of epoch {was}. Begin the loop "
                "at dataset.epoch. Under Accelerate, which sets the epoch itself, call loader.set_epoch(dataset.epoch) "
                "after restoring.",
                stacklevel=3,
            )

    def restore(self, epoch: int, window: int) -> None:
        is_finished = window >= self._total
        with self._record() as record:
            if is_finished and record.epoch == epoch + 1:
                # StatefulDataLoader restores late: after the loop has set the next epoch, which must then stand.
                self._move(record, epoch + 1, 0)
            elif get_worker_info() is None:
                self._move(record, epoch, window, is_restored=True)
                record.is_used = is_finished
            else:
                self._move(record, epoch, 0)
                self._run = self._restored_in_worker = Run(epoch, window)
                record.is_used = True

    def _move(self, record: _Record, epoch: int, window: int, *, is_restored: bool = False) -> None:
        record.epoch, record.resume, record.is_restored, record.full_reads = epoch, window, is_restored, 0
        record.is_used = record.workers_ran = False
        self._run = Run(epoch, window)

    def open(self) -> Pass:
        """A new iterator. One that is still unread keeps the epoch that it would have now."""
        if self._newest.run is None:
            with self._record() as record:
                self._newest.run = self._upcoming(record)
        self._newest, self._restored_in_worker = Pass(self._newest.number + 1, self._restored_in_worker), None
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
            # The workers of one pass were started one after another, and have made equally many iterators.
            first = _process_number() - worker.id if worker else 0
            same = (
                r
                for n, f, r in record.worker_passes
                if worker and n == opened.number and abs(f - first) < worker.num_workers
            )
            run = next(same, None)
            if run is None:
                run = self._upcoming(record)
                record.full_reads *= run.epoch == record.epoch
                record.epoch, record.resume, record.is_used, record.is_restored = run.epoch, 0, True, False
                record.workers_ran = worker is not None
                if worker:
                    record.worker_passes = [(opened.number, first, run), *record.worker_passes[:_REMEMBERED_PASSES]]
        opened.run = self._run = Run(run.epoch, run.window + (worker.id * global_batch if worker else 0))
        return opened.run

    def count_full_read(self, run: Run) -> int:
        """How often this epoch has now been read to its end, since it was last set."""
        with self._record() as record:
            record.full_reads += run.epoch == record.epoch
            return record.full_reads

    def warn_once(self, topic: str, message: str) -> None:
        """Once for a process and its workers together."""
        with self._record() as record:
            is_new = topic not in record.warned
            record.warned.add(topic)
        if is_new:
            warnings.warn(message, stacklevel=3)

    def current(self, global_batch: int) -> Run:
        worker = get_worker_info()
        with self._record() as record:
            upcoming, is_unknown = self._upcoming(record), worker is None and record.workers_ran
            epoch = record.epoch
        if is_unknown:
            warnings.warn(
                "DataLoader workers streamed this epoch, so the dataset does not know how far it has come. Use "
                "torchdata's StatefulDataLoader and its state_dict().",
                stacklevel=3,
            )
            return Run(epoch, 0)
        if self._newest.run is None and self._restored_in_worker is None:
            # A worker's state must say which batch is its own, and what its fellow workers have agreed on.
            return self.begin(self._newest, global_batch) if worker else upcoming
        return self._run


def _process_number() -> int:
    """multiprocessing names a parent's processes by counting them."""
    digits = re.search(r"\d+$", multiprocessing.current_process().name)
    return int(digits[0]) if digits else os.getpid()
