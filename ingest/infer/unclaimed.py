"""Arrays without a role that may still explain the file: where its episodes end, or how its readings are meant."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Mask
from ...schema.errors import listing
from ...schema.statuses import is_bad
from ...schema.units import converts, standard
from ..arrays import whole
from ..cut.boundaries import Run
from ..cut.signs import is_whole
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from ..roles import FLAGS
from .clock import clock_names
from .names import snake_case
from .tallies import Decisions, count_leaps

_END = r"dones?|term\w*|trunc\w*|time_?outs?|over|end\w*|finish\w*|last|boundar\w+"
_START = r"resets?|restarts?|starts?|begin\w*|first|new"
_MARK = re.compile(
    rf"((env|ep|episode|game|traj|is|was|info)s?_)*({_END}|{_START})(_(flag|mask|signal|ep|episode|game)s?)?"
)
_POSITIONS = re.compile(rf"(\w+_)?({_END}|{_START}|splits?|offsets?)(_\w+)?")
_ABOUT_READINGS = re.compile(r"(\w+_)?(units?|uom|quality|reliability)")


def check_side_columns(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    for run in runs:
        for name in filter(lambda name: _ABOUT_READINGS.fullmatch(snake_case(name)), _free_columns(run, "USO")):
            _check_words(name, sorted(map(str, set(whole(run.arrays.fields[name]).reshape(-1).tolist()) - {None})))
    return {}


def check_marks(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    """Only where nothing else says where episodes end."""
    for run in runs:
        is_told = run.roles.next_obs or run.roles.named([*FLAGS, "ends", "lengths", "episode_id"]) or run.spare > 1
        if not is_told and run.arrays.extent == "flat" and run.roles.others and len(run.boundaries().ends) == 1:
            for name in _free_columns(run, "biuf"):
                values = whole(run.arrays.fields[name]).reshape(-1)
                (_check_flag if len(values) >= run.count else _check_positions)(run, name, values)
    return {}


def _free_columns(run: Run, kinds: str) -> Iterator[str]:
    for name in run.roles.unclaimed():
        array = run.arrays.fields.get(name)
        if array is not None and array.dtype.kind in kinds and array.ndim and array.shape[1:] in ((), (1,)):
            yield name


def _asking(name: str, text: str, *answers: Answer) -> Question:
    return Question(f"{name!r} {text}", [*answers, Answer("keep it as an extra", keys={"extra": [name]})])


def _check_words(name: str, spelt: list[str]) -> None:
    units = list(set(map(standard, spelt)))
    if len(units) > 1 and all(converts(unit, units[0]) for unit in units):
        raise _asking(name, f"gives several units: {listing(spelt)}. Write each beside its number, as in 21.5 °C, or:")
    if "qual" in name.lower() and (bad := [word for word in spelt if is_bad(word)]):
        raise _asking(name, f"marks some rows as {bad[0]!r}. Leave the readings that it means blank, or:")


def _check_flag(run: Run, name: str, values: NDArray[Any]) -> None:
    word = snake_case(name)
    if word in ("step_type", "step_types") and (values[1:] == 0).any():
        raise _asking(name, "shows several episodes. Save it as the flags is_first and is_last, or:")
    if word in ("discount", "discounts"):
        if _is_sparse(values == 0) and np.isin(values, (0, 1)).all():
            ending = Answer("an episode terminates there", keys={"not_terminated": name})
            raise _asking(name, "is 0 on a few rows.", ending)
    elif values[0] in (0, 1) and _is_sparse(values == 1) and np.isin(values, (0, 1)).all():
        ending = Answer("an episode ends there", keys={"truncated" if "trunc" in word else "done": name})
        starting = Answer("an episode begins there", keys={"first": name})
        if _MARK.fullmatch(word) or _comes_with_leaps(run, values[: run.count] == 1):
            raise _asking(name, "is set on a few rows.", ending, starting)


def _is_sparse(flag: Mask) -> bool:
    return bool(flag[1:-1].any() and 3 * flag.sum() < len(flag) and not (flag[:-1] & flag[1:]).any())


def _comes_with_leaps(run: Run, flag: Mask) -> bool:
    """Whether the observation leaps just after each flagged row, or just before. A clock would show a reset itself."""
    rows = np.flatnonzero(flag[1:-1]) + 1
    if len(rows) < 2 or clock_names(run.arrays, run.roles):
        return False
    sides = (count_leaps(run, None, rows, rows - 1), count_leaps(run, None, rows - 1, rows))
    return any(seen.get("leaps") == seen["compared"] and seen.get("great leaps") for seen in sides)


def _check_positions(run: Run, name: str, values: NDArray[Any]) -> None:
    if len(values) < 2 or not (_POSITIONS.fullmatch(snake_case(name)) and is_whole(values)):
        return
    if (values[1:] > values[:-1]).all() and values[0] >= 0 and values[-1] <= run.count:
        if values[0] == 0 or values[-1] == run.count:
            cutting = Answer("an episode begins at each", keys={"ends": name})
            raise _asking(name, "may list the rows at which episodes begin.", cutting)
        raise _asking(name, "may list the episodes' last rows. Save those plus one as episode_ends, or:")
