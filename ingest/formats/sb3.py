"""Stable-Baselines3's replay buffers, read from the attributes of their pickles without running their class."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..options import Limits, Options
from ..questions import Answer, Question
from ..reading import Reading
from ..roles import matching
from .unpickle import Refused, attributes_of

_CLASS = re.compile(r"stable_baselines3\.[\w.]+\.\w*ReplayBuffer")
_FIELDS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_FIELDS += ("pos", "full", "optimize_memory_usage")


def is_buffer(pickled: Refused) -> bool:
    return _CLASS.fullmatch(pickled.name) is not None


def buffer_arrays(pickled: Refused, options: Options, reading: Reading) -> dict[str, Any]:
    state = attributes_of(pickled, options.limits)
    arrays = {name: state[name] for name in _FIELDS if state.get(name) is not None}
    has_time_limits = "timeouts" in arrays and (
        state.get("handle_timeout_termination", True) or arrays["timeouts"].any()
    )
    if not has_time_limits and not any(matching(["dones", "timeouts"], names) for names in options.keys.values()):
        arrays.pop("timeouts", None)
        arrays["is_last"] = arrays.pop("dones")
        reading.notes.add("the buffer did not record time limits, so it is unknown how its episodes ended")
    if bounds := _action_bounds(state.get("action_space"), options.limits):
        (low, high), actions = bounds, arrays["actions"]
        is_scaled = options.rules.scaled_actions
        if is_scaled is None and options.guess:
            is_scaled = _are_scaled(actions if state.get("full") else actions[: state.get("pos")], low, high)
            reading.decide(scaled_actions=is_scaled)
        if is_scaled:
            arrays["actions"] = (low + 0.5 * (actions + 1.0) * (high - low)).astype(actions.dtype)
            reading.notes.add("the actions were mapped from [-1, 1] back to the buffer's action space")
    return arrays


def _action_bounds(space: Any, limits: Limits) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Those of a Box that scaling would change."""
    if not (isinstance(space, Refused) and space.name.endswith(".Box")):
        return None
    box = attributes_of(space, limits)
    low, high = np.ravel(box["low"]), np.ravel(box["high"])
    is_unit = (low == -1).all() and (high == 1).all()
    return None if is_unit or not np.isfinite(high - low).all() else (low, high)


def _are_scaled(actions: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> bool:
    """The library's algorithms store scaled actions. A loop of one's own, such as CleanRL's, does not."""
    if actions.dtype.kind != "f" or (np.abs(actions) > 1 + 1e-6).any():
        return False
    if (low < -1).any() or (high > 1).any() or ((actions < low) | (actions > high)).any():
        return True
    raise Question(
        "its actions lie both within [-1, 1], to which Stable-Baselines3 scales them, and within its action space.",
        [
            Answer("an algorithm of Stable-Baselines3 filled the buffer", rules={"scaled_actions": True}),
            Answer("it holds the actions as the environment got them", rules={"scaled_actions": False}),
        ],
    )
