"""Text files: their size and longest line, and the encoding that turns their bytes into text."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from ...schema.errors import DataError
from ..options import Limits, Options
from .compressed import open_bytes, pieces

# A header is a few words, which tell chardet little, so its confidence is weighed by how usual each encoding is.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WEIGHTS = dict.fromkeys(_UNICODE, 10.0) | {"cp1252": 1, "cp1250": 0.75, "cp1251": 0.5, "cp932": 3, "gb18030": 1}
_WEIGHTS |= dict.fromkeys(("cp949", "big5hkscs", "cp1253", "cp1254"), 0.25)
_HEAD_START = {"cp1252": 0.01}
_SAMPLED_PIECES = 4
# Alone, the signs of m³, m², °C and µg say nothing of a language, yet each is a letter in some other encoding.
_UNIT_SIGN = re.compile(rb"(?<![\x80-\xff])(?:(?<=m)[\xb2\xb3](?![a-z])|[\xa0\xb0\xb5])(?![\x80-\xff])")
_CELL_END = re.compile(rb"[,;\t\r\n]")


@dataclass(frozen=True)
class TextFile:
    path: Path
    limits: Limits
    encoding: str
    longest_line: int
    """In bytes. Lines shorter than a piece of the file are not measured."""
    has_quotes: bool
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Line endings are left as they are."""
        with ExitStack() as stack:
            try:
                yield io.TextIOWrapper(open_bytes(self.path, self.limits, stack), self.encoding, newline="")
            except UnicodeError:
                raise DataError(
                    f"it is not {self.encoding} text throughout. Name its encoding, as in --encoding cp1252 "
                    "(encoding=...), or save it as UTF-8."
                ) from None


def measure_text(path: Path, options: Options, line_bytes: int) -> TextFile:
    """Goes through the file once in constant memory, so that one past a limit is refused before it is parsed."""
    longest, line, has_quotes, rest = 0, 0, False, b""
    sample: list[bytes] = []
    with ExitStack() as stack:
        for piece in pieces(open_bytes(path, options.limits, stack), options.limits):
            breaks = [found for end in b"\n\r" if (found := piece.find(end)) >= 0]
            longest = max(longest, line + min(breaks, default=len(piece)))
            line = len(piece) - 1 - max(map(piece.rfind, b"\n\r")) + (0 if breaks else line)
            if longest > line_bytes:
                raise DataError(
                    f"it has a line longer than the limit of {line_bytes:,} bytes. Write each step on a line of its "
                    "own, or store the steps as npz or Parquet."
                )
            has_quotes = has_quotes or b'"' in piece
            if len(sample) < _SAMPLED_PIECES:
                # Cut between cells, never within a character.
                cut = max(map(piece.rfind, b",;\t\r\n")) + 1 or len(piece)
                sample += _foreign_cells(rest, piece, cut)
                rest = piece[cut:]
    sample += _foreign_cells(b"", rest, len(rest)) if len(sample) < _SAMPLED_PIECES else []
    if options.encoding or not sample:
        return TextFile(path, options.limits, options.encoding or "utf-8", longest, has_quotes)
    encoding, warnings = _likeliest_encoding(b" ".join(sample) + b"\n")
    notes = [] if encoding in _UNICODE else [f"the text was read as {encoding}"]
    return TextFile(path, options.limits, encoding, longest, has_quotes, notes, warnings)


def _foreign_cells(before: bytes, piece: bytes, cut: int) -> list[bytes]:
    """The cells that are not ASCII, as one item. Among the digits of a whole table they would be drowned."""
    if b"\0" in piece:
        return [before + piece]
    if before.isascii() and piece.isascii():
        return []
    cells = [cell for cell in dict.fromkeys(_CELL_END.split(before + piece[:cut])) if not cell.isascii()]
    return [b" ".join(cells)] if cells else []


def _likeliest_encoding(sample: bytes) -> tuple[str, list[str]]:
    """The encoding, and a warning if another is nearly as likely and spells the words otherwise."""
    import chardet  # Slow to import, and ASCII files never need it.

    spelt = (word + b" " for word in _UNIT_SIGN.sub(b" ", sample).split() if not word.isascii())
    worded = sample if b"\0" in sample else b"".join(spelt)
    guesses = chardet.detect_all(
        worded, empty_input_encoding="cp1252", ignore_threshold=True, include_encodings=_WEIGHTS, compat_names=False
    )
    confidence = {name: guess["confidence"] for guess in guesses if (name := guess["encoding"])}
    if not confidence:
        raise DataError("it is not text: it has NUL bytes. Save it as UTF-8 CSV, or name its format with --format.")
    confidence = dict.fromkeys(_HEAD_START, 0.0) | confidence
    best = max(confidence, key=lambda name: confidence[name] * _WEIGHTS.get(name, 1) + _HEAD_START.get(name, 0))
    words = sample.decode(best, "replace").split()
    if best in _UNICODE or not re.search(r"[^\W\x00-\xbf]", "".join(words)):  # Signs such as ° and ³ are no letters.
        return best, []
    for rival in (name for name in confidence if confidence[name] > confidence[best] / 2):
        for ours, theirs in zip(words, sample.decode(rival, "replace").split(), strict=False):
            if ours != theirs:
                return best, [
                    f"the text was read as {best}, giving {ours[:40]!r}, but may be {rival}, giving {theirs[:40]!r}. "
                    f"Name the right one: --encoding {best} (encoding={best!r})"
                ]
    return best, []
