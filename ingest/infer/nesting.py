"""From the dicts, lists and groups of a file to runs of named arrays."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..arrays import EPISODE_NAME_LABEL, EXTRA_PREFIX, Arrays, LazyArray, NotTrajectoriesError, Unreadable, as_text
from ..options import Options
from ..roles import MissingKeyError, Roles
from ..trees import LABELS, NOTES, flatten, is_list, leaves_of, natural_order, transposed
from .names import assign_roles


def runs(tree: Any, options: Options) -> Iterator[Arrays]:
    """Each part of the tree that has observations and actions of its own."""
    skipped: list[str] = []
    found = list(_search(tree, (), options, skipped))
    if not found:
        if not isinstance(tree, Mapping):
            if not is_list(tree) or not len(tree) or not isinstance(tree[0], Mapping):
                raise NotTrajectoriesError("it holds neither a dict of arrays nor a list of episode dicts.")
            tree = tree[0]
        # The search for roles says what is missing.
        found = [flatten(tree, options.limits)]
    found[0].notes += [f"left out: {name!r}, which is outside the episodes" for name in skipped]
    yield from found


def _search(node: Any, path: tuple[str, ...], options: Options, skipped: list[str]) -> Iterator[Arrays]:
    if is_list(node) and len(node) and all(isinstance(item, Mapping) for item in node):
        if _is_step(node[0], options):
            yield from _search(transposed(node), path, options, skipped)
        elif any(_holds_steps(leaves_of(item, options.limits), options) for item in node):
            for index, item in enumerate(node):
                yield _labelled(flatten(item, options.limits), "episode", (*path, str(index)))
        return
    if is_list(node) and len(node) and is_list(node[0]) and len(node[0]) and isinstance(node[0][0], Mapping):
        for index, steps in enumerate(node):
            for arrays in _search(steps, (*path, str(index)), options, skipped):
                arrays.extent = "episode"
                yield arrays
        return
    if not isinstance(node, Mapping):
        return
    node = _by_episode_number(node) or node
    numbered = bool(path) and re.search(r"\d$", path[-1]) is not None
    if not _holds_steps(leaves := leaves_of(node, options.limits), options, partly=numbered):
        found = _below(node, path, options, skipped)
    elif episodes := _episodes_of_lists(leaves, options):
        found = (_labelled(flatten(e, options.limits), "episode", (*path, str(n))) for n, e in enumerate(episodes))
    else:
        arrays, is_demo = flatten(leaves, options.limits), numbered and path[-1].startswith("demo_")
        # robomimic's `dones` marks success, which may come and go within a demonstration.
        if is_demo and "dones" in arrays.fields:
            arrays.fields[f"{EXTRA_PREFIX}dones"] = arrays.fields["dones"]
        found = [_labelled(arrays, "whole" if is_demo else "episode" if numbered else "flat", path)]
    for arrays in found:
        arrays.labels = {**node.get(LABELS, {}), **arrays.labels}
        arrays.notes += node.get(NOTES, ())
        yield arrays


def _below(node: Mapping[Any, Any], path: tuple[str, ...], options: Options, skipped: list[str]) -> Iterator[Arrays]:
    for key in sorted((key for key in node if key not in (LABELS, NOTES)), key=natural_order):
        before = len(skipped)
        inner = list(_search(node[key], (*path, as_text(key)), options, skipped))
        if not inner:
            skipped[before:] = ["/".join((*path, as_text(key)))]
        yield from inner


def _by_episode_number(node: Mapping[Any, Any]) -> dict[str, Any]:
    """d3rlpy 2 ends each array's name in its episode's number, and then in its place in a tuple."""
    if "num_episodes" not in node or "actions_0" not in node or "actions" in node:
        return {}
    episodes: dict[str, Any] = {}
    for name, value in node.items():
        if parts := re.fullmatch(r"(\D+)_(\d+)(?:_(\d+))?", as_text(name)):
            episodes.setdefault(parts[2], {})[f"{parts[1]}/{parts[3]}" if parts[3] else parts[1]] = value
    return episodes


def _labelled(arrays: Arrays, extent: Any, path: tuple[str, ...]) -> Arrays:
    arrays.extent = extent
    if path:
        arrays.labels[EPISODE_NAME_LABEL] = "/".join(path)
    return arrays


def _roles(leaves: Mapping[str, Any], options: Options) -> Roles:
    try:
        return assign_roles(leaves, options.keys)
    except MissingKeyError:
        return Roles()


def _holds_steps(leaves: Mapping[str, Any], options: Options, *, partly: bool = False) -> bool:
    """`partly`: an episode that lacks observations or actions must be reported, not skipped."""
    roles = _roles(leaves, options)
    return bool(roles.obs or roles.action) if partly else bool(roles.obs and roles.action)


def _is_step(item: Mapping[Any, Any], options: Options) -> bool:
    """Whether a dict holds one step rather than one episode: its reward, action or flag is then a single value."""
    leaves = leaves_of(item, options.limits)
    roles = _roles(leaves, options)
    if not (roles.obs and roles.action):
        return False
    telling = [*roles.reward.values()][:1] or [*roles.action.values()][:1]
    return not (is_list(leaves[telling[0]]) or getattr(leaves[telling[0]], "ndim", 0)) and not isinstance(
        leaves[telling[0]], Unreadable
    )


def _episodes_of_lists(leaves: dict[str, Any], options: Options) -> list[dict[str, Any]]:
    """Where each field is a list with an array per episode: a dict per episode."""
    roles = _roles(leaves, options)
    needed = [leaves[name] for group in (roles.action, roles.reward, roles.obs) for name in group.values()]
    if options.time_axis == 0 or not (roles.obs and roles.action):
        return []
    if not all(is_list(value) and len(value) == len(needed[0]) > 0 for value in needed):
        return []
    if not all(is_list(item) or getattr(item, "ndim", 0) for value in needed for item in value):
        return []
    lengths = {len(item) for item in needed[0]}
    first_obs = leaves[next(iter(roles.obs.values()))][0]
    is_deep = len(first_obs) > 0 and (is_list(first_obs[0]) or np.ndim(first_obs[0]) > 0)
    agree = all(len(value[0]) - len(needed[0][0]) in (0, 1) for value in needed)
    if len(lengths) == 1 and not (agree and (is_deep or (roles.reward and lengths != {1}))):
        return []
    count = len(needed[0])
    names = {roles.single.get(f"{role}_keys") for role in ("obs", "action", "reward")}
    split = {
        name
        for name, value in leaves.items()
        if name not in names and (is_list(value) or getattr(value, "ndim", 0)) and len(value) == count
    }
    held: dict[str, Any] = {
        name: v.rows(0, count) if isinstance(v, LazyArray) and name in split else v for name, v in leaves.items()
    }
    return [{name: value[index] if name in split else value for name, value in held.items()} for index in range(count)]
