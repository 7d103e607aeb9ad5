"""Numbers of bytes, as people write them."""

import re
from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Context, Decimal

_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e\d\d?)?) *(?:([kmgtp])(i?))?b?")


def parse_size(option: str, text: str) -> int:
    """1MB and 1M are 10**6 bytes, and 1MiB is 2**20."""
    if found := _SIZE.fullmatch(text.strip().lower()):
        number, prefix, is_binary = found.groups()
        if size := int(Decimal(number) * (1024 if is_binary else 1000) ** " kmgtp".index(prefix or " ")):
            return size
    raise ValueError(f"{option} must be a size above zero, such as 200GB, 1.5TB or 512MiB, not {text!r}.")


def size_text(size: float, *, up: bool = False) -> str:
    """Three digits and a unit. Rounded `up`, it will do as a limit."""
    rounded = int(Context(3, ROUND_CEILING if up else ROUND_HALF_EVEN).create_decimal(int(size)))
    power = min((len(str(rounded)) - 1) // 3, 4)
    return f"{rounded / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
