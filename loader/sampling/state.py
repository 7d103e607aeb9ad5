"""Deciding whether a saved state belongs to this stream."""

from collections.abc import Mapping
from typing import Any

from ...schema.errors import DataError, check_version

STATE_VERSION = 1

_HASHED = {
    "selection": "the selection has other episodes or weights",
    "tokenizer": "the tokenizer differs",
    "files": "the episodes lie in other files, which block_files depends on",
}


def check_state(state: Mapping[str, Any], settings: Mapping[str, Any], sharing: Mapping[str, Any]) -> None:
    """`sharing` says how windows are dealt out: batch_size, world_size and workers."""
    if isinstance(state, Mapping):
        check_version("This loader state", state.get("format", STATE_VERSION), STATE_VERSION)
    counters = ("format", "epoch", "window", "world_size")
    if not (
        isinstance(state, Mapping)
        and all(name in state for name in (*settings, *sharing))
        and all(isinstance(state.get(name), int) and state[name] >= 0 for name in counters)
    ):
        raise DataError("This is not the state of a WindowDataset. Pass what its state_dict() returned, whole.")
    compared = dict(settings) | {"workers": sharing["workers"]}
    # Each worker's state holds its own next batch, which only means the same under the same dealing.
    if sharing["workers"] or state["world_size"] == sharing["world_size"]:
        old, new = ((values["batch_size"] or 1) * values["world_size"] for values in (state, sharing))
        if old != new:
            compared |= sharing
    differences = [
        _HASHED.get(name, f"{name} was {state[name]!r} and is {value!r}")
        for name, value in compared.items()
        if state[name] != value
    ]
    if differences:
        raise DataError(
            f"This state is from another stream: {'; '.join(differences)}. Make the dataset as it was, or start afresh."
        )
