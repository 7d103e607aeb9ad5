"""`CommandHistory`: the confirmed commands and earlier states that a chunked policy sees at each decision."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Floats32
from ...schema.columns import to_numpy
from ...schema.errors import optional_number, whole_number

_STATE = "observation.state"


class CommandHistory:
    """The last commands and states, for a policy that gives a whole chunk of commands at each decision.

    The newest row comes last, and a mask marks the rows that are filled. The first state and the first commands fix the
    widths.

    Args:
        output: A folder for an audit trail. Each decision is saved there as an npz file, and logged with its hashes in
            a jsonl file. The folder accepts each episode id once.
        stride: Commands between two decisions.
        session_id: If a later call gives another, that counts as a lost connection.
        actions: How many past commands a decision sees.
        states: Of how many past decisions it sees the states.
        action_width: Pass it if commands are not as wide as states, since the first decision comes before any command.
    """

    def __init__(
        self,
        episode_id: object,
        output: str | os.PathLike[str] | None = None,
        stride: int = 50,
        session_id: object = None,
        *,
        actions: int = 8,
        states: int = 2,
        action_width: int | None = None,
    ) -> None:
        self.stride = whole_number("stride", stride)
        self._action_rows, self._state_rows = whole_number("actions", actions), whole_number("states", states)
        self._action_width = optional_number("action_width", action_width)
        self._state_width: int | None = None
        self.output = Path(output) if output else None
        self.reset(episode_id, session_id)

    def reset(self, episode_id: object, session_id: object = None) -> None:
        """Begin an episode. If it is refused, the present episode goes on as it was."""
        if episode_id is None:
            raise ValueError("An episode needs an explicit identity: pass episode_id.")
        episode, session, folder = str(episode_id), _text(session_id), None
        if self.output:
            folder = self.output / hashlib.sha256(json.dumps([session, episode]).encode()).hexdigest()
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                raise FileExistsError(
                    f"{folder} holds the audit of episode {episode!r} already. Use a new id."
                ) from None
        self.episode_id, self.session_id, self.episode_output = episode, session, folder
        self.commands: deque[Floats32] = deque(maxlen=self._action_rows)
        self.decisions: list[tuple[int, Floats32]] = []
        self.completed_commands = 0
        self.invalidated = False
        self._histories: dict[str, NDArray[Any]] = {}

    def invalidate_on_reconnect(self) -> None:
        """What ran while the link was down is unknown, so nothing works until `reset`."""
        self.commands.clear()
        self.decisions.clear()
        self._histories, self.invalidated = {}, True

    def record_completed(
        self, commands: Any, *, before_counter: int, after_counter: int, episode_id: object, session_id: object = None
    ) -> None:
        """Add the commands [N, width] that the executor confirmed between two values of its counter.

        They must begin at the counter where the last ones ended, and must not pass the next decision.
        """
        self._check_session(session_id)
        if str(episode_id) != self.episode_id:
            raise ValueError(f"The episode changed from {self.episode_id!r} to {episode_id!r} without a reset.")
        before, after = (
            whole_number("before_counter", before_counter, 0),
            whole_number("after_counter", after_counter, 0),
        )
        executed = _finite("commands", commands, 2, self._action_width)
        if (before, after) != (self.completed_commands, self.completed_commands + len(executed)):
            raise ValueError(
                f"Confirmations must be contiguous: {len(executed)} commands after {self.completed_commands} do not "
                f"run from counter {before} to {after}."
            )
        if not self.decisions:
            raise ValueError("There is no decision that these commands could belong to. Call observe first.")
        if after > self.decisions[-1][0] + self.stride:
            raise ValueError(f"Counter {after} lies past the next decision, at {self.decisions[-1][0] + self.stride}.")
        self._action_width, self.completed_commands = executed.shape[1], after
        self.commands.extend(executed)

    def observe(
        self, observation: Mapping[str, Any], action_counter: int, call: Any = None, session_id: object = None
    ) -> dict[str, Any]:
        """`observation` with `action_history_raw`, `action_history_mask`, `state_history_raw` and `state_history_mask`.

        Call it once every `stride` commands. Observing a decision again gives the same, and logs nothing.
        """
        self._check_session(session_id)
        counter = whole_number("action_counter", action_counter, 0)
        state = _finite(_STATE, observation[_STATE], 1, self._state_width)
        if counter != self.completed_commands:
            raise ValueError(
                f"The observation's counter is {counter}, but {self.completed_commands} commands are confirmed."
            )
        if self.decisions and self.decisions[-1][0] == counter:
            if not np.array_equal(self.decisions[-1][1], state):
                raise ValueError(f"The state changed at counter {counter} although no command was executed.")
        else:
            due = self.decisions[-1][0] + self.stride if self.decisions else 0
            if counter != due:
                raise ValueError(f"The next decision is due at counter {due}, not {counter} (stride {self.stride}).")
            self._decide(counter, state, call)
        histories = {name: array.copy() for name, array in self._histories.items()}
        histories_by_key = {
            "action_history_raw": {"action": histories["action_history_raw"]},
            "state_history_raw": {_STATE: histories["state_history_raw"]},
        }
        return {**observation, **histories, **histories_by_key}

    def _decide(self, counter: int, state: Floats32, call: Any) -> None:
        actions = _right_aligned("action", self.commands, self._action_rows, self._action_width or len(state))
        histories = actions | _right_aligned("state", (old for _, old in self.decisions), self._state_rows, len(state))
        if self.episode_output:
            self._audit(self.episode_output, counter, state, call, histories)
        self._histories, self._state_width = histories, len(state)
        self.decisions = [*self.decisions, (counter, state)][-self._state_rows :]

    def _audit(self, folder: Path, counter: int, state: Floats32, call: Any, histories: dict[str, Any]) -> None:
        entry = {
            "episode_id": self.episode_id,
            "session_id": self.session_id,
            "call": call,
            "completed_commands": counter,
            "past_decision_counters": [old for old, _ in self.decisions],
            **{f"valid_{kind}_rows": int(histories[f"{kind}_history_mask"].sum()) for kind in ("action", "state")},
            **{
                f"{kind}_history_sha256": hashlib.sha256(histories[f"{kind}_history_raw"].tobytes()).hexdigest()
                for kind in ("action", "state")
            },
            "action_source": "commands whose execution was confirmed, in physical units",
            "state_source": f"{_STATE} at earlier decisions, in physical units",
            "history_masks_independent": True,
        }
        # Encoded before anything is written, so that a bad `call` leaves no half of an audit.
        line = json.dumps(entry, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
        np.savez_compressed(folder / f"combined_history_{counter:05d}.npz", current_public_state=state, **histories)
        with (folder / "combined_history_audit.jsonl").open("ab") as log:
            log.write(f"{line}\n".encode())

    def _check_session(self, session_id: object) -> None:
        if self.invalidated:
            raise ValueError("The history was invalidated by a reconnect or a changed session. Call reset.")
        if _text(session_id) != self.session_id:
            self.invalidate_on_reconnect()
            raise ValueError(f"The session changed from {self.session_id!r} to {session_id!r} without a reset.")


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _finite(name: str, value: Any, dimensions: int, width: int | None) -> Floats32:
    array = to_numpy(value).astype(np.float32)
    if (
        array.ndim != dimensions
        or not array.size
        or width not in (None, array.shape[-1])
        or not np.isfinite(array).all()
    ):
        shape = f"[{'N, ' * (dimensions - 1)}{width or 'width'}]"
        raise ValueError(f"{name} must be finite, not empty, and of shape {shape}; it has shape {list(array.shape)}.")
    return array


def _right_aligned(kind: str, rows: Iterable[Floats32], count: int, width: int) -> dict[str, NDArray[Any]]:
    history, given = np.zeros((count, width), np.float32), list(rows)
    if given:
        history[-len(given) :] = given
    return {f"{kind}_history_raw": history, f"{kind}_history_mask": np.arange(count) >= count - len(given)}
