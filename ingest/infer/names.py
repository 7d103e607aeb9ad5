"""Which of a file's arrays are, by their names, observations, actions, rewards and boundaries."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ..arrays import EXTRA_PREFIX
from ..questions import Answer, Question
from ..roles import END_FLAGS, FLAGS, INVERSE_FLAGS, Keys, Roles, apply_keys, matching, plain

# Roles with several arrays. Each list of spellings is used only if the file has none of an earlier one.
_OBS = ("observations observation obs", "states state", "images image pixels rgb", "imgs img")
_OLD_OBS = f"obs_old old_obs obs_t {_OBS[0]}"
_NEXT_OBS = (
    "next_observations next_observation observations_next observation_next new_observations new_observation "
    "next_obs obs_next obs_new new_obs obs_tp1 nextobservations nextobservation nextobs",
    "next_states next_state states_next state_next new_states new_state nextstates nextstate",
    "next_images next_image next_pixels next_rgb",
    "next_imgs next_img",
)
_ACTION = "actions action acts act acs"
_REWARD = "next_reward rewards reward rews rew"
_EARLIER = ("prev", "previous", "last")
_EARLIER_ACTION, _EARLIER_REWARD = (
    " ".join(f"{word}_{spelling}" for word in _EARLIER for spelling in spellings.split())
    for spellings in (_ACTION, _REWARD)
)

# Roles with one array.
_SINGLE = {
    "terminated": "terminals terminal terminated terminateds terminations termination is_terminal is_terminated",
    "truncated": "timeouts timeout time_outs time_out truncations truncation truncated truncateds is_truncated "
    "infos_timelimit_truncated",
    "done": "dones done is_done episode_terminals",
    "not_terminated": "not_terminal not_terminals not_terminated nonterminal nonterminals non_terminal non_terminals "
    "not_done_no_max not_dones_no_max",
    "not_done": "not_done not_dones notdone notdones",
    "last": "is_last dones_float",
    "first": "episode_starts episode_start is_first firsts first",
    "ends": "indices split_indices splits episode_ends episode_end meta_episode_ends",
    "lengths": "episode_lengths episode_length episode_lens traj_lengths traj_lens trajectory_lengths ep_lengths "
    "ep_lens path_lengths lengths",
    "episode_id": "episode_id episode_ids episode_index episode_indices episode_idx episode_num episode_number "
    "episodeid episodes episode ep_id ep_ids eps_id ep traj_id traj_ids traj_idx trajectory_id trajectory_ids "
    "collector_traj_ids",
    "step": "step steps step_index step_idx step_id frame_index timestep timesteps time_step t",
    "obs_keys": "state_keys obs_keys observation_keys state_names obs_names observation_names",
    "action_keys": "action_keys act_keys action_names act_names",
    "reward_keys": "reward_keys reward_names objectives objective_names",
}
_RARER_FLAGS = {
    "terminated": "term terms",
    "truncated": "trunc truncs",
    "done": "done_flag done_flags episode_done env_done episode_over",
}

# `obs_mean`, `action_mask` and `reward_to_go` describe a role's values; they are not more of them.
_DESCRIPTIVE = re.compile(
    r"(means?|stds?|var|variance|min|max|low|high|sum|scale|count|dims?|shape|space|size|rms|norm|stats)", re.I
)
_DERIVED = re.compile(r"(masks?|(log_?)?probs?|logp|logits|dist_inputs|to_?go|weights?|cumsum|cumulative)", re.I)
_NO_PREFIX = re.compile(r"next|new|prev|previous|last|first|final|init|initial|n|num|avg|total|is|has|use|clip", re.I)


@lru_cache(maxsize=4096)
def snake_case(name: str) -> str:
    """In lower case, with underscores: `EnvId` and `env id` give `env_id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.removeprefix(EXTRA_PREFIX))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def is_descriptive(key: str) -> bool:
    return _DESCRIPTIVE.fullmatch(key) is not None


def is_next_obs(name: str) -> bool:
    return any(_members([name], spellings) for spellings in _NEXT_OBS)


def assign_roles(names: Iterable[str], keys: Keys, *, is_table: bool = False) -> Roles:
    """Roles from the names alone. The result is shared between calls and must not be changed."""
    return _assign(tuple(names), json.dumps(dict(keys), default=list) if keys else "{}", is_table)


def recognised(names: Sequence[str], keys: Keys) -> int:
    """How many of these names look like observations, actions or rewards."""
    members = _member_pattern(" ".join((_OLD_OBS, *_OBS[1:], _ACTION, _EARLIER_ACTION, _REWARD)))
    named = {name for value in keys.values() for name in matching(names, value)}
    found = sum(name in named or members.fullmatch(name) is not None for name in names)
    prefixes = tuple(_prefixes(names)) if found < 2 else ()
    return found + sum(name.startswith(prefixes) for name in names)


@lru_cache(maxsize=64)
def _assign(names: tuple[str, ...], given: str, is_table: bool) -> Roles:
    roles, keys = Roles(), json.loads(given)
    apply_keys(roles, names, keys, is_table)
    taken = {*roles.used(), *roles.ignored, *roles.clock, *roles.owner, *roles.extra}
    free = [name for name in names if name not in taken and not name.startswith(EXTRA_PREFIX)]
    prefix = _shared_prefix(free, roles)
    # By the name that is looked up. One with the prefix goes before its twin without.
    free = {name: name for name in free if not name.startswith(prefix)} | {
        name.removeprefix(prefix): name for name in free if name.startswith(prefix)
    }
    _assign_singles(roles, free, keys, is_table)
    _assign_obs(roles, free, may_have_next="next_obs" not in keys)
    if not roles.action:
        roles.action = _actions(free, _ACTION) or _actions(free, _EARLIER_ACTION)
    if keys.get("reward", True):
        _assign_rewards(roles, free, _REWARD)
        if not roles.reward:
            _assign_rewards(roles, free, _EARLIER_REWARD)
    taken = {*roles.used(), *roles.ignored}
    roles.others = [name for name in names if name not in taken]
    return roles


def _prefixes(names: Iterable[str]) -> list[str]:
    """The words that stand before both an observation's name and an action's, as in `expert_actions`."""
    rests: dict[str, list[str]] = {}
    for name in (name for name in names if "/" not in name):
        for gap in re.finditer(r"[_.\- ]", name):
            word = plain(name[: gap.start()]).rpartition("_")[2]
            if not (_NO_PREFIX.fullmatch(word) or is_descriptive(word)):
                rests.setdefault(name[: gap.end()], []).append(name[gap.end() :])
    return [prefix for prefix, rest in rests.items() if _members(rest, " ".join(_OBS)) and _members(rest, _ACTION)]


def _shared_prefix(free: list[str], roles: Roles) -> str:
    """Only where no observation or action goes by a usual name. One that `keys` gives chooses among several."""
    if _members(free, " ".join((_OLD_OBS, *_OBS[1:], _ACTION))):
        return ""
    given = [*roles.obs.values(), *roles.action.values()]
    prefixes = [p for p in _prefixes([*given, *free]) if all(name.startswith(p) for name in given)]
    if len(prefixes) > 1:
        actions = {p: [n for n in free if n.startswith(p) and _members([n.removeprefix(p)], _ACTION)] for p in prefixes}
        raise Question(
            f"it has observations and actions under {len(prefixes)} prefixes, and a file is read as one run.",
            [Answer(f"read those that begin with {p!r}", keys={"action": names}) for p, names in actions.items()],
        )
    return "".join(prefixes)


def _assign_singles(roles: Roles, free: dict[str, str], keys: Keys, is_table: bool) -> None:
    suffix = _shared_suffix(free)
    words = {name: plain(name).removesuffix(suffix) for name in free}
    # TorchRL keeps a step's end flags under `next`. Those at the root are the step before's.
    endings = " ".join(_SINGLE[role] for role in (*END_FLAGS, *INVERSE_FLAGS)).split()
    if any(
        plain(name).removeprefix("next_") in endings and plain(name).startswith("next_")
        for name in (*free, *roles.used())
    ):
        words = {n: w[5:] if w.removeprefix("next_") in endings else w for n, w in words.items() if w not in endings}
    words = _with_other_flags(words)
    for role, text in _SINGLE.items():
        spellings = text.split()
        found = sorted((name for name in words if words[name] in spellings), key=lambda n: spellings.index(words[n]))
        # A table has no place for a list of names, so there `action_names` is an action.
        is_open = role not in keys and not (is_table and role in ("obs_keys", "action_keys"))
        if not (found and is_open) or INVERSE_FLAGS.get(role) in roles.single:
            continue
        if len(found) > 1 and (role in FLAGS or words[found[0]] == words[found[1]]):
            raise _ambiguous(role, free[found[0]], free[found[1]])
        roles.single[role] = free[found[0]]
        for name in found:
            del free[name]


def _with_other_flags(words: dict[str, str]) -> dict[str, str]:
    """Rarer names for a flag count only where no usual one does. Without `trunc`, `term` may be a word for anything."""
    found = set(words.values())
    rarer = {
        word: role
        for role, text in _RARER_FLAGS.items()
        for word in found.intersection(text.split())
        if found.isdisjoint(_SINGLE[role].split())
        and (role != "done" or found.isdisjoint(_SINGLE["terminated"].split()))
        if role != "terminated" or not found.isdisjoint(_RARER_FLAGS["truncated"].split())
    }
    return {name: rarer.get(word, word) for name, word in words.items()}


def _shared_suffix(names: Iterable[str]) -> str:
    """That of the one array of observations and the one of actions, as in `obs_expert`."""
    obs, actions = (list(_members(names, spellings).values()) for spellings in (" ".join(_OBS), _ACTION))
    return f"_{plain(obs[0])}" if len(obs) == 1 and obs == actions and obs[0] else ""


def _assign_obs(roles: Roles, free: dict[str, str], *, may_have_next: bool) -> None:
    successors = [_members(free, spellings) for spellings in _NEXT_OBS]
    # `obs_t` is the observation at time t only beside `obs_tp1`, or alone. In `obs_t_in` it is a temperature.
    usual = _members(free, _OBS[0])
    is_timed = any(plain(name).startswith(("obs_tp1", "obs_new", "new_obs")) for name in successors[0])
    is_alone = all(plain(name.partition("/")[0]) in ("obs_t", "obs_old") for name in usual)
    tiers = (_OLD_OBS if is_timed or is_alone else _OBS[0], *_OBS[1:])
    # `obs_new_orders` is a next observation only if there is an `obs_orders`.
    observed = {key for name, key in _members(free, tiers[0]).items() if name not in successors[0]} | {""}
    if not roles.obs:
        successors[0] = {n: k for n, k in successors[0].items() if k in observed or not n.lower().startswith("obs")}
    following = {name: free.pop(name) for name in {name for members in successors for name in members}}
    successors = [{following[name]: key for name, key in members.items()} for members in successors]
    if not roles.obs:
        roles.obs, successors = _first_tier(free, tiers, successors)
    if may_have_next:
        roles.next_obs = next(filter(None, (_successors(roles.obs, members) for members in successors)), {})


def _first_tier(
    free: dict[str, str], tiers: Sequence[str], successors: list[dict[str, str]]
) -> tuple[dict[str, str], list[dict[str, str]]]:
    """The observations, and the arrays that may follow them."""
    for tier, spellings in enumerate(tiers):
        members = _members(free, spellings)
        if tier and "" in members.values():
            members = {name: key for name, key in members.items() if not key or "/" in name}
        following = successors[tier]
        if "obs" in members and "obs2" in members and "obs1" not in members:
            del members["obs2"]
            following = {free["obs2"]: ""}
        if members:
            return _by_key({free[name]: key for name, key in members.items()}, "obs"), [following]
    return {}, []


def _actions(free: dict[str, str], spellings: str) -> dict[str, str]:
    members = {
        free[n]: k for n, k in _members(free, spellings).items() if k.lower() == "weight" or not _DERIVED.fullmatch(k)
    }
    return _by_key({name: key for name, key in members.items() if not key} or members, "action")


def _assign_rewards(roles: Roles, free: dict[str, str], spellings: str) -> None:
    members = {
        free[n]: k for n, k in _members(free, spellings).items() if not (_DERIVED.fullmatch(k) or is_descriptive(k))
    }
    if roles.reward:
        # Beside a total that was named, the objectives are found; beside objectives, the total.
        members = {name: key for name, key in members.items() if bool(key) == ("" in roles.reward)}
    has_total = "" in members.values() or "" in roles.reward
    members = {
        n: "" if k.lower() == "total" else k for n, k in members.items() if k.lower() != "total" or not has_total
    }
    roles.reward |= _by_key(members, "reward")


@lru_cache
def _member_pattern(spellings: str) -> re.Pattern[str]:
    stems = "|".join(spelling.replace("_", r"[ ._/\-]") for spelling in spellings.split())
    return re.compile(rf"(?:{stems})(?:[ ._/\-:]((?s:.+))|\[(\w+)\]|(\d+))?", re.I)


def _members(names: Iterable[str], spellings: str) -> dict[str, str]:
    """The key of each name that is one of the spellings, or begins with one."""
    pattern = _member_pattern(spellings)
    # `obs_old` is a spelling, not the key "old", so whole spellings are looked for first.
    exact = spellings.split()
    matches = ((name, pattern.fullmatch(name)) for name in names)
    keys = {name: "" if plain(name) in exact else "".join(match.groups("")) for name, match in matches if match}
    # A capital T is always a temperature.
    return {name: name[4:] if re.match(r"[Oo]bs.T(?![A-Za-z])", name) else key for name, key in keys.items()}


def _by_key(members: dict[str, str], role: str) -> dict[str, str]:
    by_key: dict[str, str] = {}
    for name, key in members.items():
        if by_key.setdefault(key, name) != name:
            raise _ambiguous(role, by_key[key], name)
    return by_key


def _successors(obs: dict[str, str], members: dict[str, str]) -> dict[str, str]:
    """Next observations count only if there is one for each observation."""
    by_key = _by_key(members, "next_obs")
    return {key: by_key[key] for key in obs} if by_key.keys() >= obs.keys() else {}


def _ambiguous(role: str, first: str, second: str) -> Question:
    cause = "differ only in letter case" if first.casefold() == second.casefold() else f"could both be the {role}"
    pairs = ((first, second), (second, first))
    answers = [Answer(f"take {one!r}, and leave out the other", keys={"ignore": [other]}) for one, other in pairs]
    return Question(f"{first!r} and {second!r} {cause}.", answers)
