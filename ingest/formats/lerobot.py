"""LeRobot datasets of versions 2 and 3: Parquet files of steps and videos of them, described by meta/info.json."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...schema.arrays import Indices
from ...schema.errors import DataError, listing
from ..arrays import EXTRA_PREFIX, Array, Arrays, whole
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from ..roles import matching, typed_names
from .base import Companions, Flaw, Format
from .blame import blaming_the_file
from .images import add_frames
from .lerobot_meta import INFO, Meta, load_meta, meta_files, promised
from .lerobot_videos import by_row, episode_frames
from .metadata import count_in
from .parquet import load_parquet
from .tables.steps import add_column, spread_columns

_ROLES = ("episode_index", "frame_index", "next.reward", "next.terminated", "next.truncated", "reward")
_BOOKKEEPING = ("timestamp", "index", "task_index")
_CAMERAS = ("image", "video")
_MEND = "Download it again, or correct meta/."


def read(path: Path, options: Options, reading: Reading) -> Iterator[Arrays | Flaw]:
    """`path` is data/<chunk>/<file>.parquet."""
    root = path.parents[2]
    meta, table = load_meta(root), load_parquet(path, options.limits)
    file = path.relative_to(root).as_posix()
    table = yield from _whole_episodes(table, meta, file)
    table, videos = yield from _with_videos(table, root, meta, file, options)
    reading.fate("meta/", "the names of features, the tasks' texts, and each episode's length, which was checked")
    if not len(table):
        return
    features = meta.info["features"]
    stored = _stored(table, videos, features, options)
    arrays = _with_roles(stored, features, options)
    if "task_index" in stored.fields and meta.tasks:
        indices = whole(stored.fields["task_index"]).reshape(-1).tolist()
        arrays.fields[f"{EXTRA_PREFIX}task"] = np.array([meta.tasks.get(index) for index in indices], object)
    yield arrays


def _whole_episodes(table: pa.Table, meta: Meta, file: str) -> Generator[Flaw, None, pa.Table]:
    """Returns the table without the episodes whose length is not the listed one."""
    if meta.fault:
        yield Flaw(meta.fault)
    if not meta.episodes:
        return table
    listed = meta.files.get(file, [])
    owners, lengths = _owners(table, listed)
    if absent := [index for index in listed if index not in lengths]:
        yield Flaw(f"it lacks episodes that meta/ lists for it: {listing(absent, 5)}. {_MEND}")
    if unlisted := [index for index in lengths if index not in meta.episodes]:
        yield Flaw(f"it holds episodes that meta/ does not list: {listing(unlisted, 5)}. {_MEND}")
    expected = {index: count_in(meta.episodes.get(index), "length") for index in lengths}
    wrong = [index for index, length in lengths.items() if expected[index] not in (0, length)]
    for index in wrong:
        yield Flaw(f"episode {index} has {lengths[index]:,} frames, but meta/ lists {expected[index]:,}. {_MEND}")
    return table.filter(~np.isin(owners, wrong)) if wrong else table


def _numbers(table: pa.Table, name: str) -> Indices:
    return np.ravel(table[name].to_numpy().tolist()) if name in table.column_names else np.zeros(len(table), int)


def _owners(table: pa.Table, listed: list[int]) -> tuple[Indices, dict[int, int]]:
    """Each row's episode, and each episode's length."""
    owners = _numbers(table, "episode_index")
    # Datasets that were merged by hand keep the old numbers inside their files.
    if len(listed) == 1 and len(np.unique(owners)) == 1:
        owners = np.full(len(table), listed[0])
    return owners, dict(zip(*(part.tolist() for part in np.unique(owners, return_counts=True)), strict=True))


def _with_videos(
    table: pa.Table, root: Path, meta: Meta, file: str, options: Options
) -> Generator[Flaw, None, tuple[pa.Table, dict[str, Any]]]:
    """Returns the table without the episodes that lack a frame, and each camera's frames for its rows."""
    names = [name for name in meta.cameras if not matching([name], options.keys.get("ignore", ()))]
    if not (names and len(table)):
        return table, {}
    (owners, lengths), found = _owners(table, meta.episodes_in(file)), {}
    for name in names:
        found[name] = yield from episode_frames(root, meta, name, lengths, options.limits)
    is_whole = np.isin(owners, list(set(lengths).intersection(*found.values())))
    table, owners = table.filter(is_whole), owners[is_whole]
    steps = _numbers(table, "frame_index")
    return table, {name: by_row(frames, owners, steps) for name, frames in found.items() if len(table)}


def _stored(table: pa.Table, videos: dict[str, Any], features: dict[str, Any], options: Options) -> Arrays:
    """The features under their own names."""
    stored = Arrays({})
    for name, column in spread_columns(table, options.limits).items():
        feature, _, part = name.partition("/")
        if (kind := features.get(feature, {}).get("dtype")) not in _CAMERAS:
            add_column(stored, name, column)
        elif (kind, part) == ("image", "bytes"):
            add_frames(stored, feature, column.to_pylist(), options.limits)
    for name, feature in features.items():
        if name in videos:
            stored.fields[name] = videos[name]
        elif feature["dtype"] == "video":
            stored.unreadable[name] = "is ignored."
        elif name not in table.column_names and feature["dtype"] == "image":
            stored.notes.append(f"not ingested: the images {name!r}, which lie outside the data files")
        elif name not in table.column_names and not matching([name], options.keys.get("ignore", ())):
            raise Question(
                f"it lacks the feature {name!r}, which {INFO} lists. {_MEND}",
                [Answer("read it without", keys={"ignore": name})],
            )
    return stored


def _with_roles(stored: Arrays, features: dict[str, Any], options: Options) -> Arrays:
    """Names are kept where they give a feature's role, and all other features are marked as extras."""
    arrays = Arrays({}, is_table=True, rows_are_steps=True, unreadable=stored.unreadable, notes=stored.notes)
    typed, unmarked = typed_names(options.keys), _unmarked_observations(stored, features, options)

    def is_named(*names: str) -> bool:
        return any(matching(names, value) for value in options.keys.values())

    for name, array in stored.fields.items():
        names = features.get(name, {}).get("names")
        if name in unmarked and not is_named(name):
            name = f"observation.{name}"
        # Named outright, a feature must stay the prefix of its columns.
        columns = _named(name, name if name in typed else name.removesuffix(".state"), array, names)
        is_asked_for = is_named(name, *columns)
        # Beside `action`, the features `action.*` are other forms of it. `next.done` stays an extra as well: it does
        # not say whether the episode terminated or ran out of time.
        is_action = name == "action" or (name.startswith("action") and "action" not in stored.fields)
        if is_action or name.startswith("observation") or (is_asked_for and name.startswith("action")):
            arrays.fields |= columns
        else:
            arrays.fields[name if name in _ROLES or is_asked_for else EXTRA_PREFIX + name] = array
    return arrays


def _unmarked_observations(stored: Arrays, features: dict[str, Any], options: Options) -> list[str]:
    """Where no name begins with `observation`, as in openpi's datasets: `state` and the cameras."""
    names = [*stored.fields, *stored.unreadable]
    if any(name.startswith("observation") for name in names) or matching(names, options.keys.get("obs", ())):
        return []
    cameras = [name for name in stored.fields if features.get(name, {}).get("dtype") in _CAMERAS]
    if "state" in stored.fields:
        return ["state", *cameras]
    others = [
        name
        for name, array in stored.fields.items()
        if name not in (*_ROLES, *_BOOKKEEPING) and not name.startswith(("action", "next.")) and array.dtype != object
    ]
    if not others:
        raise DataError("it has no observations but the cameras that were left out.")
    if others == cameras:
        return cameras
    choices = dict.fromkeys(filter(None, (tuple(others), tuple(cameras))))
    raise Question(
        "no feature's name says that it is an observation.",
        [Answer(f"{listing(names)} were observed", keys={"obs": list(names)}) for names in choices],
    )


def _named(name: str, stem: str, array: Array, names: Any) -> dict[str, Array]:
    """A column per feature where the dataset names them: in a list, or in one that is inside a dict or a list."""
    if isinstance(names, dict) and len(names) == 1:
        names = next(iter(names.values()))
    if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
        names = names[0]
    if array.ndim > 2 or not isinstance(names, list):
        return {name: array}
    columns = whole(array).reshape(len(array), -1).T
    if not len(set(map(str, names))) == len(names) == len(columns):
        return {name: array}
    return {f"{stem}/{key}": column for key, column in zip(names, columns, strict=True)}


def _recognise(path: Path) -> bool:
    return path.suffix == ".parquet" and (data := path.parent.parent).name == "data" and (data.parent / INFO).is_file()


def _companions(path: Path) -> Companions:
    root = path.parent.parent.parent
    return Companions(_video_files(path, root), meta_files(root), root / "meta", needs_all_parts=False)


def _video_files(path: Path, root: Path) -> list[Path]:
    try:
        with blaming_the_file("LeRobot"):
            meta, file = load_meta(root), f"data/{path.parent.name}/{path.name}"
            files = (meta.video_file(name, episode) for name in meta.cameras for episode in meta.episodes_in(file))
            return [root / file for file in dict.fromkeys(files) if file]
    except DataError:  # The reader reports it.
        return []


FORMAT = Format("lerobot", _recognise, read, companions=_companions, promised=promised)
