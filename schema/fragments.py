"""Records of single steps from rollout workers, and the fragments cut from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import DataError
from .trees import leaves


@dataclass
class StepRecord:
    """An observation and the action chosen from it, with the reward and flags of the step before.

    After an episode's end, `obs` is the reset observation, and `final_obs` may hold the one before it.
    """

    worker_uuid: str
    obs: Any
    state: list[NDArray[Any]] | None
    action: Any
    last_reward: Any
    last_terminated: bool
    last_truncated: bool
    model_version: int
    episode_uuid: str
    session_id: str
    final_obs: Any = None


@dataclass(frozen=True)
class FragmentIndex:
    """Names a fragment: its worker, and its number among that worker's."""

    worker_uuid: str
    fid_in_worker: int


@dataclass(frozen=True)
class FragmentMetadata:
    """Where a fragment came from, with the model version and the session of its first step."""

    model_version: int
    session_id: str
    worker_uuid: str
    fid_in_worker: int


@dataclass(repr=False)
class SampleFragment:
    """L consecutive steps of one worker, which may cross episodes. `obs` and `action` may be nested dicts.

    `reward[t]` and `next_done[t]` followed `action[t]`; `first[t]` says that step t began an episode. `in_state` is the
    recurrent state before the first step, and `next_obs` the observation after the last.
    """

    obs: Any
    action: Any
    next_done: NDArray[np.bool_]
    reward: Any
    first: NDArray[np.bool_]
    in_state: list[NDArray[Any]] | None
    worker_uuid: str
    fid_in_worker: int
    next_obs: Any
    episode_uuids: list[str]

    def __post_init__(self) -> None:
        for name, value in self._stepwise().items():
            if not isinstance(value, tuple) and (rows := np.shape(value)[:1]) != (len(self),):
                found = f"{rows[0]} rows" if rows else "no time axis"
                raise DataError(
                    f"{self.index}: {name!r} has {found} but 'next_done' has {len(self)}. Each step needs one."
                )

    def _stepwise(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("obs", "action", "reward", "first", "episode_uuids")}
        return {".".join(path): value for path, value in leaves(fields)}

    def __len__(self) -> int:
        return len(self.next_done)

    @property
    def index(self) -> FragmentIndex:
        """Its key in a `FragmentDataDict`."""
        return FragmentIndex(self.worker_uuid, self.fid_in_worker)

    def __repr__(self) -> str:
        arrays = {name: value for name, value in self._stepwise().items() if hasattr(value, "dtype")}
        shapes = ", ".join(f"{name} {value.dtype}{list(value.shape)}" for name, value in arrays.items())
        return (
            f"SampleFragment(worker {self.worker_uuid!r} #{self.fid_in_worker}: {len(self)} steps, "
            f"{len(set(self.episode_uuids))} episodes, {int(sum(self.next_done))} ended; {shapes})"
        )

    def print(self) -> None:
        """Print its fields."""
        print(self)
