"""What the status beside a reading says of it, in the words and codes of building and process systems."""

import re
from collections.abc import Collection

from .words import words_of

IN_CELL = r"(?s)^(?P<rest>.*?)\s*(?P<status>\{[\w, ]*\}(?: @ \w+)?)$"
"""As Niagara writes one after a value. A pattern for both `re` and Arrow."""

# Niagara's flags; the severities of OPC; the reliabilities of BACnet and Metasys; Siemens's states; PI's; German ones.
_BAD = re.compile(
    r"\b(bad|uncertain|questionable|suspect|fault\w*|down|stale|disabled|null|hidden|unreliable|invalid|missing|"
    r"error|err|fail\w*|offline|off line|timeout|unavailable|disconnected|ood|odsb|pdsb|shorted|open( loop)?|"
    r"(over|under|out of) ?(range|service)|comm\w* (loss|lost)|data loss|no (sensor|output|input|data|comm\w*)|"
    r"not (ok|good|valid|reliable|connected)|fehler\w*|störung|gestört|ungültig|schlecht)\b"
)
_GOOD = re.compile(
    r"good\b.*|ok(ay)?|reliable|normal|valid|online|none|gut|gültig|"
    r"((un)?acked |in |high |low )*(alarm|warning)|(operator |local )?overrid(e|den)|manual|hand|auto"
)
_NO_FAULT = re.compile(r"no (fault|error)s?( detected)?")
_SIEMENS = {"-n-": False, "*a*": False, "*f*": True}
_DA_GOOD = range(192, 220)  # In OPC DA, lower codes are bad or uncertain.
_UA_UNCERTAIN = 1 << 30  # In OPC UA, 0 is good, and this and all above it is not.


def is_bad(status: str, others: Collection[str] = ()) -> bool | None:
    """None if it is not known. A code means what the `others` of its log show it to."""
    if (code := _code(status)) is not None:
        return _is_bad_code(code, [other for other in map(_code, others) if other is not None])
    if (mark := next(iter(status.lower().split()), "")) in _SIEMENS:
        return _SIEMENS[mark]
    words = words_of(status)
    if not words or _NO_FAULT.fullmatch(words):
        return False
    if _BAD.search(words):
        return True
    # Niagara's other flags, such as {start} and {unackedAlarm}, leave the value real.
    return False if status.startswith("{") or _GOOD.fullmatch(words) else None


def status_key(status: str) -> str:
    """Under which the option `values` says what it means."""
    return f"status {status}"


def _code(status: str) -> int | None:
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", status):
        return int(status, 16)
    return int(status.partition(".")[0]) if re.fullmatch(r"-?\d{1,18}(\.0*)?", status) else None


def _is_bad_code(code: int, others: list[int]) -> bool | None:
    if abs(code) >= _UA_UNCERTAIN:
        return True
    if code in _DA_GOOD or any(other in _DA_GOOD for other in others):
        return code not in _DA_GOOD
    return False if code == 0 and all(not other or abs(other) >= _UA_UNCERTAIN for other in others) else None
