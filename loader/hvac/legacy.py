"""The ids and action range of the old npz loader, faults included, for models that were trained on it."""

import hashlib
import re

VOCAB_SIZE = 512
NUM_ZONES = 32
ACTION_RANGE = (15.0, 30.0)

# Substrings, tried in this order.
_CODES = (
    (10, "temp t_in"),
    (11, "humidity rh"),
    (12, "co2 ppm"),
    (13, "power energy kw"),
    (14, "occ people"),
    (15, "solar rad"),
    (16, "outdoor site environment"),
    (17, "pressure"),
    (18, "flow"),
    (19, "fan speed"),
    (10, "setpoint stpt"),
    (11, "damper position"),
    (12, "valve"),
)
_FIRST_ID = {"obs": 2, "action": 300}
_NUMBERED = (
    re.compile(r"\b(?:zone|zn|z)\b[\s_-]*(\d+)\b"),
    re.compile(r"(?:core|perim(?:eter)?)[\s_-]*(?:zn[\s_-]*)?(\d+)\b"),
)


def token_ids(role: str, key: str) -> tuple[int, int]:
    """(feature id, zone id). What the rules do not cover is placed by a hash of the name."""
    name = key.lower()
    digest = int.from_bytes(hashlib.md5(name.encode(), usedforsecurity=False).digest())
    codes = (code for code, fragments in _CODES if any(fragment in name for fragment in fragments.split()))
    numbers = (int(match[1]) for pattern in _NUMBERED if (match := pattern.search(name)))
    zone = next(numbers, 1 + digest % (NUM_ZONES - 1))
    return _FIRST_ID[role] + next(codes, 50 + digest % 50), min(zone, NUM_ZONES - 1)
