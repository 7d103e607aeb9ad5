"""What robomimic, d3rlpy and Minari say of the episodes in an HDF5 file, beside their arrays."""

import re
import string
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...schema.errors import listing
from ..arrays import LazyArray, Unreadable, as_text, whole
from ..reading import Reading
from ..trees import LABELS
from .base import Flaw
from .metadata import count_in

Attributes = Mapping[str, Mapping[str, Any]]
"""By the path of their group, which is "" for the root."""

_SPLITS = ("train", "valid")
_AGAIN = "Copy the file again, or correct the count."


def apply_metadata(tree: dict[str, Any], attributes: Attributes, reading: Reading) -> Iterator[Flaw]:
    """Changes `tree`: an episode that is not whole is taken out."""
    yield from _linked_episodes(tree)
    _d3rlpy_endings(tree)
    yield from _d3rlpy_episodes(tree)
    if "total_episodes" in attributes.get("", {}):
        yield from minari_episodes(tree, attributes, attributes[""], "its attribute")
    if isinstance(data := tree.get("data"), dict):
        yield from _robomimic_demos(data, attributes)
        if isinstance(tree.get("mask"), dict):
            yield from _masks_as_labels(tree, data, attributes, reading)


def _linked_episodes(parent: dict[str, Any]) -> Iterator[Flaw]:
    """A link that is not followed, among groups of the same name but for their number, is an episode that is lost."""
    groups = {name: node for name, node in parent.items() if isinstance(node, dict) and name != LABELS}
    stems = {name.rstrip(string.digits) for name in groups if name[-1].isdigit()}
    for name, node in list(parent.items()):
        if isinstance(node, Unreadable) and name[-1].isdigit() and name.rstrip(string.digits) in stems:
            yield Flaw(f"{name!r} {node.cause}")
            del parent[name]
    for group in groups.values():
        yield from _linked_episodes(group)


def _d3rlpy_endings(tree: dict[str, Any]) -> None:
    """In d3rlpy 1, `episode_terminals` alone ends episodes, and `terminals` counts only in those rows."""
    ends, terminals = tree.get("episode_terminals"), tree.get("terminals")
    if _rows(ends) and _rows(terminals) == _rows(ends) and (is_end := whole(tree["episode_terminals"]) != 0).any():
        flags = whole(tree["terminals"])
        tree["terminals"] = flags * is_end.reshape(flags.shape)


def _d3rlpy_episodes(tree: dict[str, Any]) -> Iterator[Flaw]:
    """d3rlpy 2 names an array for each of its `columns` and episodes."""
    count, columns = tree.get("num_episodes"), tree.get("columns")
    if not (isinstance(count, np.ndarray) and count.size == 1 and isinstance(columns, np.ndarray)):
        return
    stored: dict[int, dict[str, str]] = {}
    for name in tree:
        if parts := re.fullmatch(r"(\D+)_(\d+)(?:_\d+)?", name):
            stored.setdefault(int(parts[2]), {})[name] = parts[1]
    if stored and len(stored) < count.item():
        yield Flaw(f"'num_episodes' is {count.item():,}, but it holds {len(stored):,}. {_AGAIN}")
    for number, names in stored.items():
        if lacking := set(columns.tolist()) - set(names.values()):
            yield Flaw(f"episode {number} lacks its {listing(sorted(lacking))}. Copy the file again.")
            for name in names:
                del tree[name]


def minari_episodes(tree: dict[str, Any], attributes: Attributes, totals: Any, said_by: str) -> Iterator[Flaw]:
    """`totals` has the dataset's counts, which Minari keeps in metadata.json or, before 0.5, in the root."""
    groups = _numbered(tree, "episode")
    steps = 0
    for name, group in groups.items():
        rows, listed = _rows(group.get("rewards")), count_in(attributes.get(name), "total_steps")
        steps += max(rows, listed)
        if listed not in (0, rows):
            yield Flaw(f"{name} has {rows:,} steps, but its metadata counts {listed:,}. {_AGAIN}")
            del tree[name]
    if groups:
        yield from _short_of(totals, {"total_episodes": len(groups), "total_steps": steps}, said_by)


def _robomimic_demos(data: dict[str, Any], attributes: Attributes) -> Iterator[Flaw]:
    groups = _numbered(data, "demo")
    counts = []
    for name, group in groups.items():
        rows, listed = _rows(group.get("actions")), count_in(attributes.get(f"data/{name}"), "num_samples")
        counts.append(max(rows, listed))
        # Some writers count the final observation too.
        if rows and listed not in (0, rows, rows + 1):
            yield Flaw(f"data/{name} has {rows:,} steps, but its num_samples is {listed:,}. {_AGAIN}")
            del data[name]
    if counts and all(counts):
        yield from _short_of(attributes.get("data"), {"num_demos": len(counts), "total": sum(counts)}, "its attribute")


def _numbered(parent: dict[str, Any], stem: str) -> dict[str, dict[str, Any]]:
    return {n: group for n, group in parent.items() if isinstance(group, dict) and re.fullmatch(rf"{stem}_\d+", n)}


def _short_of(totals: Any, found: dict[str, int], said_by: str) -> Iterator[Flaw]:
    if name := next((name for name, count in found.items() if count_in(totals, name) > count), None):
        yield Flaw(f"{said_by} {name!r} is {count_in(totals, name):,}, but it holds {found[name]:,}. {_AGAIN}")


def _masks_as_labels(
    tree: dict[str, Any], data: dict[str, Any], attributes: Attributes, reading: Reading
) -> Iterator[Flaw]:
    """robomimic's mask/NAME lists demonstrations by name."""
    masks = {
        name: {as_text(demo) for demo in listed.ravel().tolist()}
        for name, listed in tree["mask"].items()
        if isinstance(listed, np.ndarray) and (listed.dtype.kind in "SU" or not listed.size)
    }
    if not masks:
        return
    named = set[str]().union(*masks.values())
    if absent := [demo for demo in named if demo not in data and f"data/{demo}" not in attributes]:
        yield Flaw(f"mask/ lists {listing(sorted(absent), 3)}, which it lacks. Copy the file again, or correct mask/.")
    is_split = not masks.get("train", set()) & masks.get("valid", set())
    for name, listed in masks.items():
        label = "split" if is_split and name in _SPLITS else f"mask_{name}"
        for demo, group in data.items():
            if isinstance(group, dict) and not demo.startswith("@") and (demo in listed or label != "split"):
                group[LABELS] = {**group.get(LABELS, {}), label: name if label == "split" else demo in listed}
        reading.fate(f"mask/{name}", f"the label {label!r}")
        del tree["mask"][name]
    if not tree["mask"]:
        del tree["mask"]


def _rows(node: Any) -> int:
    return len(node) if isinstance(node, np.ndarray | LazyArray) and node.ndim else 0
