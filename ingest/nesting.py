"""From the dicts, lists and groups of a file to runs of named arrays."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .arrays import EPISODE_NAME_LABEL, EXTRA_PREFIX, Arrays, LazyArray, NotTrajectoriesError, Unreadable, as_text
from .options import Options
from .roles import NAME_LISTS, Roles
from .trees import LABELS, NOTES, flatten, is_list, leaves_of, natural_order, transposed

_Path = tuple[str, ...]


def runs(tree: Any, options: Options, roles_of: Callable[[Iterable[str]], Roles]) -> list[Arrays]:
    """Each part of the tree that has observations and actions of its own."""
    search = _Search(options, roles_of)
    found = list(search.runs(tree, ()))
    if not found:
        if not isinstance(tree, Mapping):
            if not _is_list_of_dicts(tree[:1] if is_list(tree) else None):
                raise NotTrajectoriesError("it holds neither a dict of arrays nor a list of episode dicts.")
            tree = tree[0]
        # The search for roles says what is missing.
        found = [flatten(tree, options.limits)]
    found[0].notes += [f"left out: {name!r}, which is outside the episodes" for name in search.skipped]
    return found


class _Search:
    def __init__(self, options: Options, roles_of: Callable[[Iterable[str]], Roles]) -> None:
        self._options, self._limits, self._roles = options, options.limits, roles_of
        self.skipped: list[str] = []

    def runs(self, node: Any, path: _Path) -> Iterator[Arrays]:
        if _is_list_of_dicts(node):
            yield from self._of_dicts(node, path)
        elif is_list(node) and len(node) and is_list(node[0]) and _is_list_of_dicts(node[0][:1]):
            for index, steps in enumerate(node):
                for arrays in self.runs(steps, (*path, str(index))):
                    arrays.extent = "episode"
                    yield arrays
        elif isinstance(node, Mapping):
            node = _by_episode_number(node, is_asked=bool(self._options.rules.numbered_episodes)) or node
            for arrays in self._of_mapping(node, path):
                arrays.labels = {**node.get(LABELS, {}), **arrays.labels}
                arrays.notes += node.get(NOTES, ())
                yield arrays

    def _of_dicts(self, items: Any, path: _Path) -> Iterable[Arrays]:
        """A list with a dict for each step, or for each episode."""
        if self._is_step(items[0]):
            return self.runs(transposed(items), path)
        roles = (self._roles(leaves_of(item, self._limits)) for item in items)
        if any(found.obs and found.action for found in roles):
            return self._numbered(items, path)
        return self._of_nested_steps(items, path)

    def _of_nested_steps(self, episodes: Any, path: _Path) -> Iterator[Arrays]:
        """Each dict may hold an episode's list of steps, beside values that describe it."""
        lists = [key for key, value in episodes[0].items() if _is_list_of_dicts(value) and self._is_step(value[0])]
        if len(lists) == 1 and all(_is_list_of_dicts(episode.get(lists[0])) for episode in episodes):
            for index, episode in enumerate(episodes):
                about = {key: value for key, value in episode.items() if key != lists[0]}
                tree = about | transposed(episode[lists[0]])
                yield _labelled(flatten(tree, self._limits), "episode", (*path, str(index)))

    def _of_mapping(self, node: Mapping[Any, Any], path: _Path) -> Iterable[Arrays]:
        roles = self._roles(leaves := leaves_of(node, self._limits))
        is_numbered = bool(path) and path[-1][-1:].isdecimal()
        # An episode that lacks observations or actions must be reported, not skipped.
        if not (roles.obs or roles.action if is_numbered else roles.obs and roles.action):
            return self._below(node, path)
        if _lists_episodes(leaves, roles, self._options.time_axis):
            return self._numbered(_episodes_of_lists(leaves, roles), path)
        arrays, is_demo = flatten(leaves, self._limits), is_numbered and path[-1].startswith("demo_")
        # robomimic's `dones` marks success, which may come and go within a demonstration.
        if is_demo and "dones" in arrays.fields:
            arrays.fields[f"{EXTRA_PREFIX}dones"] = arrays.fields["dones"]
        return [_labelled(arrays, "whole" if is_demo else "episode" if is_numbered else "flat", path)]

    def _numbered(self, episodes: Iterable[Any], path: _Path) -> Iterator[Arrays]:
        for index, episode in enumerate(episodes):
            yield _labelled(flatten(episode, self._limits), "episode", (*path, str(index)))

    def _below(self, node: Mapping[Any, Any], path: _Path) -> Iterator[Arrays]:
        for key in sorted((key for key in node if key not in (LABELS, NOTES)), key=natural_order):
            before = len(self.skipped)
            inner = list(self.runs(node[key], (*path, as_text(key))))
            if not inner:
                self.skipped[before:] = ["/".join((*path, as_text(key)))]
            yield from inner

    def _is_step(self, item: Mapping[Any, Any]) -> bool:
        """Whether a dict holds one step rather than one episode: its reward or action is then a single value."""
        roles = self._roles(leaves := leaves_of(item, self._limits))
        if not (roles.obs and roles.action):
            return False
        telling = leaves[next(iter((roles.reward or roles.action).values()))]
        return not (_has_rows(telling) or isinstance(telling, Unreadable))


def _is_list_of_dicts(node: Any) -> bool:
    return is_list(node) and len(node) > 0 and all(isinstance(item, Mapping) for item in node)


def _has_rows(value: Any) -> bool:
    return is_list(value) or getattr(value, "ndim", 0) > 0


def _by_episode_number(node: Mapping[Any, Any], *, is_asked: bool) -> dict[str, Any]:
    """d3rlpy 2 ends each array's name in its episode's number, and then in its place in a tuple."""
    if not (is_asked or ("num_episodes" in node and "actions_0" in node and "actions" not in node)):
        return {}
    episodes: dict[str, Any] = {}
    for name, value in node.items():
        if not isinstance(value, Mapping) and (parts := re.fullmatch(r"(\D+?)_?(\d+)(?:_(\d+))?", as_text(name))):
            episodes.setdefault(parts[2], {})[f"{parts[1]}/{parts[3]}" if parts[3] else parts[1]] = value
    return episodes


def _labelled(arrays: Arrays, extent: Any, path: _Path) -> Arrays:
    arrays.extent = extent
    if path:
        arrays.labels[EPISODE_NAME_LABEL] = "/".join(path)
    return arrays


def _lists_episodes(leaves: dict[str, Any], roles: Roles, time_axis: int | None) -> bool:
    """Whether each field is a list with an array per episode."""
    needed = [leaves[name] for group in (roles.action, roles.reward, roles.obs) for name in group.values()]
    if not (roles.obs and roles.action and all(is_list(value) and len(value) == len(needed[0]) for value in needed)):
        return False
    if not len(needed[0]) or not all(_has_rows(item) for value in needed for item in value):
        return False
    lengths = {len(item) for item in needed[0]}
    if len(lengths) > 1 or time_axis == 0:
        return len(lengths) > 1
    first_obs = leaves[next(iter(roles.obs.values()))][0]
    is_deep = len(first_obs) > 0 and _has_rows(first_obs[0])
    agree = all(len(value[0]) - len(needed[0][0]) in (0, 1) for value in needed)
    return agree and (is_deep or (bool(roles.reward) and lengths != {1}))


def _episodes_of_lists(leaves: dict[str, Any], roles: Roles) -> list[dict[str, Any]]:
    count, names = len(leaves[next(iter(roles.action.values()))]), roles.named(NAME_LISTS)
    split = {
        name: value.rows(0, count) if isinstance(value, LazyArray) else value
        for name, value in leaves.items()
        if name not in names and _has_rows(value) and len(value) == count
    }
    return [leaves | {name: value[index] for name, value in split.items()} for index in range(count)]
