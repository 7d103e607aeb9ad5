"""Whether the arrays that have a role can play it."""

from ...schema.columns import is_number_dtype
from ...schema.errors import DataError
from ...schema.layout import check_distinct
from ..arrays import EPISODE_NAME_LABEL, Arrays
from ..options import Limits
from ..questions import Answer, Question
from ..roles import Roles


class within:
    """Makes errors say which of a file's episodes they are about. A class, as it is entered many times a file."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        where = error and self._arrays.labels.get(EPISODE_NAME_LABEL)
        if where and isinstance(error, DataError) and not isinstance(error, Question):
            raise type(error)(f"in {where}: {error}") from None


def unfit(name: str, cause: str) -> Question:
    """For an array that its name gave a role which its values cannot play."""
    return Question(f"{name!r} {cause}.", [Answer("keep it as an extra, with no role", keys={"extra": [name]})])


def check_types(arrays: Arrays, roles: Roles) -> None:
    for name in roles.used():
        if name in arrays.unreadable and name != roles.single.get("step"):
            raise DataError(f"{name!r} {arrays.unreadable[name]}")
    for group in (roles.obs, roles.next_obs, roles.action, roles.reward):
        for name in group.values():
            array = arrays.fields[name]
            if not is_number_dtype(array.dtype):
                cause = f"holds {array.dtype} values, not real numbers"
                is_needed = len(group) == 1 and (group is roles.obs or group is roles.action)
                raise DataError(f"{name!r} {cause}. Store it as numbers.") if is_needed else unfit(name, cause)
            if array.ndim == 0:
                raise DataError(f"{name!r} is a single value. It needs one row per step.")


def check_shapes(arrays: Arrays, roles: Roles, limits: Limits) -> None:
    """Of one run of steps, whose first axis is time."""
    groups = (roles.obs, roles.action, roles.reward)
    shapes = (arrays.fields[name].shape for group in groups for name in group.values())
    limits.check_features(sum(shape[1] if len(shape) == 2 else 1 for shape in shapes))
    count = len(arrays.fields[next(iter(roles.action.values()))])
    for name in (*roles.action.values(), *roles.reward.values(), *roles.next_obs.values()):
        expect_rows(arrays, roles, name, count)
    if count == 0:
        raise DataError("the episode is empty: it has no steps. Delete it.")
    if roles.next_obs.keys() - roles.obs.keys():
        raise DataError("--key next_obs must name one array for each array of observations; name obs as well.")
    for key, name in roles.next_obs.items():
        expect_rows(arrays, roles, roles.obs[key], count)
        if arrays.fields[name].shape != arrays.fields[roles.obs[key]].shape:
            raise unfit(name, f"and {roles.obs[key]!r} differ in shape")
    for group in groups:
        check_distinct([key.replace("/", "_") for key in group])


def expect_rows(arrays: Arrays, roles: Roles, name: str, *allowed: int) -> None:
    if len(arrays.fields[name]) not in allowed:
        action = next(iter(roles.action.values()))
        raise DataError(
            f"{name!r} has {len(arrays.fields[name]):,} rows but {action!r} has {len(arrays.fields[action]):,}. "
            "Each step needs one of both."
        )
