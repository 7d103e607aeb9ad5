"""Episode ids: a key for the content that an episode came from, and its position there."""

import pyarrow as pa
import pyarrow.compute as pc

_CONTENT_DIGITS = 20
_POSITION_DIGITS = 8


def content_key(sha256: str) -> str:
    """What the ids of one source have in common. The letter keeps readers from taking an id for a number."""
    return f"e{sha256[:_CONTENT_DIGITS]}"


def episode_id(content: str, position: int) -> str:
    """The padding keeps a file's episodes in order."""
    return f"{content}-{position:0{_POSITION_DIGITS}d}"


def split_id(name: str) -> tuple[str, int]:
    content, _, position = name.rpartition("-")
    return content, int(position) if position.isdecimal() else 0


def content_keys(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.call_function("utf8_slice_codeunits", [ids], pc.SliceOptions(0, -1 - _POSITION_DIGITS))
