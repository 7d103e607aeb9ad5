"""The recipe of an ingest: each plan as TOML, with the files that it is for."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .arrays import as_text
from .options import Limits, Options
from .patterns import path_ends
from .questions import Question, as_toml
from .reading import Reading
from .report import Outcome
from .roles import LOG_ROLES
from .rules.rows import RowRules
from .trees import natural_order


class Recipe:
    """Gathers the plans of a call. A file that has none, since it was not read, is in no section."""

    def __init__(self, options: Options) -> None:
        self._options, self._paths = options, list[str]()
        self._plans: dict[str, list[str]] = {}
        self._last: tuple[object, str] = (None, "")

    def add(self, outcome: Outcome) -> None:
        self._paths.append(path := as_text(outcome.path))
        options, reading = self._options.for_file(outcome.path), outcome.reading
        if outcome.status in ("read", "known") and reading.cast:
            # Neighbours mostly share their plan.
            if (basis := (id(options), reading.cast, reading.decided, reading.is_mixed)) != self._last[0]:
                self._last = basis, json.dumps(_stated(options, reading))
            self._plans.setdefault(self._last[1], []).append(path)

    def text(self, questions: Sequence[Question]) -> str:
        options, given = self._options, self._options.for_reading()
        limits = {name: most for name, most in vars(options.limits).items() if most != getattr(Limits, name)}
        general = {"partition_by": options.partition_by, "skip_bad": options.skip_bad, "limits": limits}
        general = {name: value for name, value in general.items() if value}
        plans = sorted(self._plans.items(), key=lambda item: min(map(natural_order, item[1])))
        if len(plans) == 1 and len(plans[0][1]) == len(self._paths):
            return "".join(f"{line}\n" for line in as_toml(general | json.loads(plans[0][0])))
        lines, globs = as_toml(general | given), _Globs(self._paths)
        for plan, paths in plans:
            own = {name: value for name, value in json.loads(plan).items() if given.get(name) != value}
            lines += ["", "[[files]]", *as_toml({"glob": globs.of(paths)} | own)]
        for question in questions:
            lines += ["", *(f"# {line}" for line in f"A question: {question.text}".splitlines()), "[[files]]"]
            lines += as_toml({"glob": globs.of([as_text(path) for path in question.files])})
            lines += [f"# {line}  # {' '.join(a.meaning.split())}" for a in question.answers for line in a.toml]
        return "".join(f"{line}\n" for line in lines).lstrip()


def _stated(options: Options, reading: Reading) -> dict[str, Any]:
    """All that was given or decided. Where a file's parts were read in different ways, only what was given."""
    if reading.is_mixed or reading.cast is None or not options.guess:
        return options.for_reading()
    # With guessing off, a rule on rows that is false need not be said, and files that differ only so share a section.
    decided = {n: v for n, v in reading.decided.items() if (v if hasattr(RowRules, n) else v is not None)}
    options = options.deciding(decided)
    roles, is_table = reading.cast
    keys = {role: names for role, names in options.keys.items() if role in (*LOG_ROLES, "owner") and names}
    return replace(options, keys=roles.as_keys(is_table=is_table) | keys, guess=False).for_reading()


class _Globs:
    """Short globs that tell some of these paths from the others."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._counts = Counter(glob for path in paths for glob in _fitting(path))

    def of(self, paths: list[str]) -> str | list[str]:
        own = Counter(glob for path in paths for glob in _fitting(path))
        # For each path, the glob that has the most of these files and no other.
        found = (
            max((g for g in _fitting(path) if own[g] == self._counts[g]), key=own.__getitem__, default=path)
            for path in paths
        )
        globs = sorted(set(found), key=natural_order)
        return globs[0] if len(globs) == 1 else globs


def _fitting(path: str) -> list[str]:
    """Globs that match it, the shortest first: by its suffix, by a folder above it, and by its own name."""
    ends, suffix = path_ends(path), posixpath.splitext(path)[1]
    folders = [name for name in dict.fromkeys(path.split("/")[-2::-1]) if name and not set(name) & set("*?[")]
    return [
        *([f"*{suffix}"] if suffix[1:].isalnum() else []),
        *ends[:2],
        *(f"{name}/**" for name in folders),
        *ends[2:],
    ]
