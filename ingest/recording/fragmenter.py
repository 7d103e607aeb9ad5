"""`Fragmenter`: fixed-length fragments from the records of interleaved workers."""

import copy
from collections import Counter
from dataclasses import replace

import numpy as np

from ...schema.errors import whole_number
from ...schema.fragments import FragmentMetadata, SampleFragment, StepRecord
from .values import copied, stacked


class Fragmenter:
    """Cuts each worker's `StepRecord`s into fragments of `length` steps, which may cross episodes.

    A fragment is complete on the record after it, which gives its last reward and its `next_obs`. A new session id
    drops that worker's partial fragment.
    """

    def __init__(self, length: int) -> None:
        self.length = whole_number("length", length)
        self._partial: dict[str, list[StepRecord]] = {}
        self._completed: Counter[str] = Counter()

    def push(self, record: StepRecord) -> tuple[SampleFragment, FragmentMetadata] | None:
        """Add a record. Returns the fragment that it completes, with its metadata, or else None."""
        worker = record.worker_uuid
        records = self._partial.get(worker, [])
        if records and records[0].session_id != record.session_id:
            records = []
        opens_one = len(records) % self.length == 0
        kept = replace(
            record,
            obs=copied(record.obs),
            action=copied(record.action),
            last_reward=copied(record.last_reward),
            state=copied(record.state) if opens_one else None,
            final_obs=None,
        )
        records.append(kept)
        self._partial[worker] = records if len(records) <= self.length else [kept]
        if len(records) <= self.length:
            return None
        steps, first, number = records[:-1], records[0], self._completed[worker]
        ended = np.array([bool(step.last_terminated or step.last_truncated) for step in records])
        fragment = SampleFragment(
            obs=stacked(f"Worker {worker!r}: obs", [step.obs for step in steps]),
            action=stacked(f"Worker {worker!r}: action", [step.action for step in steps]),
            next_done=ended[1:].copy(),
            reward=stacked(f"Worker {worker!r}: last_reward", [step.last_reward for step in records[1:]]),
            first=ended[:-1].copy(),
            in_state=first.state,
            worker_uuid=worker,
            fid_in_worker=number,
            next_obs=copy.deepcopy(kept.obs),
            episode_uuids=[step.episode_uuid for step in steps],
        )
        self._completed[worker] += 1
        return fragment, FragmentMetadata(first.model_version, first.session_id, worker, number)
