"""The folders of partitions, named so that a lake can be copied between Linux, macOS and Windows."""

import functools
import re
from collections.abc import Sequence
from urllib.parse import quote

from ..errors import DataError
from ..storage import Store
from .manifest import Segment

_LONGEST_FOLDER_NAME = 255


def partition_folder(name: str, value: object) -> str:
    if value is None or value == "":
        raise DataError(f"the lake is partitioned by {name!r}, but there is no such label. Give it with --labels.")
    # Windows drops a dot at the end, and takes con.x or aux.x for a device.
    folder = re.sub(r"(?i)(^(?:con|prn|aux|nul|com\d|lpt\d)|(?=\.$))\.", r"\1%2E", f"{_quoted(name)}={_quoted(value)}")
    if len(folder) > _LONGEST_FOLDER_NAME:
        raise DataError(f"the value of {name!r} is too long for a folder name. Partition by a shorter label.")
    return folder


def _quoted(value: object) -> str:
    return quote(str(value), safe="")


def kept_apart(store: Store, segments: Sequence[Segment]) -> tuple[Segment, ...]:
    """New segments, in folders that differ from all others by more than letter case.

    Windows and macOS would make one folder of `Office` and `office`, where Linux could not find the files again.
    """
    if store.is_remote or not any(segment.partition for segment in segments):
        return tuple(segments)

    @functools.cache
    def spellings(parent: str) -> dict[str, str]:
        return {name.lower(): name for name in store.names(parent)}

    def placed(segment: Segment) -> Segment:
        top, layout, *names, file = segment.steps.path.split("/")
        folder = f"{top}/{layout}"
        for name in names:
            is_taken = spellings(folder).setdefault(name.lower(), name) != name
            folder += f"/{_caseless(name) if is_taken else name}"
        if (path := f"{folder}/{file}") == segment.steps.path or not store.exists(segment.steps.staged):
            return segment
        return segment._replace(steps=segment.steps._replace(path=path))

    return tuple(map(placed, segments))


def _caseless(folder: str) -> str:
    """With the value's capitals and first letter percent-encoded too, so that it decodes to the same value."""
    name, _, value = folder.partition("=")
    pieces = re.findall(r"%..|.", value)
    first = next((at for at, piece in enumerate(pieces) if piece.isalpha()), None)
    spelt = (f"%{ord(p):02X}" if at == first or (p.isalpha() and p.isupper()) else p for at, p in enumerate(pieces))
    if len(folder := f"{name}={''.join(spelt)}") > _LONGEST_FOLDER_NAME:
        raise DataError(f"the value of {name!r} is too long for a folder name. Partition by a shorter label.")
    return folder
