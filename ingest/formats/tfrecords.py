"""TFRecord files of tf.train.Example messages, read with protobuf alone."""

import struct
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.errors import DataError, require
from ..options import Limits
from .compressed import open_bytes

_FRAME = struct.Struct("<QI")
_LARGEST_MESSAGE = 2**31


def examples(path: Path, limits: Limits) -> Iterator[dict[str, Any]]:
    """Each record's features: a flat array of float32 or int64, or a list of bytes."""
    example, size = _example_class(), 0
    with ExitStack() as stack:
        file = open_bytes(path, limits, stack)
        while frame := file.read(_FRAME.size):
            if len(frame) < _FRAME.size or _FRAME.unpack(frame)[1] != _checksum(frame[:8]):
                raise DataError("it is truncated, damaged or not a TFRecord file. Copy it again.")
            length = _FRAME.unpack(frame)[0]
            size += length
            limits.check_bytes(size)
            record = file.read(length) if length < _LARGEST_MESSAGE else b""
            if len(record) != length or file.read(4) != struct.pack("<I", _checksum(record)):
                raise DataError("it is truncated or damaged: a record fails its checksum. Copy it again.")
            yield {entry.key: _values(entry.value) for entry in example.FromString(record).features.feature}


def _checksum(content: bytes) -> int:
    crc = require("google_crc32c", "rlds", "Reading RLDS").value(content)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _values(feature: Any) -> Any:
    if feature.HasField("floats"):
        return np.array(feature.floats.value, np.float32)
    return np.array(feature.integers.value, np.int64) if feature.HasField("integers") else list(feature.texts.value)


@cache
def _example_class() -> Any:
    """Described here, so that neither TensorFlow nor code generated for one version of protobuf is needed."""
    descriptors, pools, factory = (
        require(f"google.protobuf.{module}", "rlds", "Reading RLDS")
        for module in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    messages = {
        "Texts": ["*bytes value"],
        "Floats": ["*float value"],
        "Integers": ["*int64 value"],
        "Feature": ["Texts texts", "Floats floats", "Integers integers"],
        "Entry": ["string key", "Feature value"],
        "Features": ["*Entry feature"],
        "Example": ["Features features"],
    }
    file = descriptors.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (kind, field) in enumerate(map(str.split, fields), 1):
            label, kind = "LABEL_REPEATED" if kind.startswith("*") else "LABEL_OPTIONAL", kind.lstrip("*")
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            )
            message.field.add(name=field, number=number, label=label, **typed)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
