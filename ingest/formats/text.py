"""Text files: their size and longest line, and the encoding that turns their bytes into text."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from ...schema.errors import DataError
from ..options import Limits, Options
from ..questions import Answer, Question
from .compressed import open_bytes, pieces

_MARKS = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe\0\0": "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_USUAL = ("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "cp950")
_UNMARKED_UNICODE = ("utf-16-le", "utf-16-be")


@dataclass(frozen=True)
class TextFile:
    path: Path
    limits: Limits
    encoding: str
    has_quotes: bool
    is_open: bool
    """Its last line has no line end."""

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Every line end becomes a line feed, so a name of two lines is the same on every system."""
        with ExitStack() as stack:
            yield io.TextIOWrapper(open_bytes(self.path, self.limits, stack), self.encoding)


def measure_text(path: Path, options: Options, line_bytes: int) -> TextFile:
    """Goes through the file once in constant memory, so that one past a limit is refused before it is parsed."""
    line, has_quotes, has_nul, is_ascii, start, end = 0, False, False, True, b"", b""
    with ExitStack() as stack:
        for piece in pieces(open_bytes(path, options.limits, stack), options.limits):
            breaks = [found for found in map(piece.find, b"\n\r") if found >= 0]
            if line + min(breaks, default=len(piece)) > line_bytes:
                raise DataError(
                    f"it has a line longer than the limit of {line_bytes:,} bytes. Write each step on a line of its "
                    "own, or store the steps as npz or Parquet."
                )
            line = len(piece) - 1 - max(map(piece.rfind, b"\n\r")) + (0 if breaks else line)
            has_quotes, has_nul = has_quotes or b'"' in piece, has_nul or b"\0" in piece
            is_ascii, start, end = is_ascii and piece.isascii(), start or piece[:4], piece[-4:]
    is_open = not end.rstrip(b"\0").endswith((b"\n", b"\r"))
    marked = next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None)
    encodings = [marked or options.encoding or "utf-8"]
    # One answer serves a whole folder, and a code page would garble the UTF-8 files in it without any error.
    if re.match(r"cp125|iso8859", codecs.lookup(encodings[0]).name):
        encodings.insert(0, "utf-8")
    for encoding in encodings:
        text = TextFile(path, options.limits, encoding, has_quotes, is_open)
        if (is_ascii and not has_nul and encoding == "utf-8") or _sample(text) is not None:
            return text
    raise _which_encoding(path, options, encodings[-1], () if marked else _UNMARKED_UNICODE if has_nul else _USUAL)


def _sample(text: TextFile) -> str | None:
    """The first words that are not ASCII, or else the first line. None unless all of the file is such text."""
    first, foreign = "", ""
    with suppress(UnicodeError), text.open() as file:
        while lines := file.read(1 << 18):
            if "\0" in lines:
                return None
            first = first or lines[:60].splitlines()[0]
            if not foreign and (found := None if lines.isascii() else re.search(r"[^\0-\x7f]", lines)):
                before = lines[max(found.start() - 40, 0) : found.start()].rpartition("\n")[2]
                foreign = (before + lines[found.start() : found.start() + 30]).partition("\n")[0]
        return foreign or first
    return None


def _which_encoding(path: Path, options: Options, tried: str, usual: tuple[str, ...]) -> DataError:
    samples = {name: _sample(TextFile(path, options.limits, name, False, False)) for name in usual}
    # Read as UTF-16, any bytes give some characters, but no delimiter.
    fitting = {n: text for n, text in samples.items() if text and (n in _USUAL or re.search(r"[,;\t|{\[ ]", text))}
    if answers := [Answer(f"it reads {text!r}", encoding=name) for name, text in fitting.items()]:
        return Question(f"it is not {tried} text. Which encoding is it in? Any other can be named too.", answers)
    if usual == _UNMARKED_UNICODE:
        return DataError("it is not text: it has NUL bytes. Save it as UTF-8 CSV, or name its format with --format.")
    return DataError(f"it is not {tried} text throughout. Save it again, as UTF-8.")
