"""Finding the sources to ingest below paths, folders, globs and URLs, and the format of each."""

import contextlib
import hashlib
import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..schema.errors import DataError
from ..schema.format.history import load_manifest
from ..schema.format.manifest import FORMAT_KEY, Segment
from ..schema.layout import Layout
from ..schema.storage import Location, Store, is_url, local_path, open_store
from ..schema.system import IS_WINDOWS_SHELL, reachable, slashed, split_root
from .arrays import as_text
from .formats import Format, known_formats
from .formats.compressed import SUFFIXES as COMPRESSED
from .formats.signatures import GENERAL
from .formats.unread import unread_cause
from .patterns import LabelPattern, composed, glob_regex
from .reading import Totals
from .remote_paths import RemotePath
from .trees import natural_order
from .walking import Spellings, walk

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Source:
    """One file or folder to read, at `key` in `store`. `name` is its path below the source folder."""

    store: Store
    key: str
    name: str
    size: int
    is_named: bool = False
    """Given outright, rather than found in a folder."""
    format: Format | None = None
    """The one that recognised it."""
    files: tuple[str, ...] = ()
    """Those that hold its content."""
    context: tuple[str, ...] = ()
    """Other files that its reader consults."""
    is_dataset: bool = False
    """Known by more than one file, so that its first bytes need no check."""
    stored: tuple[Segment, Layout] | None = None
    """Set where the source is another lake."""
    original: "Source | None" = None
    """The file beside it of which it may be a copy, as run.xlsx or run.csv.gz of run.csv."""
    totals: Totals | None = None
    """The evidence of an earlier pass, if it is read again."""
    is_witness: bool = False
    """The lake has it, and it is read only for its evidence."""

    @property
    def path(self) -> str:
        """With forward slashes on Windows too, as patterns and recipes have them."""
        return slashed(self.store.address(self.key))

    @property
    def place(self) -> str:
        """Stands for where it lies, without putting this machine's paths into the lake."""
        folder, name = os.path.split(self.path)
        address = self.path if is_url(folder) else os.path.join(os.path.realpath(folder), name)
        return hashlib.sha256(os.fsencode(address)).hexdigest()[:20]

    def labels(self, pattern: LabelPattern | None) -> dict[str, str]:
        if pattern is None:
            return {}
        return pattern.match(pattern.tail(as_text(self.path)) if self.is_named else as_text(self.name))

    @contextlib.contextmanager
    def fetched(self) -> Iterator[Path]:
        """A local folder with its files and context at their keys. Remote ones are copied."""
        if not is_url(self.store.root):
            longest = max(map(self.store.address, (self.key, *self.files, *self.context)), key=len)
            yield Path(reachable(self.store.root, deep=reachable(longest) != longest))
            return
        with tempfile.TemporaryDirectory(prefix="trajlake-") as scratch:
            for key in (*self.files, *self.context):
                Path(scratch, key).parent.mkdir(parents=True, exist_ok=True)
                try:
                    self.store.download(key, Path(scratch, key))
                except FileNotFoundError:
                    raise DataError("it was deleted while the ingest ran.") from None
            yield Path(scratch)


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    passed_over: list[tuple[str, str]] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    """The files that a dataset's metadata lists in vain, each with its cause."""


def find_sources(locations: Sequence[Location], into: Store, format: str | None) -> Found:
    found, formats = Found(), known_formats()
    as_stored = Spellings().of
    target = into.root if into.is_remote else as_stored(into.root)
    for location in locations:
        location = os.fspath(location) if is_url(location) else as_stored(os.path.abspath(local_path(location)))
        _find(location, target, formats.get(format or ""), found)
    # The first mention of a file counts, unless a later one names it outright.
    unique: dict[str, Source] = {}
    for source in found.sources:
        if source.path not in unique or (source.is_named and not unique[source.path].is_named):
            unique[source.path] = source
    found.sources = list(unique.values())
    return found


def _find(location: str, into: str, asked: Format | None, found: Found) -> None:
    remote = is_url(location)
    # One store above all of it, since a dataset's description may lie above the folder that was given.
    root, key = re.findall(r"(.+?://[^/]*|)/?(.*)", location.rstrip("/"), re.S)[0] if remote else split_root(location)
    store = open_store(root)
    if key and store.exists(key):
        folder, sizes = posixpath.dirname(key), {key: store.size(key)}
    else:
        folder, sizes = key, _listing(store, key)
        if not sizes and (wildcard := _WILDCARD.search(key)):
            folder = posixpath.dirname(key[: wildcard.start()])
            pattern = glob_regex(composed(key), ignore_case=IS_WINDOWS_SHELL and not remote)
            sizes = {name: size for name, size in _listing(store, folder).items() if pattern.fullmatch(composed(name))}
        if not sizes:
            cause = "the folder is empty" if not remote and os.path.isdir(location) else "no such file or folder"
            raise DataError(f"{location}: {cause}. Check the path.")
    if posixpath.join(key, FORMAT_KEY) in sizes and open_store(location).root != into:
        found.sources += _stored(open_store(location))
        return
    lakes = tuple(name.removesuffix(FORMAT_KEY) for name in sizes if f"/{name}".endswith(f"/{FORMAT_KEY}"))
    own = f"{slashed(into).removeprefix(root).lstrip('/')}/"
    # The target may lie inside the source folder, or be that folder.
    inside = tuple(f"{lake}{part}/" for lake in (*lakes, own) for part in ("steps", "episodes", "_meta"))
    found.passed_over += [(slashed(store.address(lake)), "another lake") for lake in lakes if lake != own]
    _Folder(store, folder, key, {n: s for n, s in sizes.items() if not n.startswith(inside)}, asked).sort_into(found)


def _listing(store: Store, folder: str) -> dict[str, int]:
    if is_url(store.root):
        return {entry.key: entry.size for entry in store.entries(folder) if not entry.key.endswith("/")}
    return dict(walk(path, folder)) if os.path.isdir(path := reachable(store.address(folder))) else {}


def _stored(store: Store) -> list[Source]:
    manifest = load_manifest(store)
    return [
        Source(store, s.steps.path, s.steps.path, s.steps.size, stored=(s, manifest.layouts[s.layout]))
        for s in manifest.segments.values()
    ]


class _Folder:
    """Offers the files in `sizes`, and the folders that hold them, to the formats. The user typed the key `given`."""

    def __init__(self, store: Store, folder: str, given: str, sizes: dict[str, int], asked: Format | None) -> None:
        self._store, self._folder, self._given, self._sizes = store, folder, given, sizes
        # Whoever names a kind of file wants it read as such, even inside a dataset and whatever its name.
        self._by_content = asked is not None and asked.signatures is not None
        self._formats = [f for f in known_formats().values() if not (self._by_content and f.companions)]
        self._formats.sort(key=lambda format: format is not asked)
        self._homes: list[str] = []
        self._below: dict[str, list[str]] = {folder: list(sizes)} if folder == given else {}
        for key in sizes:
            for above in _above(key, folder):
                self._below.setdefault(above, []).append(key)

    def sort_into(self, found: Found) -> None:
        sources, unused = self._offered()
        taken = {key for source in sources if source.is_dataset for key in (*source.files, *source.context)}
        homes = tuple(set(self._homes))
        originals = {_stem(source.key): source for source in sources if _is_plain(source)}
        for source in sources:
            if not (source.is_dataset or source.is_named) and (source.key in taken or source.key.startswith(homes)):
                unused[source.key] = "beside a dataset's steps"
            elif _may_be_copy(source) and (original := originals.get(_stem(source.key))):
                found.sources.append(replace(source, original=original))
            else:
                found.sources.append(source)
        left = (key for key in unused if key in self._sizes and key not in taken)
        found.passed_over += [(slashed(self._store.address(key)), unused[key]) for key in left]
        if self._folder == self._given:
            found.missing |= self._missing({*self._sizes, *(key for source in sources for key in source.context)})

    def _offered(self) -> tuple[list[Source], dict[str, str]]:
        """What the formats take, and why each other key is unused."""
        sources, unused, taken = [], {}, set[str]()
        for key in sorted(self._sizes.keys() | self._below.keys(), key=natural_order):
            parts = key.removeprefix(self._folder).split("/")
            if key in taken:
                continue
            if key != self._given and any(p.startswith(".") or p in ("__MACOSX", "__pycache__") for p in parts):
                unused[key] = "hidden"
            elif source := self._source(key):
                sources.append(source)
                if key not in self._sizes:
                    taken.update(source.files, *(_above(file, key) for file in source.files))
            else:
                unused[key] = unread_cause(key) or "not a kind of file that holds trajectories"
        return sources, unused

    def _missing(self, keys: set[str]) -> dict[str, str]:
        promises = [format.promised for format in self._formats if format.promised]
        paths = (self._path(key, self._sizes) for key in sorted(keys))
        promised = ((_key(file), cause) for path in paths for promise in promises for file, cause in promise(path))
        return {
            slashed(self._store.address(key)): cause
            for key, cause in promised
            if key not in self._sizes and f"{key}/".startswith(f"{self._folder}/".lstrip("/"))
        }

    def _path(self, key: str, listed: Any) -> Any:
        if is_url(self._store.root):
            return RemotePath(self._store, listed, key)
        return Path(reachable(self._store.address(key)))

    def _source(self, key: str) -> Source | None:
        path = self._path(key, self._sizes if key in self._sizes else set(self._below[key]))
        format = next((format for format in self._formats if _recognises(format, path)), None)
        is_file, is_named = key in self._sizes, key == self._given
        if format is None and not (is_file and (is_named or (self._by_content and not key.endswith((".json", ".md"))))):
            return None
        files, context, known_as = (key,) if is_file else (), (), key
        if format and format.companions:
            companions = format.companions(path)
            files, context = files + _present(companions.parts), _present(companions.context)
            if self._sizes.keys().isdisjoint(files):  # A glob chose other files of this folder.
                return None
            self._homes += [f"{_key(companions.home)}/"] if companions.home else []
            known_as = _key(companions.known_as or path)
        elif not is_file:
            files = tuple(sorted(self._below[key]))
        is_below = f"/{known_as}".startswith(f"/{self._folder}".rstrip("/") + "/")
        name = known_as.removeprefix(self._folder).lstrip("/") if is_below else posixpath.basename(known_as)
        size = sum(self._sizes.get(file, 0) for file in files)
        is_dataset = not is_file or bool(format and format.companions)
        return Source(self._store, key, composed(name), size, is_named, format, files, context, is_dataset)


def _may_be_copy(source: Source) -> bool:
    is_general = source.format is not None and source.format.name in GENERAL
    return not source.is_named and (is_general or source.key.lower().endswith(COMPRESSED))


def _is_plain(source: Source) -> bool:
    return source.format is not None and not source.is_dataset and not _may_be_copy(source)


def _stem(key: str) -> str:
    return posixpath.splitext(posixpath.splitext(key)[0] if key.lower().endswith(COMPRESSED) else key)[0]


def _recognises(format: Format, path: Path) -> bool:
    try:
        return format.recognise(path)
    except (IsADirectoryError, FileNotFoundError, NotADirectoryError):
        return False


def _above(key: str, top: str) -> Iterator[str]:
    """The folders that hold `key`, up to but not including `top`."""
    while len(key := key.rpartition("/")[0]) > len(top):
        yield key


def _key(path: Path) -> str:
    return "/".join(path.parts[1:])


def _present(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(_key(path) for path in paths if path.is_file())
