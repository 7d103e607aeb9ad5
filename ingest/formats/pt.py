"""What torch.save writes: a zip archive of a pickle and its tensors' bytes. torch itself is not needed."""

import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.errors import DataError
from ..arrays import Arrays, NotTrajectoriesError, Unreadable
from ..options import Options
from ..reading import Reading
from .base import Format, suffixed
from .compressed import ZIP, first_bytes
from .pickles import check_contents, refuse_object
from .unpickle import Refused, unpickle

PICKLE_NAME = "/data.pkl"
OLD_FORMAT = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"

_TYPES = {"Float": "f4", "Double": "f8", "Half": "f2", "Bool": "?", "Byte": "u1", "Char": "i1", "Short": "i2"}
_TYPES |= {"Int": "i4", "Long": "i8", "uint16": "u2", "uint32": "u4", "uint64": "u8", "BFloat16": "f4"}


def read(path: Path, options: Options, reading: Reading) -> Iterator[list[Arrays]]:
    if first_bytes(path).startswith(OLD_FORMAT):
        raise DataError("it is in the format of torch before 1.6. Load it, and save it again with torch.save.")
    with zipfile.ZipFile(path) as archive:
        # First with zeros that take no memory, so that a model's checkpoint is passed over unread.
        outline = _load(archive, options, with_values=False)
        if isinstance(outline, Refused):
            refuse_object(outline)
        if isinstance(outline, list):
            check_contents(outline, options)
        reading.naming.screened(outline, options)
        yield reading.naming.screened(_load(archive, options, with_values=True), options)


def _load(archive: zipfile.ZipFile, options: Options, *, with_values: bool) -> Any:
    names = archive.namelist()
    folder = min((name for name in names if name.endswith(PICKLE_NAME)), key=len).removesuffix(PICKLE_NAME)
    if f"{folder}/constants.pkl" in names:
        raise NotTrajectoriesError("it is a TorchScript model, not steps.")
    options.limits.check_bytes(sum(member.file_size for member in archive.infolist()))
    order = ">" if f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") == b"big" else "<"

    @cache
    def storage(key: str, kind: str) -> NDArray[Any]:
        content = archive.read(f"{folder}/data/{key}")
        if kind == "BFloat16":  # The upper half of a float32.
            return (np.frombuffer(content, f"{order}u2").astype(np.uint32) << 16).view(np.float32)
        return np.frombuffer(content, order + _TYPES[kind])

    def make_tensor(name: str, key: str, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        kind = name.removeprefix("torch.").removesuffix("Storage")
        if kind not in _TYPES:
            return Unreadable(f"is a tensor of type {kind}. Convert it to float32.")
        if not with_values:
            return np.broadcast_to(np.zeros((), _TYPES[kind]), shape)
        values = storage(key, kind)
        # The constructor checks that the view lies within its storage.
        return np.ndarray(shape, values.dtype, values, offset * values.itemsize, [s * values.itemsize for s in strides])

    return unpickle(archive.read(folder + PICKLE_NAME), options.limits, make_tensor)


FORMAT = Format("torch", suffixed(".pt", ".pth"), read, signatures=(*ZIP, OLD_FORMAT))
