"""Episode ids: a key for the content that an episode came from, and its position there."""

import hashlib

import pyarrow as pa
import pyarrow.compute as pc

PIECE_SUFFIX = r"\.\d+-\d+(?:\+[0-9a-f]+)*$"
"""What the id of a piece adds to that of its parent: its first step, and the one after its last.

The mark of a variant may follow."""
ZONE_MARK = "@"
"""What comes before a zone's name, which is in lower case, digits and underscores, and before any piece's suffix."""

_CONTENT_DIGITS = 20
_POSITION_DIGITS = 8


def content_key(sha256: str) -> str:
    """What the ids of one source have in common. The letter keeps readers from taking an id for a number."""
    return f"e{sha256[:_CONTENT_DIGITS]}"


def episode_id(content: str, position: int) -> str:
    """The padding keeps a file's episodes in order."""
    return f"{content}-{position:0{_POSITION_DIGITS}d}"


def split_id(name: str) -> tuple[str, int]:
    content, position = name[: -1 - _POSITION_DIGITS], name[-_POSITION_DIGITS:]
    return content, int(position) if position.isdecimal() else 0


def content_keys(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.call_function("utf8_slice_codeunits", [ids], pc.SliceOptions(0, -1 - _POSITION_DIGITS))


def variant_id(name: str, essence: str) -> str:
    """The id of an episode that came from `name` but has other steps, for which `essence` stands.

    The mark sorts before all that an id may go on with, so episodes keep their order.
    """
    return f"{name}+{hashlib.sha256(essence.encode()).hexdigest()[:12]}"
