"""What ingest asks when a file can be read in several ways, and the one place where answers are printed."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..schema.errors import DataError, counted
from ..schema.shell import command_line
from .arrays import NotTrajectoriesError

_PAIR_FLAGS = {"keys": "--key", "values": "--value", "how": "--how", "hold": "--hold", "rules": "--rule"}
_LIMIT_FLAGS = {"decoded_bytes": "bytes"}


class Answer:
    """One way to read the files: its `meaning` in words, and the `options` of `ingest` that choose it."""

    def __init__(self, meaning: str, **options: Any) -> None:
        self.meaning, self.options = meaning, options
        self._added = options

    def after(self, given: Mapping[str, Any]) -> "Answer":
        """With the entries that were given for its dicts, such as `keys`, so that its options can replace them."""
        answer = Answer(self.meaning, **merged({n: given[n] for n in self.options if n in given}, self.options))
        answer._added = self._added
        return answer

    @property
    def flags(self) -> str:
        """What to add to the command."""
        return as_flags(self._added)

    @property
    def toml(self) -> list[str]:
        """What to add to a recipe."""
        return as_toml(self._added)

    def __str__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"{self.meaning}: {self.flags} ({keywords})"

    def __repr__(self) -> str:
        return f"Answer({self.meaning!r}, **{self.options!r})"


class Question(DataError):
    """What ingest asks where a file can be read in several ways, and the evidence does not choose among them.

    It has a `text`, and a list of `answers`. Files of one kind with the same answers share a question, and `files`
    lists them. They stay out of the lake.
    """

    def __init__(self, text: str, answers: Iterable[Answer], files: Iterable[str] = ()) -> None:
        self.text, self.answers, self.files = text, list(answers), list(files)
        super().__init__(self.text, self.answers, self.files)

    def __str__(self) -> str:
        return "\n".join([self.text, *(f"  {answer}" for answer in self.answers)])

    def with_files(self) -> str:
        return f"{some_files(self.files)}: {self}"


class UnnamedError(Question, NotTrajectoriesError):
    """No name has a role. In a folder such a file is passed over, unless nothing else is found there."""


def some_files(paths: list[str]) -> str:
    return f"{paths[0]} and {counted(len(paths) - 1, 'more file')}" if len(paths) > 1 else paths[0]


def merged(given: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Options with `more` over them. Dicts are joined, and so are the names that are to have no role."""
    both = {**given, **more}
    for name in given.keys() & more.keys():
        first, second = given[name], more[name]
        if isinstance(first, Mapping) and isinstance(second, Mapping):
            both[name] = {**first, **second}
            for role in {"ignore", "extra"} & first.keys() & second.keys() if name == "keys" else ():
                both[name][role] = list(dict.fromkeys([*_listed(first[role]), *_listed(second[role])]))
    return both


def as_flags(options: Mapping[str, Any]) -> str:
    """Options of `ingest` as a shell needs them."""
    return command_line(word for name, value in options.items() for word in _words(name, value))


def as_toml(options: Mapping[str, Any]) -> list[str]:
    """Options of `ingest` as lines of a recipe. With dotted keys, they may stand in any order and any section."""
    entries = ((name, value if isinstance(value, Mapping) else {None: value}) for name, value in options.items())
    return [
        f"{name}{'' if key is None else f'.{_toml_key(key)}'} = {_toml(value)}"
        for name, table in entries
        for key, value in table.items()
    ]


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_][\w-]*", key, re.ASCII) else _toml(key)


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml_key(key)} = {_toml(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return "nan" if value is None else _spelt(value)


def _words(name: str, value: Any) -> Iterator[str]:
    flag = f"--{name.replace('_', '-')}"
    if name == "day_first":
        yield flag if value else "--month-first"
    elif name == "limits":
        for limit, most in value.items():
            yield from (f"--max-{_LIMIT_FLAGS.get(limit, limit)}", str(most))
    elif isinstance(value, Mapping):
        for key, entry in value.items():
            items = [_spelt(item) for item in _listed(entry)] or [""]
            for text in items if any("," in item for item in items) else [",".join(items)]:
                yield from (_PAIR_FLAGS[name], f"{key}={text}")
    elif isinstance(value, bool):
        yield flag if value else f"--no-{flag[2:]}"
    else:
        yield from (flag, ",".join(map(str, _listed(value))))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _spelt(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
