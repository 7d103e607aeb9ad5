"""Roles that the names alone leave open: what else is observed, versions of a reward, and masks."""

import re
from dataclasses import replace

import numpy as np

from ...schema.errors import listing
from ..arrays import Array, Arrays, take_rows, whole
from ..cut.rows import next_obs_differs
from ..questions import Answer, Question
from ..roles import FLAGS, Keys, Roles, plain
from .names import is_next_obs
from .tallies import SAMPLE_ROWS

_PICTURE = re.compile(r"(\w*_)?(img|image|pixel|rgb|depth|camera)s?(_\w+|\d+)?")
_SENSOR = re.compile(r"position|velocity|orientations?|proprio\w*|joint_pos\w*|agent_pos|vector|goal|desired_goal")
_BOOKKEEPING = re.compile(
    r"(infos?|log|next|meta|metrics?|is|episode)(_.*)?|discount|time\w*|step\w*|\w*values?|\w*probs?"
)
_ORIGINAL = re.compile(r"raw|un(clip(ped)?|scaled|norm(ali[sz]ed)?|shaped)|orig(inal)?|true|env")
_RESCALED = re.compile(r"clip(ped)?|scaled|norm(ali[sz]ed)?|sign(ed)?")
_VERSION = re.compile(rf"{_ORIGINAL.pattern}|{_RESCALED.pattern}|shaped|sparse|dense|discounted|pred(icted)?")
_MASKS = ("masks", "mask", "continues", "cont", "is_continue")


def settled_roles(arrays: Arrays, roles: Roles, keys: Keys) -> Roles:
    if "obs" not in keys:
        _check_next_features(roles)
        roles = _with_all_observed(arrays, roles)
    if "" not in roles.reward and len(roles.reward) > 1 and not any(role.startswith("reward") for role in keys):
        _check_numbered(arrays, roles)
        roles = _with_one_version(arrays, roles)
    return _with_mask(arrays, roles)


def _check_next_features(roles: Roles) -> None:
    if not roles.next_obs and (
        ahead := [n for n in roles.unclaimed() if n.lower().startswith("obs") and is_next_obs(n)]
    ):
        raise Question(
            f"{listing(map(repr, ahead), 6)} may be next observations, though not every observation has one.",
            [
                Answer("keep them as extras", keys={"extra": ahead}),
                Answer("they are features", keys={"obs": [*roles.obs.values(), *ahead]}),
            ],
        )


def _with_all_observed(arrays: Arrays, roles: Roles) -> Roles:
    """Beside `state` or `image`, other pictures and sensors are observed too. Beside `obs` they need not be."""
    taken = list(roles.obs.values())
    is_named_obs = any("obs" in name.lower() for name in taken)
    looks = {
        name: _looks_observed(name, arrays, taken, is_named_obs) for name in roles.unclaimed() if name in arrays.fields
    }
    if not (sensed := [name for name, look in looks.items() if look is not False]):
        return roles
    if None in looks.values() or is_named_obs or roles.next_obs or "obs_keys" in roles.single:
        raise Question(
            f"{listing(map(repr, sensed), 6)} may be observed too.",
            [
                Answer("observe them", keys={"obs": [*taken, *sensed]}),
                Answer("keep them as extras", keys={"extra": sensed}),
            ],
        )
    obs = {key or name: name for key, name in roles.obs.items()} | {name: name for name in sensed}
    return replace(roles, obs=obs, others=[name for name in roles.others if name not in sensed])


def _looks_observed(name: str, arrays: Arrays, taken: list[str], is_named_obs: bool) -> bool | None:
    """True by its name, and None by its shape alone."""
    array, word = arrays.fields[name], plain(name)
    is_stepwise = array.shape[:1] == arrays.fields[taken[0]].shape[:1] and array.dtype.kind in "iuf"
    if not is_stepwise or _BOOKKEEPING.fullmatch(word) or word.startswith(("action", "reward")):
        return False
    if (
        _PICTURE.fullmatch(word)
        if array.ndim > 2
        else not (is_named_obs or arrays.is_table) and _SENSOR.fullmatch(word)
    ):
        return True
    only_pictures = not is_named_obs and all(_PICTURE.fullmatch(plain(name)) for name in taken)
    is_vector = array.dtype.kind == "f" and array.ndim > 1
    return None if (array.ndim > 2 and array.dtype == "uint8") or (only_pictures and is_vector) else False


def _summing(roles: Roles, meaning: str) -> Answer:
    return Answer(meaning, keys={f"reward_{key}": name for key, name in roles.reward.items()})


def _check_numbered(arrays: Arrays, roles: Roles) -> None:
    is_numbered = roles.obs.keys() == roles.action.keys() == roles.reward.keys() and all(map(str.isdecimal, roles.obs))
    if is_numbered and all(arrays.fields[name].ndim > 1 for name in roles.obs.values()):
        is_even = len({arrays.fields[name].shape[:1] for name in roles.action.values()}) == 1
        agents = [_summing(roles, "they are agents, whose rewards are summed")] if is_even else []
        episodes = Answer("the numbers are episodes", rules={"numbered_episodes": True})
        raise Question("its observations, actions and rewards are numbered alike.", [episodes, *agents])


def _with_one_version(arrays: Arrays, roles: Roles) -> Roles:
    """`reward_raw` is the reward if the others are it, clipped or scaled. Versions are never summed unasked."""

    def named(pattern: re.Pattern[str]) -> list[str]:
        return [name for key, name in roles.reward.items() if any(map(pattern.fullmatch, plain(key).split("_")))]

    if not named(_VERSION):
        return roles
    names, originals = list(roles.reward.values()), named(_ORIGINAL)
    rest = [name for name in names if name not in originals]
    is_named_so = len(originals) == 1 and rest == named(_RESCALED)
    if is_named_so and all(_rises_with(arrays.fields[originals[0]], arrays.fields[name]) for name in rest):
        others = [name for name in (*arrays.fields, *arrays.unreadable) if name in (*roles.others, *rest)]
        return replace(roles, reward={"": originals[0]}, others=others)
    answers = [
        Answer(f"{name!r} is the reward", keys={"reward": name, "extra": [other for other in names if other != name]})
        for name in names
    ]
    text = f"{listing(map(repr, names), 6)} may be versions of one reward."
    raise Question(text, [*answers, _summing(roles, "they are objectives, and add up to the reward")])


def _rises_with(first: Array, second: Array) -> bool:
    if first.shape != second.shape or not first.ndim or not len(first):
        return False
    raw, made = (take_rows(array, np.arange(min(len(array), SAMPLE_ROWS))).reshape(-1) for array in (first, second))
    ranked = made[np.argsort(raw)].astype(np.float64)
    return not (np.diff(ranked) < 0).any()


def _with_mask(arrays: Arrays, roles: Roles) -> Roles:
    """A mask that is 0 only on an episode's last row says, as in jaxrl, that the episode terminated there."""
    name = next((name for name in roles.unclaimed() if plain(name) in _MASKS and name in arrays.fields), None)
    if name is None or set(roles.single) & set(FLAGS) - {"last", "truncated"}:
        return roles
    count, mask = len(arrays.fields[next(iter(roles.action.values()))]), arrays.fields[name]
    if (
        mask.shape not in ((count,), (count, 1))
        or mask.dtype.kind not in "biuf"
        or not np.isin(whole(mask), (0, 1)).all()
    ):
        return roles
    ends = np.flatnonzero(whole(mask).reshape(-1) == 0)
    inner, last = ends[ends < count - 1], arrays.fields.get(roles.single.get("last", ""))
    if last is not None and last.shape == mask.shape:
        is_flag = whole(last)[ends].all()
    elif not len(inner) or (np.diff(ends) == 1).any() or roles.named(["episode_id", "ends", "lengths"]):
        return roles
    elif roles.next_obs:
        is_flag = next_obs_differs(arrays, roles, inner, inner + 1).all()
    else:
        answers = [Answer("an episode terminates there", keys={"not_terminated": name})]
        raise Question(f"{name!r} is 0 on a few rows.", [*answers, Answer("it ends nothing", keys={"extra": [name]})])
    others = [other for other in roles.others if other != name]
    return replace(roles, single=roles.single | {"not_terminated": name}, others=others) if is_flag else roles
