"""RLDS datasets: TFRecord shards with an episode a record, whose shapes and types features.json gives."""

import itertools
import json
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.errors import DataError, counted
from ..arrays import EXTRA_PREFIX, Array, Arrays, NotTrajectoriesError, as_text, whole
from ..options import Limits, Options
from ..questions import Answer, Question, as_flags
from ..reading import Reading
from .attributes import as_labels
from .base import Companions, Flaw, Format
from .images import add_frames
from .metadata import read_metadata
from .tfrecords import examples

FEATURES, INFO = "features.json", "dataset_info.json"

_SHARD = re.compile(r"(?:.*-(?P<split>\w+)|.*)\.tfrecords?(?:-(?P<number>\d+)-of-(?P<of>\d+))?(?:\.gz)?")
_STEPS = "steps/"
_CHANCE = 0.01


@dataclass(frozen=True)
class _Feature:
    """`shape` is that of one step, with -1 for an axis that varies."""

    dtype: str
    shape: tuple[int, ...] = ()
    encoding: str = "none"


def read(path: Path, options: Options, reading: Reading) -> Iterator[Arrays | Flaw]:
    records = examples(path, options.limits)
    first = list(itertools.islice(records, 1))
    shard = _SHARD.fullmatch(path.name)
    listed = _listed_episodes(path, shard, reading) if shard else None
    if not first and listed != 0:
        raise DataError("the file is empty. Copy it again, or delete it.")
    if not first or not any(name.startswith(_STEPS) for name in first[0]):
        raise NotTrajectoriesError("it is a TFRecord file, but holds no RLDS episodes, which have `steps`.")
    reading.kind = tuple(sorted(first[0]))
    features: dict[str, _Feature] = {}
    if path.with_name(FEATURES).is_file():
        features = dict(_features(read_metadata(path.with_name(FEATURES)), "", options.limits))
        reading.fate(FEATURES, "the shapes and types of the arrays")
    else:
        reading.notes.add(f"there is no {FEATURES} beside it, so each array is read as a vector a step")
    is_step = options.rules.last_row_is_step
    if is_step is None and options.guess:
        is_step = _last_rows_are_steps(examples(path, options.limits), reading)
        reading.decide(last_row_is_step=is_step)
    count = 0
    for record in itertools.chain(first, records):
        arrays, count = _episode(record, features, options), count + 1
        if is_step is False:
            _keep_final_observation(arrays, reading)
        elif f"{_STEPS}is_last" in record:
            reading.notes.add("each episode's last row is a step, though the standard has only an observation there")
        if shard and shard["split"]:
            arrays.labels.setdefault("split", shard["split"])
        yield arrays
    if listed not in (None, count):
        yield Flaw(f"it holds {counted(count, 'episode')}, but {INFO} counts {listed:,}. Copy it again.")


def _listed_episodes(path: Path, shard: re.Match[str], reading: Reading) -> int | None:
    if not (shard["of"] and path.with_name(INFO).is_file()):
        return None
    reading.fate(INFO, "the number of episodes in each shard, which was checked")
    lengths = read_metadata(path.with_name(INFO), _shard_lengths).get(shard["split"], [])
    return lengths[int(shard["number"])] if len(lengths) == int(shard["of"]) > int(shard["number"]) else None


def _shard_lengths(content: bytes) -> dict[str, list[int]]:
    return {s.get("name"): list(map(int, s.get("shardLengths", ()))) for s in json.loads(content).get("splits", ())}


def _features(node: dict[str, Any], name: str, limits: Limits) -> Iterator[tuple[str, _Feature]]:
    """Newer files are protobuf's JSON, as in {"tensor": {...}}; older ones have {"type": ..., "content": ...}."""
    limits.check_nesting(name.count("/"))
    kind = str(node.get("pythonClassName") or node.get("type")).rpartition(".")[2]
    content = next((node[key] for key in node if key not in ("pythonClassName", "type", "description")), {})
    if kind == "FeaturesDict":
        for key, inner in (content.get("features", {}) if "featuresDict" in node else content).items():
            yield from _features(inner, f"{name}/{key}".lstrip("/"), limits)
    elif "feature" in content:
        for inner_name, inner in _features(content["feature"], name, limits):
            yield inner_name, inner if name == "steps" else _Feature("nested")
    elif kind in ("Text", "ClassLabel"):
        yield name, _Feature("string" if kind == "Text" else "int64")
    else:
        shape = content.get("shape") or ()
        sizes = tuple(
            -1 if size is None else int(size)
            for size in (shape.get("dimensions", ()) if isinstance(shape, dict) else shape)
        )
        yield (
            name,
            _Feature(
                content.get("dtype", "nested"), sizes, "image" if kind == "Image" else content.get("encoding") or "none"
            ),
        )


def _episode(record: dict[str, Any], features: dict[str, _Feature], options: Options) -> Arrays:
    stepwise = {name: values for name, values in sorted(record.items()) if name.startswith(_STEPS)}
    count = _step_count(stepwise)
    arrays = Arrays({}, extent="whole")
    for name, values in stepwise.items():
        key = name.removeprefix(_STEPS)
        try:
            # A feature whose shape varies is stored in parts, under names that the description lacks.
            feature = features.get(name, _Feature("nested")) if features else _guessed(key, values, count)
            array = _array(key, values, feature, count, options.limits)
        except DataError as error:
            arrays.unreadable[key] = str(error)
            continue
        # An instruction often lies among the observations.
        arrays.fields[EXTRA_PREFIX + key.rpartition("/")[2] if array.dtype == object else key] = array
    described = {}
    for name, values in sorted(record.items()):
        if name not in stepwise:
            is_flag = features.get(name, _Feature("")).dtype == "bool"
            value = np.array(values, bool if is_flag else object if isinstance(values, list) else None)
            described[name.removeprefix("episode_metadata/").replace("/", "_")] = value
    arrays.labels, arrays.notes = as_labels(described)
    return arrays


def _step_count(stepwise: dict[str, Any]) -> int:
    for name in ("is_first", "is_last", "is_terminal", "discount", "reward"):
        if len(values := stepwise.get(_STEPS + name, ())):
            return len(values)
    if not any(map(len, stepwise.values())):
        raise DataError("an episode has no steps. Write the dataset again without it.")
    raise DataError("its steps have neither `is_first` nor `reward`, so they cannot be counted. Write them with one.")


def _guessed(name: str, values: Any, count: int) -> _Feature:
    if not isinstance(values, list):
        return _Feature("bool" if name.startswith("is_") else values.dtype.name, () if len(values) == count else (-1,))
    if values and values[0].startswith((b"\x89PNG", b"\xff\xd8\xff")):
        return _Feature("uint8", (), "image")
    if any(b"\0" in value for value in values):
        raise DataError(f"holds bytes of unknown type. Put the dataset's {FEATURES} beside the file.")
    return _Feature("string")


def _array(name: str, values: Any, feature: _Feature, count: int, limits: Limits) -> Array:
    if feature.dtype == "nested" or feature.shape.count(-1) > (3 if feature.encoding == "image" else 1):
        raise DataError(f"differs in shape from step to step. Leave it out: {as_flags({'keys': {'ignore': name}})}")
    if feature.dtype in ("string", "object"):
        return np.array([as_text(value) for value in values], object)
    if feature.encoding == "image":
        add_frames(decoded := Arrays({}), name, values, limits)
        if decoded.unreadable:
            raise DataError(decoded.unreadable[name])
        frames = decoded.fields[name]
        # A depth map of float32 is stored as the four channels of a PNG.
        return np.ascontiguousarray(frames).view("<f4") if feature.dtype == "float32" else frames
    if feature.encoding != "none":
        most = math.prod(feature.shape) * 8 if -1 not in feature.shape else limits.decoded_bytes // count
        limits.check_bytes(most * count // 8)
        parts = (
            (zlib.decompressobj().decompress(part, most + 1) for part in values)
            if feature.encoding == "zlib"
            else values
        )
        values = np.frombuffer(b"".join(parts), feature.dtype)
    try:
        return np.asarray(values).astype(feature.dtype).reshape(count, *feature.shape)
    except (ValueError, TypeError):
        raise DataError(f"does not hold {count:,} steps of shape {list(feature.shape)}. Check {FEATURES}.") from None


def _last_rows_are_steps(records: Iterable[dict[str, Any]], reading: Reading) -> bool:
    """By the standard, the row marked `is_last` only holds the final observation. Many robots' datasets act in it."""
    seen = Counter[str]()
    for record in records:
        seen.update(_blank_rows(record))
    seen = reading.count("last rows", seen)
    if seen["blank last"] == seen["episodes"]:
        # A robot that idles at the end has blank rows before the last one too.
        chance = max((seen["blank"] + 1) / (seen["rows"] + 2), seen["blank before last"] / seen["episodes"])
        if chance ** seen["episodes"] >= _CHANCE:
            seen = reading.of_kind("last rows")
        if seen["blank last"] == seen["episodes"]:
            return False
    if seen["unrewarded last"] == seen["episodes"] and seen["unrewarded"] == 0 and seen["rows"] * _CHANCE >= 1:
        raise Question(
            "each episode's last row has an action, but it alone has no reward.",
            [
                Answer("it only holds the final observation", rules={"last_row_is_step": False}),
                Answer("it is a step", rules={"last_row_is_step": True}),
            ],
        )
    return True


def _blank_rows(record: dict[str, Any]) -> dict[str, int]:
    """Counts of the rows whose action and reward are zero, and of those whose reward is."""
    is_last = record.get(f"{_STEPS}is_last", ())
    if len(is_last) < 2 or not is_last[-1]:
        return {"episodes": 1}

    def zeros(pattern: str) -> NDArray[np.bool_]:
        blank = np.ones(len(is_last), bool)
        for name, values in record.items():
            if re.fullmatch(pattern, name):
                if isinstance(values, list) or len(values) % len(blank):
                    return np.zeros_like(blank)
                blank &= ~values.reshape(len(blank), -1).any(axis=1)
        return blank

    unrewarded = zeros("steps/reward(/.*)?")
    blank = unrewarded & zeros("steps/action(/.*)?")
    counts = {"blank": blank[:-1].sum(), "blank before last": blank[-2], "blank last": blank[-1]}
    counts |= {"unrewarded": unrewarded[:-1].sum(), "unrewarded last": unrewarded[-1]}
    return {"episodes": 1, "rows": len(blank) - 1} | {name: int(count) for name, count in counts.items()}


def _keep_final_observation(arrays: Arrays, reading: Reading) -> None:
    """The flags of the last row then say how the last step ended."""
    observations = reading.naming.roles_if_any([*arrays.fields, *arrays.unreadable]).obs.values()
    for name, array in arrays.fields.items():
        if name not in observations:
            arrays.fields[name] = whole(array)[1:] if name in ("is_last", "is_terminal") else whole(array)[:-1]
    reading.notes.add("each episode's last row is its final observation, and no step")


def _recognise(path: Path) -> bool:
    return _SHARD.fullmatch(path.name) is not None and not path.is_dir()


def _companions(path: Path) -> Companions:
    return Companions(context=[path.with_name(FEATURES), path.with_name(INFO)])


def _promised(path: Path) -> Iterator[tuple[Path, str]]:
    """Each shard vouches for the first and the next, so a gap is named once. A whole split may be left behind."""
    if (shard := _SHARD.fullmatch(path.name)) and shard["of"]:
        total, (start, stop) = int(shard["of"]), shard.span("number")
        for number in {0, (int(shard["number"]) + 1) % max(total, 1)}:
            name = f"{path.name[:start]}{number:0{stop - start}d}{path.name[stop:]}"
            yield path.with_name(name), f"it is missing, of {total:,} shards. Copy or download the whole dataset."


FORMAT = Format("rlds", _recognise, read, companions=_companions, promised=_promised)
