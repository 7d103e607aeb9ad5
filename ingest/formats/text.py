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

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WESTERN = "cp1252"
_WESTERN_ODDS = 1.5  # A close call goes to it, since the first release read such files so.
_ENCODINGS = (*_UNICODE, _WESTERN, "cp1250", "cp1251", "cp932", "gb18030")
_SAMPLE_BYTES = 200_000
_BETWEEN_WORDS = re.compile(rb"[,;\s]|(?<![\x80-\xff])_")  # After a high byte, _ may be half of a character.
# Alone, the signs of m³, m², °C and µg say nothing of a language, yet each is a letter in some other encoding.
_UNIT_SIGN = re.compile(rb"(?<![\x80-\xff])(?:(?<=m)[\xb2\xb3](?![a-z])|[\xa0\xb0\xb5])(?![\x80-\xff])")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}")  # Western words do not have three accents in a row.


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
                other = "cp932" if self.encoding == _WESTERN else _WESTERN
                raise DataError(
                    f"it is not {self.encoding} text throughout. Name its encoding, as in --encoding {other} "
                    "(encoding=...), or save it as UTF-8."
                ) from None


def measure_text(path: Path, options: Options, line_bytes: int) -> TextFile:
    """Goes through the file once in constant memory, so that one past a limit is refused before it is parsed."""
    longest, line, has_quotes, sample, rest = 0, 0, False, b"", b""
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
            if len(sample) < _SAMPLE_BYTES:
                cut = max(map(piece.rfind, b",;\t\n\r")) + 1 or len(piece)  # Never within a character.
                sample, rest = sample + _foreign_words(rest + piece[:cut]), piece[cut:]
    sample += _foreign_words(rest) if len(sample) < _SAMPLE_BYTES else b""
    if options.encoding or not sample:
        return TextFile(path, options.limits, options.encoding or "utf-8", longest, has_quotes)
    import chardet  # Slow to import, and ASCII files never need it.

    words = sample if b"\0" in sample else _foreign_words(_UNIT_SIGN.sub(b" ", sample))
    guesses = chardet.detect_all(
        words, ignore_threshold=True, include_encodings=_ENCODINGS, empty_input_encoding=_WESTERN, compat_names=False
    )
    best = max(guesses, key=lambda guess: guess["confidence"] * (_WESTERN_ODDS if guess["encoding"] == _WESTERN else 1))
    if (encoding := best["encoding"]) is None:
        raise DataError("it is not text: it has NUL bytes. Save it as UTF-8 CSV, or name its format with --format.")
    said = [] if encoding in _UNICODE else [f"the text was read as {encoding}, which --encoding (encoding=...) changes"]
    is_western = sample.decode(guesses[0]["encoding"] or encoding, "replace") == sample.decode(_WESTERN, "replace")
    is_clear = is_western and not _NOT_WESTERN.search(sample)
    return TextFile(path, options.limits, encoding, longest, has_quotes, *((said, []) if is_clear else ([], said)))


def _foreign_words(text: bytes) -> bytes:
    """ASCII says nothing about the encoding, and would drown the few other words of a table. These go on as cells."""
    if b"\0" in text:
        return text
    words = () if text.isascii() else dict.fromkeys(_BETWEEN_WORDS.split(text))
    return b"".join(word + b"," for word in words if not word.isascii())
