"""Deciding whether a saved state belongs to this stream."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...schema.errors import DataError, check_version

STATE_VERSION = 1
FIRST_ORDER, ORDER = 1, 2
"""A state's `order`. In the first, a shuffle takes no account of weights, nor a sweep of `stride`, and takes
may be scaled by their selection's own statistics where it came from a split."""

_HASHED = {
    "selection": "the selection has other episodes or weights",
    "tokenizer": "the tokenizer differs",
    "scaling": "the takes are scaled by other statistics",
    "weights": "the weights of the steps differ",
    "files": "the episodes lie in other files, which block_files depends on",
}


def check_state(state: Mapping[str, Any], kind: str, settings: Mapping[str, Any], counters: Sequence[str] = ()) -> None:
    """Refuse all but a state of this `kind` of stream, with these settings and with whole numbers as `counters`."""
    if isinstance(state, Mapping):
        check_version("This loader state", state.get("format", STATE_VERSION), STATE_VERSION)
    if not (
        isinstance(state, Mapping)
        and all(name in state for name in settings)
        and all(isinstance(state.get(name), int) and state[name] >= 0 for name in ("format", *counters))
    ):
        raise DataError(f"This is not the state of a {kind}. Pass what its state_dict() returned, whole.")
    differences = [
        _HASHED.get(name, f"{name} was {state[name]!r} and is {value!r}")
        for name, value in settings.items()
        if state[name] != value
    ]
    if differences:
        raise DataError(
            f"This state is from another stream: {'; '.join(differences)}. Make the {kind} as it was, or start afresh."
        )


def order_of(state: object) -> int:
    return state.get("order", FIRST_ORDER) if isinstance(state, Mapping) else ORDER


def check_window_state(state: Mapping[str, Any], settings: Mapping[str, Any], sharing: Mapping[str, Any]) -> None:
    """`sharing` says how windows are dealt out: batch_size, world_size and workers."""
    check_state(state, "WindowDataset", {}, ("epoch", "window", "world_size", "workers"))
    compared = {**settings, "workers": sharing["workers"]}
    # Each worker's state holds its own next batch, which only means the same under the same dealing.
    if sharing["workers"] or state["world_size"] == sharing["world_size"]:
        old, new = ((values.get("batch_size") or 1) * values["world_size"] for values in (state, sharing))
        if old != new:
            compared |= sharing
    check_state({"scaling": None, "shards": 1, "weights": None, **state}, "WindowDataset", compared)
