"""Finding the files to ingest below paths, folders, globs and URLs."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ..schema.errors import DataError
from ..schema.format.manifest import FORMAT_KEY, Segment, load_manifest
from ..schema.layout import Layout
from ..schema.storage import Location, Store, is_url, local_path, open_store
from .formats import CONTAINERS, container_by_suffix, lerobot, minari, sinergym
from .formats.nested import natural_order
from .patterns import glob_regex

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Source:
    """One file to read, at `key` in `store`. `name` is its path below the source folder."""

    store: Store
    key: str
    name: str
    size: int
    is_named: bool = False
    """Given outright, rather than found in a folder."""
    dataset: str | None = None
    parts: tuple[str, ...] = ()
    """Other files that hold part of its content."""
    context: tuple[str, ...] = ()
    """Other files that its reader consults."""
    stored: tuple[Segment, Layout] | None = None
    """Set where the source is another lake."""

    @property
    def path(self) -> str:
        return self.store.address(self.key)


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    passed_over: list[tuple[str, str]] = field(default_factory=list)


def find_sources(locations: Sequence[Location], into: Store, format: str | None) -> Found:
    found = Found()
    for location in locations:
        _find(os.fspath(location), into, format, found)
    # The first mention of a file counts, unless a later one names it outright.
    unique: dict[str, Source] = {}
    for source in found.sources:
        if source.path not in unique or (source.is_named and not unique[source.path].is_named):
            unique[source.path] = source
    found.sources = list(unique.values())
    return found


def _find(location: str, into: Store, format: str | None, found: Found) -> None:
    remote = is_url(location)
    if not remote:
        location = os.path.abspath(local_path(location))
    # One store above all of it, since a dataset's description may lie above the folder that was given.
    root, key = re.findall(r"(.+?://[^/]*|)/?(.*)", location.rstrip("/"), re.S)[0] if remote else ("/", location[1:])
    store = open_store(root)
    if key and store.exists(key):
        folder, sizes, is_named = posixpath.dirname(key), {key: store.size(key)}, True
    else:
        is_named, folder, sizes = False, key, _listing(store, key)
        if not sizes and (wildcard := _WILDCARD.search(key)):
            folder = posixpath.dirname(key[: wildcard.start()])
            pattern = glob_regex(key)
            sizes = {name: size for name, size in _listing(store, folder).items() if pattern.fullmatch(name)}
        if not sizes:
            cause = "the folder is empty" if not remote and os.path.isdir(location) else "no such file or folder"
            raise DataError(f"{location}: {cause}. Check the path.")
    if posixpath.join(key, FORMAT_KEY) in sizes and open_store(location).root != into.root:
        found.sources += _stored(open_store(location))
        return
    lakes = tuple(name.removesuffix(FORMAT_KEY) for name in sizes if f"/{name}".endswith(f"/{FORMAT_KEY}"))
    own = f"{into.root.removeprefix(root).lstrip('/')}/"
    # The target may lie inside the source folder, or be that folder.
    inside = tuple(f"{lake}{part}/" for lake in (*lakes, own) for part in ("steps", "episodes", "_meta"))
    found.passed_over += [(store.address(lake), "another lake") for lake in lakes if lake != own]
    _classify(store, folder, {n: s for n, s in sizes.items() if not n.startswith(inside)}, is_named, format, found)


def _listing(store: Store, folder: str) -> dict[str, int]:
    if is_url(store.root):
        return {entry.key: entry.size for entry in store.entries(folder) if not entry.key.endswith("/")}
    return dict(_walk(f"/{folder}", set())) if os.path.isdir(f"/{folder}") else {}


def _walk(folder: str, above: set[str]) -> Iterator[tuple[str, int]]:
    """Follows links, but not in circles. A broken link is listed, so that it gets reported."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk(entry.path, above | {real})
            elif entry.is_file() or entry.is_symlink():
                yield entry.path.lstrip("/"), entry.stat().st_size if entry.is_file() else 0


def _stored(store: Store) -> list[Source]:
    manifest = load_manifest(store)
    return [
        Source(store, s.steps.path, s.steps.path, s.steps.size, dataset="lake", stored=(s, manifest.layouts[s.layout]))
        for s in manifest.segments.values()
    ]


def _classify(
    store: Store, folder: str, sizes: dict[str, int], is_named: bool, format: str | None, found: Found
) -> None:
    sources, unused = [], {}
    for key in sorted(sizes, key=natural_order):
        name = key.removeprefix(folder).lstrip("/")
        if not is_named and any(
            part.startswith(".") or part in ("__MACOSX", "__pycache__") for part in name.split("/")
        ):
            unused[key] = "hidden"
        elif format not in CONTAINERS and (member := _dataset_member(store, key, sizes)):
            dataset, parts, context = member
            if dataset == "sinergym":
                episode = posixpath.dirname(posixpath.dirname(key))
                name = posixpath.dirname(posixpath.dirname(name)) or posixpath.basename(episode)
            sources.append(Source(store, key, name, sizes[key], is_named, dataset, parts, context))
        elif is_named or container_by_suffix(name) or (format in CONTAINERS and not name.endswith((".json", ".md"))):
            sources.append(Source(store, key, name, sizes[key], is_named))
        else:
            unused[key] = "not a kind of file that holds trajectories"
    described = {key for source in sources for key in (*source.parts, *source.context)}
    # The rest of a dataset's folders describes its steps, or repeats them.
    homes = tuple(
        f"{posixpath.dirname(source.context[0] if source.dataset == 'lerobot' else source.key)}/"
        for source in sources
        if source.dataset in ("lerobot", "sinergym")
    )
    for source in sources:
        if source.dataset is None and not is_named and source.key.startswith(homes):
            unused[source.key] = "beside a dataset's steps"
        else:
            found.sources.append(source)
    found.passed_over += [(store.address(key), cause) for key, cause in unused.items() if key not in described]


def _dataset_member(
    store: Store, key: str, listed: Collection[str]
) -> tuple[str, tuple[str, ...], tuple[str, ...]] | None:
    """The format, parts and context of a file that holds the steps of a dataset."""

    def present(*keys: str) -> tuple[str, ...]:
        return tuple(other for other in keys if other in listed or store.exists(other))

    folder, name = posixpath.split(key)
    above = posixpath.dirname(folder)
    if name == minari.HDF5_FILE and (context := present(posixpath.join(folder, minari.METADATA))):
        return "minari", (), context
    if name in ("part-0.arrow", "part-0.parquet") and (context := present(posixpath.join(above, minari.METADATA))):
        # The episode's own metadata tells apart episodes whose steps are equal.
        return "minari", present(posixpath.join(folder, minari.METADATA)), context
    if name.endswith(".parquet") and posixpath.basename(above) == "data":
        info, tasks = (posixpath.join(posixpath.dirname(above), part) for part in (lerobot.INFO, lerobot.TASKS))
        if present(info):
            return "lerobot", (), present(info, tasks)
    if name == sinergym.OBSERVATIONS:
        parts = present(*(posixpath.join(folder, part) for part in sinergym.COMPANIONS))
        if any(part.endswith("_actions.csv") for part in parts):
            return "sinergym", parts, ()
    return None
