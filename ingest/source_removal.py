"""Taking out of a lake all that came from one file: its episodes, or its readings in a log."""

import os

from ..schema.errors import DataError, unknown_name
from ..schema.format.changes import deletion
from ..schema.format.files import read_table
from ..schema.format.history import load_manifest
from ..schema.format.transaction import Transaction
from ..schema.storage import Location, Store, holder_of, is_url, local_path
from .arrays import as_text
from .logs.commits import LogLake
from .logs.upkeep import remove_file
from .patterns import as_pattern, composed
from .sources import Source
from .walking import Spellings


def remove_source(store: Store, source: Location, *, force: bool, dry_run: bool = False) -> tuple[bool, int]:
    """Whether it was part of a log, and how many episodes went or changed. The file need not exist."""
    load_manifest(store)  # It must be a lake.
    with LogLake(store) as lake:
        logged = lake.attempt(lambda: {v.place: v.name for log in lake.logs() for v in log.versions})
        place = _place(os.fspath(source), logged | lake.attempt(lambda: _names_by_place(lake)), store)
        if place in logged:
            return True, lake.attempt(lambda: remove_file(lake, place, force=force, dry_run=dry_run))
        contents = [content for content, stored in lake.index.sources(lake.manifest).items() if stored.place == place]
        ids = lake.index.of_contents(lake.manifest, contents)
    if not dry_run:
        with Transaction(store) as transaction:
            transaction.commit(lambda manifest: deletion(transaction.stage, manifest, lake.index, ids, force=force))
    return False, len(ids)


def _names_by_place(lake: LogLake) -> dict[str, str]:
    names: dict[str, str] = {}
    for segment in lake.manifest.segments.values():
        places = read_table(lake.store, segment.details, ["place"])
        if places.num_columns:
            sources = read_table(lake.store, segment.episodes, ["source"])["source"]
            names |= zip(places["place"].to_pylist(), sources.to_pylist(), strict=True)
    return {place: name for place, name in names.items() if place}


def _place(path: str, names: dict[str, str], store: Store) -> str:
    """By the path from which it was ingested, or else by its name in the lake."""
    folder, key = holder_of(path if is_url(path) else Spellings().of(os.path.abspath(local_path(path))))
    if (place := Source(folder, key, key, 0).place) in names:
        return place
    found = [place for place, name in names.items() if composed(f"/{name}").endswith(as_pattern(f"/{as_text(path)}"))]
    if not found:
        raise DataError(
            f"{store.root}: {unknown_name('source', path, sorted(set(names.values())))} Nothing was removed."
        )
    if len(found) > 1:
        raise DataError(
            f"{store.root} has {len(found)} files named {path!r}, so nothing was removed. Give the path from which the "
            "one was ingested."
        )
    return found[0]
