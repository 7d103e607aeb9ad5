"""From what a format yields to blocks of episodes: runs of arrays, a plan for them, and the cut."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..schema.block import Block
from ..schema.errors import DataError, listing
from .arrays import Arrays, NotTrajectoriesError
from .cut.blocks import block_of
from .cut.boundaries import Run
from .cut.checks import within
from .cut.runs import RESHAPING, reshaped
from .infer.decide import planned
from .infer.naming import UsualNaming
from .naming import Naming
from .nesting import runs
from .options import Options
from .plan import Plan
from .questions import Question
from .reading import Reading, Totals


def new_reading(options: Options, totals: Totals | None = None, *, is_alone: bool = False) -> Reading:
    return Reading((UsualNaming if options.guess else Naming)(options.keys), totals, is_alone)


def blocks_of(contents: Iterable[Any], options: Options, reading: Reading) -> Iterator[Block]:
    """In order, and still without ids. Once the reading is doubtful, the rest is only counted."""
    is_found, question = False, None
    try:
        for parts in _parts(contents, options, reading):
            try:
                found = (planned if options.guess else _as_stated)(parts, options, reading)
            except Question as error:
                # Its other parts may hold the answer.
                question = question or error
                continue
            is_found = True
            for run in [] if question or reading.is_doubtful or reading.is_witness else found:
                with within(run.arrays):
                    yield block_of(run, reading)
    except NotTrajectoriesError as error:
        raise (DataError(str(error)) if is_found else error) from None
    finally:
        reading.conclude(has_asked=question is not None)
    if question:
        raise Question(question.text, question.answers) if is_found else question
    if not is_found:
        raise NotTrajectoriesError("it holds no arrays of steps.")


def _parts(contents: Iterable[Any], options: Options, reading: Reading) -> Iterator[list[Arrays]]:
    """The runs that are at hand together, and so are planned together."""
    for content in contents:
        parts: list[Any] = content if isinstance(content, list) and content else [content]
        if not isinstance(parts[0], Arrays):
            parts = runs(content, options, reading.naming.roles_if_any)
        if reading.kind is None:
            reading.kind = tuple(sorted(parts[0].fields))
        yield parts


def _as_stated(parts: list[Arrays], options: Options, reading: Reading) -> list[Run]:
    """The runs by a complete recipe."""
    found = []
    for arrays in parts:
        names = [*arrays.fields, *arrays.unreadable]
        with within(arrays):
            if not reading.naming.recognised(names) or not (options.keys.get("obs") and options.keys.get("action")):
                raise NotTrajectoriesError(f"the recipe's observations and actions are not among {listing(names)}.")
            roles = reading.naming.roles(names, is_table=arrays.is_table)
        reading.decide_roles(roles, is_table=arrays.is_table)
        found.append(Run(arrays, Plan(roles, options)))
    for reshape in RESHAPING:
        found = reshaped(found, reshape)
    return found
