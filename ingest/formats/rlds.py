"""RLDS datasets: TFRecord shards with an episode a record, whose shapes and types features.json gives."""

import itertools
import json
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.errors import DataError
from ..arrays import EXTRA_PREFIX, Array, Arrays, NotTrajectoriesError, as_text, key_flag, whole
from ..options import Limits, Options
from .attributes import as_labels
from .base import Companions, Format
from .images import decoded_frames
from .screening import looking_into, roles_of
from .tfrecords import examples

FEATURES = "features.json"

_SHARD = re.compile(r"(?:.*-(\w+)|.*)\.tfrecords?(?:-\d+-of-\d+)?(?:\.gz)?")
_STEPS = "steps/"


@dataclass(frozen=True)
class _Feature:
    """`shape` is that of one step, with -1 for an axis that varies."""

    dtype: str
    shape: tuple[int, ...] = ()
    encoding: str = "none"


def read(path: Path, options: Options) -> Iterator[Arrays]:
    records = examples(path, options.limits)
    with looking_into("RLDS"):
        first = list(itertools.islice(records, 1))
        if not first or not any(name.startswith(_STEPS) for name in first[0]):
            raise NotTrajectoriesError("it is a TFRecord file, but holds no RLDS episodes, which have `steps`.")
    is_described = path.with_name(FEATURES).is_file()
    features = (
        dict(_features(json.loads(path.with_name(FEATURES).read_bytes()), "", options.limits)) if is_described else {}
    )
    # Whether a last row is a step is a habit of the whole dataset, so one episode must not decide it.
    has_fillers = all(_ends_in_filler(record) for record in examples(path, options.limits))
    split = (_SHARD.fullmatch(path.name) or [None, None])[1]
    for record in itertools.chain(first, records):
        arrays = _episode(record, features, options)
        if has_fillers:
            _keep_final_observation(arrays, options)
        elif f"{_STEPS}is_last" in record:
            arrays.notes.append("each episode's last row is a step, since not all of them have an action of zeros")
        if not is_described:
            arrays.notes.append(f"there is no {FEATURES} beside it, so each array is read as a vector a step")
        if split:
            arrays.labels.setdefault("split", split)
        yield arrays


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
        raise DataError(f"differs in shape from step to step. Leave it out: {key_flag('ignore', name)}")
    if feature.dtype in ("string", "object"):
        return np.array([as_text(value) for value in values], object)
    if feature.encoding == "image":
        frames = decoded_frames(name, values, limits)
        # A depth map of float32 is stored as the four channels of a PNG.
        return np.ascontiguousarray(whole(frames)).view("<f4") if feature.dtype == "float32" else frames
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


def _ends_in_filler(record: dict[str, Any]) -> bool:
    """By the standard, the row marked `is_last` only holds the final observation. Many robots' datasets act in it."""
    is_last = record.get(f"{_STEPS}is_last", ())
    if len(is_last) < 2 or not is_last[-1]:
        return False
    acted = [values for name, values in record.items() if re.fullmatch(r"steps/(action(/.*)?|reward)", name)]
    return all(not isinstance(values, list) and not values.reshape(len(is_last), -1)[-1].any() for values in acted)


def _keep_final_observation(arrays: Arrays, options: Options) -> None:
    """The flags of the last row then say how the last step ended."""
    observations = roles_of([*arrays.fields, *arrays.unreadable], options).obs.values()
    for name, array in arrays.fields.items():
        if name not in observations:
            arrays.fields[name] = whole(array)[1:] if name in ("is_last", "is_terminal") else whole(array)[:-1]
    arrays.notes.append("each episode's last row, whose action and reward are zero, is its final observation")


def _recognise(path: Path) -> bool:
    return _SHARD.fullmatch(path.name) is not None and not path.is_dir()


def _companions(path: Path) -> Companions:
    return Companions(context=[path.with_name(FEATURES), path.with_name("dataset_info.json")])


FORMAT = Format("rlds", _recognise, read, companions=_companions)
