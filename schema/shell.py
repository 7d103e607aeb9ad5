"""Commands as the user's shell needs them."""

import re
import shlex
from collections.abc import Iterable

from . import system


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(_for_windows, words)) if system.IS_WINDOWS_SHELL else shlex.join(words)


def as_meant(word: str) -> str:
    """cmd passes on the single quotes that every other shell removes."""
    is_quoted = system.IS_WINDOWS_SHELL and re.fullmatch(r"'[^']*'", word)
    return word[1:-1] if is_quoted else word


def _for_windows(word: str) -> str:
    """In a form that cmd and PowerShell both pass on unchanged."""
    if re.fullmatch(r"--?[a-z][\w-]*|[\w./][\w./:=+-]*", word):
        return word
    text = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
    # PowerShell takes $20 for a variable unless a quote parts the two, and joins such pieces only after a bare start.
    if re.search(r"\$\w", text) and (start := re.match(r"\w+", text)):
        rest = re.sub(r"\$(\w+)", r'$"\1"', text[start.end() :])
        return f'{start[0]}"{rest}"'.removesuffix('""' if re.search(r"\$\w+$", text) else "")
    return f'"{text}"'
