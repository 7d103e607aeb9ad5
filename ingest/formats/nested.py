"""From the dicts, lists and groups of npz, HDF5 and pickle files to runs of named arrays."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.errors import DataError
from ..arrays import EPISODE_NAME_LABEL, Arrays, LazyArray, NotTrajectoriesError, as_text
from ..keys import MissingKeyError, Roles, assign_roles
from ..options import ReadOptions
from .unpickle import Refused


@dataclass(frozen=True)
class Unreadable:
    """A field that could not be read. `cause` follows its name in a sentence."""

    cause: str


def runs(tree: Any, options: ReadOptions) -> Iterator[Arrays]:
    """Each part of the tree that has observations and actions of its own."""
    skipped: list[str] = []
    found = list(_search(tree, (), options, skipped))
    if not found:
        if not isinstance(tree, Mapping):
            if not _is_list(tree) or not len(tree) or not isinstance(tree[0], Mapping):
                raise NotTrajectoriesError("it holds neither a dict of arrays nor a list of episode dicts.")
            tree = tree[0]
        # Cutting says what is missing.
        found = [flatten(tree, options)]
    found[0].notes += [f"left out: {name!r}, which is outside the episodes" for name in skipped]
    yield from found


def _search(node: Any, path: tuple[str, ...], options: ReadOptions, skipped: list[str]) -> Iterator[Arrays]:
    if _is_list(node) and len(node) and all(isinstance(item, Mapping) for item in node):
        if _is_step(node[0], options):
            yield from _search(_transposed(node), path, options, skipped)
        elif any(_holds_steps(_leaves(item, options), options) for item in node):
            for index, item in enumerate(node):
                yield _labelled(flatten(item, options), "episode", (*path, str(index)))
        return
    if _is_list(node) and len(node) and _is_list(node[0]) and len(node[0]) and isinstance(node[0][0], Mapping):
        for index, steps in enumerate(node):
            for arrays in _search(steps, (*path, str(index)), options, skipped):
                arrays.extent = "episode"
                yield arrays
        return
    if not isinstance(node, Mapping):
        return
    numbered = bool(path) and re.search(r"\d$", path[-1]) is not None
    if _holds_steps(leaves := _leaves(node, options), options, partly=numbered):
        if episodes := _episodes_of_lists(leaves, options):
            for index, episode in enumerate(episodes):
                yield _labelled(flatten(episode, options), "episode", (*path, str(index)))
            return
        arrays = flatten(leaves, options)
        if numbered and path[-1].startswith("demo_"):
            # robomimic's `dones` marks success, which may come and go within a demonstration.
            arrays.fields |= {f"extra/{name}": array for name, array in arrays.fields.items() if name == "dones"}
            yield _labelled(arrays, "whole", path)
        else:
            yield _labelled(arrays, "episode" if numbered else "flat", path)
        return
    for key in sorted(node, key=natural_order):
        before = len(skipped)
        inner = list(_search(node[key], (*path, as_text(key)), options, skipped))
        if not inner:
            skipped[before:] = ["/".join((*path, as_text(key)))]
        yield from inner


def natural_order(key: object) -> list[tuple[int, str]]:
    """Sorts demo_2 before demo_10."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", as_text(key))]


def _labelled(arrays: Arrays, extent: Any, path: tuple[str, ...]) -> Arrays:
    arrays.extent = extent
    if path:
        arrays.labels[EPISODE_NAME_LABEL] = "/".join(path)
    return arrays


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0)


def _roles(leaves: Mapping[str, Any], options: ReadOptions) -> Roles:
    try:
        return assign_roles(leaves, options.keys)
    except MissingKeyError:
        return Roles()


def _holds_steps(leaves: Mapping[str, Any], options: ReadOptions, *, partly: bool = False) -> bool:
    """`partly`: an episode that lacks observations or actions must be reported, not skipped."""
    roles = _roles(leaves, options)
    return bool(roles.obs or roles.action) if partly else bool(roles.obs and roles.action)


def _is_step(item: Mapping[Any, Any], options: ReadOptions) -> bool:
    """Whether a dict holds one step rather than one episode: its reward, action or flag is then a single value."""
    leaves = _leaves(item, options)
    roles = _roles(leaves, options)
    if not (roles.obs and roles.action):
        return False
    telling = [*roles.reward.values()][:1] or [*roles.action.values()][:1]
    return not (_is_list(leaves[telling[0]]) or getattr(leaves[telling[0]], "ndim", 0)) and not isinstance(
        leaves[telling[0]], Refused | Unreadable
    )


def _transposed(items: Any) -> dict[Any, Any]:
    """A dict of lists from a list of dicts."""
    keys = dict.fromkeys(key for item in items for key in item)
    return {key: [item.get(key) for item in items] for key in keys}


def _leaves(node: Mapping[Any, Any], options: ReadOptions, prefix: str = "") -> dict[str, Any]:
    options.limits.check_nesting(prefix.count("/"))
    found: dict[str, Any] = {}
    for key, value in node.items():
        name = prefix + as_text(key)
        if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 0:
            value = value.item()
        if _is_list(value) and len(value) and all(isinstance(item, Mapping) for item in value):
            value = _transposed(value) or Unreadable("holds only empty dicts.")
        inner = _leaves(value, options, f"{name}/") if isinstance(value, Mapping) else {name: value}
        if twice := found.keys() & inner.keys():
            raise DataError(f"duplicate key: {twice.pop()!r} appears twice. Rename one of them.")
        found |= inner
    return found


def _episodes_of_lists(leaves: dict[str, Any], options: ReadOptions) -> list[dict[str, Any]]:
    """Where each field is a list with an array per episode: a dict per episode."""
    roles = _roles(leaves, options)
    needed = [leaves[name] for group in (roles.action, roles.reward, roles.obs) for name in group.values()]
    if options.time_axis == 0 or not (roles.obs and roles.action):
        return []
    if not all(_is_list(value) and len(value) == len(needed[0]) > 0 for value in needed):
        return []
    if not all(_is_list(item) or getattr(item, "ndim", 0) for value in needed for item in value):
        return []
    lengths = {len(item) for item in needed[0]}
    first_obs = leaves[next(iter(roles.obs.values()))][0]
    is_deep = len(first_obs) > 0 and (_is_list(first_obs[0]) or np.ndim(first_obs[0]) > 0)
    agree = all(len(value[0]) - len(needed[0][0]) in (0, 1) for value in needed)
    if len(lengths) == 1 and not (agree and (is_deep or (roles.reward and lengths != {1}))):
        return []
    count = len(needed[0])
    names = {roles.single.get(f"{role}_keys") for role in ("obs", "action", "reward")}
    split = {
        name
        for name, value in leaves.items()
        if name not in names and (_is_list(value) or getattr(value, "ndim", 0)) and len(value) == count
    }
    held: dict[str, Any] = {
        name: v.rows(0, count) if isinstance(v, LazyArray) and name in split else v for name, v in leaves.items()
    }
    return [{name: value[index] if name in split else value for name, value in held.items()} for index in range(count)]


def flatten(node: Mapping[Any, Any], options: ReadOptions) -> Arrays:
    arrays = Arrays({})
    for name, value in _leaves(node, options).items():
        array = _as_array(value)
        if isinstance(array, Unreadable):
            arrays.unreadable[name] = array.cause
        else:
            arrays.fields[name] = array
    return arrays


def find_refused(value: Any) -> Refused | None:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    if isinstance(value, list):
        return next(filter(None, map(find_refused, value)), None)
    return value if isinstance(value, Refused) else None


def _as_array(value: Any) -> Any:
    if isinstance(value, LazyArray | Unreadable) or (isinstance(value, np.ndarray) and value.dtype != object):
        return value
    try:
        array = np.array(value.tolist() if isinstance(value, np.ndarray) else value)
    except (ValueError, OverflowError):
        array = None
    if array is not None and array.dtype != object:
        return array
    refused = find_refused(value)
    return Unreadable(refused.cause if refused else "is not an array of one shape and type. Store it as one.")
