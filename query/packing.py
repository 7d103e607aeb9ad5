"""MessagePack, as far as polars writes it. A controller reads expressions with no package beside polars and NumPy.

Neither direction recurses, since a sum of hundreds of columns is as deep as it is long.
"""

import struct
from itertools import chain
from typing import Any

_DEEPEST = 1000  # Polars itself reads 1,024 levels.
_WIDE_INTEGER = 16  # Its bytes.
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = {0xCA + place: struct.Struct(f">{code}") for place, code in enumerate("fdBHIQbhiq")}
_COUNTED = {
    first + place: (kind, width)
    for kind, first, widths in (
        (bytes, 0xC4, (1, 2, 4)),
        (str, 0xD9, (1, 2, 4)),
        (list, 0xDC, (2, 4)),
        (dict, 0xDE, (2, 4)),
    )
    for place, width in enumerate(widths)
}
_WIDEST = {kind: bytes([mark]) for mark, (kind, width) in _COUNTED.items() if width == 4}


def unpacked(content: bytes) -> Any:
    """As dicts, lists, text, bytes and numbers. A ValueError for anything else."""
    try:
        return _unpacked(content)
    except (IndexError, KeyError, TypeError, struct.error) as error:
        raise ValueError(f"not MessagePack ({error!r})") from None


def _unpacked(content: bytes) -> Any:
    items, wanted, is_dict, outer, at = list[Any](), 1, False, [], 0
    while True:
        if len(items) == wanted:
            if not outer:
                return items[0]
            value = dict(zip(items[::2], items[1::2], strict=True)) if is_dict else items
            items, wanted, is_dict = outer.pop()
            items.append(value)
            continue
        mark, at = content[at], at + 1
        if 0x80 <= mark < 0xC0:
            kind, count = (str, mark & 31) if mark >= 0xA0 else (list if mark >= 0x90 else dict, mark & 15)
        elif mark in _COUNTED:
            kind, width = _COUNTED[mark]
            count, at = int.from_bytes(content[at : at + width]), at + width
        elif mark in _NUMBERS:
            items += _NUMBERS[mark].unpack_from(content, at)
            at += _NUMBERS[mark].size
            continue
        else:
            items.append(mark if mark < 0x80 else mark - 256 if mark >= 0xE0 else _CONSTANTS[mark])
            continue
        if kind is str or kind is bytes:
            items.append(content[at : at + count].decode() if kind is str else content[at : at + count])
            at += count
        elif len(outer) < _DEEPEST:
            outer.append((items, wanted, is_dict))
            items, wanted, is_dict = [], 2 * count if kind is dict else count, kind is dict
        else:
            raise ValueError("too deeply nested")


def packed(tree: Any) -> bytes:
    """In the widest forms. Only for a 128-bit integer does polars insist on a short one."""
    parts, pending = [], [iter([tree])]
    while pending:
        for value in pending[-1]:
            if (kind := type(value)) is bytes and len(value) == _WIDE_INTEGER:
                parts += b"\xc4", bytes([_WIDE_INTEGER]), value
            elif kind is str or kind is bytes:
                content = value.encode() if kind is str else value
                parts += _WIDEST[kind], len(content).to_bytes(4), content
            elif kind is dict or kind is list:
                parts += _WIDEST[kind], len(value).to_bytes(4)
                pending.append(chain.from_iterable(value.items()) if kind is dict else iter(value))
                break
            elif value is None or kind is bool:
                parts.append(b"\xc0" if value is None else b"\xc3" if value else b"\xc2")
            else:
                mark = 0xCB if kind is float else 0xD3 if value < 0 else 0xCF
                parts += bytes([mark]), _NUMBERS[mark].pack(value)
        else:
            pending.pop()
        if len(pending) > _DEEPEST:
            raise ValueError("too deeply nested")
    return b"".join(parts)
