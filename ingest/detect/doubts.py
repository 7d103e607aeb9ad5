"""Warnings where the names of a file's arrays allow another reading than the one that was taken."""

import re
from collections.abc import Iterator

from ...schema.errors import listing
from ..arrays import EXTRA_PREFIX, Arrays, key_flag
from ..infer.names import is_next_obs
from ..options import Keys
from ..roles import Roles, plain

_PICTURE = re.compile(r"(\w*_)?(img|image|pixel|rgb|depth|camera)s?(_\w+|\d+)?")
_SENSOR = re.compile(r"position|velocity|orientations?|proprio\w*|joint_pos\w*|agent_pos|vector|goal|desired_goal")
_BOOKKEEPING = re.compile(
    r"(infos?|log|next|meta|metrics?|is|episode)(_.*)?|discount|time\w*|step\w*|\w*values?|\w*probs?"
)
_VERSION = re.compile(
    r"raw|(un)?(clip(ped)?|scaled|norm(ali[sz]ed)?|shaped)|orig(inal)?|true|env|sparse|dense|discounted|pred(icted)?"
)


def role_doubts(arrays: Arrays, roles: Roles, keys: Keys) -> Iterator[str]:
    if "obs" not in keys and (sensed := _like_observations(arrays, roles)):
        taken = list(roles.obs.values())
        yield (
            f"{listing(map(repr, sensed), 6)} may be observed too, but became extras. To observe them: "
            f"{key_flag('obs', *taken, *sensed)}; if they are not: {key_flag('obs', *taken)} (keys=...)"
        )
    ahead = [name for name in roles.others if name.lower().startswith("obs") and is_next_obs(name)]
    if ahead and not roles.next_obs and "obs" not in keys:
        yield (
            f"{listing(map(repr, ahead), 6)} may be next observations, though not every observation has one, and "
            f"became extras. If they are features: {key_flag('obs', *roles.obs.values(), *ahead)}; if not: "
            f"{key_flag('ignore', *ahead)} (keys=...)"
        )
    if "" not in roles.reward and len(roles.reward) > 1 and not any(role.startswith("reward") for role in keys):
        yield from _sum_doubts(arrays, roles)


def _sum_doubts(arrays: Arrays, roles: Roles) -> Iterator[str]:
    names = list(roles.reward.values())
    each = " ".join(key_flag(f"reward_{key}", name) for key, name in roles.reward.items())
    if any(_VERSION.fullmatch(word) for key in roles.reward for word in plain(key).split("_")):
        yield (
            f"{listing(map(repr, names), 6)} were summed, though they may be versions of one reward. To take one as "
            f"the reward: {key_flag('reward', names[0])} {key_flag('ignore', *names[1:])}; to sum them: {each}"
        )
    is_numbered = roles.obs.keys() == roles.action.keys() == roles.reward.keys() and all(map(str.isdecimal, roles.obs))
    if is_numbered and all(arrays.fields[name].ndim > 1 for name in roles.obs.values()):
        yield (
            "its numbered arrays were laid side by side and their rewards summed, as for several agents. If the "
            f"numbers are episodes, store each in a group of its own. To confirm: {each}"
        )


def _like_observations(arrays: Arrays, roles: Roles) -> list[str]:
    observed = [arrays.fields[name] for name in roles.obs.values()]
    is_named_obs = any(name.lower().startswith(("obs", "old_obs")) for name in roles.obs.values())
    only_pictures = not is_named_obs and all(_PICTURE.fullmatch(plain(name)) for name in roles.obs.values())
    found = []
    for name in roles.others:
        array, word = arrays.fields.get(name), plain(name)
        if array is None or name.startswith(EXTRA_PREFIX) or array.shape[:1] != observed[0].shape[:1]:
            continue
        if array.dtype.kind not in "iuf" or _BOOKKEEPING.fullmatch(word) or word.startswith(("action", "reward")):
            continue
        is_picture = array.ndim > 2 and (array.dtype == "uint8" or _PICTURE.fullmatch(word))
        is_sensor = not is_named_obs and not arrays.is_table and _SENSOR.fullmatch(word)
        if is_picture or is_sensor or (only_pictures and array.dtype.kind == "f" and array.ndim > 1):
            found.append(name)
    return found
