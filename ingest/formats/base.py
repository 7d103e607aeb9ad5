"""What every format gives: a way to know its files, and a way to read them."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ...schema.errors import DataError
from ..options import Options
from ..reading import Reading
from .metadata import refuse_pointer_at


@dataclass(frozen=True)
class Companions:
    """The other files of a source. Those that do not exist are passed over."""

    parts: Sequence[Path] = ()
    """They hold some of its steps, so a change in one is a change of the source."""
    context: Sequence[Path] = ()
    """Its reader only consults them."""
    home: Path | None = None
    """A folder whose remaining files only describe or repeat the steps."""
    known_as: Path | None = None
    """The folder that stands for it in `source` and in the labels pattern."""
    needs_all_parts: bool = True
    """False where a part may be ignored. The reader then checks those that it reads."""


@dataclass(frozen=True)
class Flaw:
    """Yielded where a source is not what its metadata says. It rejects the source, but `skip_bad` takes the rest."""

    cause: str


@dataclass(frozen=True)
class Format:
    """A kind of file that `ingest` can read. Roles and episodes are found in what it yields, as for any other file.

    Args:
        name: What `--format` calls it.
        recognise: `recognise(path)` is asked of each folder and file.
        read: `read(path)` yields mappings of names to arrays, which may be nested. The key "@labels", a dict, gives
            labels to the episodes below it, and "@notes" is a list of lines for the summary. Each mapping is written
            before the next is asked for, so a large file can be yielded in parts, each of whole episodes. To reject a
            file, raise `DataError` with the cause. A `read` with a parameter `options` also gets the options of the
            ingest, and one with `reading` a place for evidence and fates.
        signatures: The ways in which a file may begin, by which a misnamed one is known. Text has none, `()`.
        companions: `companions(path)` names the other files of a source. Without it, a folder is all the files below
            it.
        promised: `promised(path)` is asked of each file. If that is metadata, it yields the files that must exist, each
            with the cause to give if it does not.
    """

    name: str
    recognise: Callable[[Path], bool]
    read: Callable[..., Iterable[Any]]
    _: KW_ONLY
    signatures: tuple[bytes, ...] | None = None
    companions: Callable[[Path], Companions] | None = None
    promised: Callable[[Path], Iterable[tuple[Path, str]]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A task only reads, and `recognise` is often a lambda, which cannot be sent to another process.
        return self.__dict__ | {"recognise": None}

    def contents(self, path: Path, options: Options, reading: Reading) -> Iterator[Any]:
        if self.companions:
            refuse_pointer_at(path, "it")
            companions = self.companions(path)
            for part in companions.parts if companions.needs_all_parts else ():
                refuse_pointer_at(part, part.name)
        offered = {"options": options, "reading": reading}
        for content in self.read(path, **{name: offered[name] for name in _wanted(self.read)}):
            if not isinstance(content, Flaw):
                yield content
            elif options.skip_bad:
                reading.flaws.append(content.cause)
            else:
                raise DataError(content.cause)


@cache
def _wanted(read: Callable[..., Any]) -> list[str]:
    return [name for name in list(inspect.signature(read).parameters)[1:] if name in ("options", "reading")]


def suffixed(*suffixes: str) -> Callable[[Path], bool]:
    """Recognises files by the end of their name, in any letter case."""
    return lambda path: path.name.lower().endswith(suffixes) and not path.is_dir()
