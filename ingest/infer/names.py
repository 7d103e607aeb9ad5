"""Which of a file's arrays are, by their names, observations, actions, rewards and boundaries."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ...schema.errors import DataError
from ..arrays import EXTRA_PREFIX, key_flag
from ..roles import FLAGS, Keys, Naming, Roles, apply_keys, matching, plain

# Roles with several arrays. Each list of spellings is used only if the file has none of an earlier one.
_OBS = ("obs_old old_obs obs_t observations observation obs", "states state", "images image pixels rgb", "imgs img")
_NEXT_OBS = (
    "next_observations next_observation observations_next observation_next new_observations new_observation "
    "next_obs obs_next obs_new new_obs obs_tp1 nextobservations nextobservation nextobs",
    "next_states next_state states_next state_next new_states new_state nextstates nextstate",
    "next_images next_image next_pixels next_rgb",
    "next_imgs next_img",
)
_ACTION = "actions action acts act acs"
_REWARD = "next_reward rewards reward rews rew"

# Roles with one array.
_SINGLE = {
    "terminated": "terminals terminal terminated terminateds terminations termination is_terminal is_terminated "
    "next_terminated",
    "truncated": "timeouts timeout time_outs time_out truncations truncation truncated truncateds is_truncated "
    "next_truncated infos_timelimit_truncated",
    "done": "dones done is_done next_done episode_terminals",
    "last": "is_last dones_float",
    "first": "episode_starts episode_start is_first firsts first",
    "ends": "indices split_indices splits episode_ends episode_end meta_episode_ends",
    "lengths": "episode_lengths episode_length episode_lens traj_lengths traj_lens trajectory_lengths ep_lengths "
    "ep_lens path_lengths lengths",
    "episode_id": "episode_id episode_ids episode_index episode_indices episode_idx episode_num episode_number "
    "episodeid episodes episode ep_id ep_ids eps_id ep traj_id traj_ids traj_idx trajectory_id trajectory_ids",
    "step": "step steps step_index step_idx step_id frame_index timestep timesteps time_step t",
    "obs_keys": "state_keys obs_keys observation_keys state_names obs_names observation_names",
    "action_keys": "action_keys act_keys action_names act_names",
    "reward_keys": "reward_keys reward_names objectives objective_names",
}

# `obs_mean`, `action_mask` and `reward_to_go` describe a role's values; they are not more of them.
_DESCRIPTIVE = re.compile(
    r"(means?|stds?|var|variance|min|max|low|high|sum|scale|count|dims?|shape|space|size|rms|norm|stats)", re.I
)
_DERIVED = re.compile(r"(masks?|(log_?)?probs?|logp|logits|dist_inputs|to_?go|weights?|cumsum|cumulative)", re.I)


def is_descriptive(key: str) -> bool:
    return _DESCRIPTIVE.fullmatch(key) is not None


def is_next_obs(name: str) -> bool:
    return any(_members([name], spellings) for spellings in _NEXT_OBS)


class UsualNaming(Naming):
    """What `keys` leaves open is filled in from the usual names."""

    def roles(self, names: Iterable[str], *, is_table: bool = False) -> Roles:
        return assign_roles(names, self.keys, is_table=is_table)

    def recognised(self, names: Sequence[str]) -> int:
        return recognised(names, self.keys)


def assign_roles(names: Iterable[str], keys: Keys, *, is_table: bool = False) -> Roles:
    """Roles from the names alone. The result is shared between calls and must not be changed."""
    frozen = tuple((role, value if isinstance(value, str) else tuple(value)) for role, value in keys.items())
    return _assign(tuple(names), frozen, is_table)


def recognised(names: Sequence[str], keys: Keys) -> int:
    """How many of these names look like observations, actions or rewards."""
    members = re.compile("|".join(_member_pattern(s).pattern for s in (*_OBS, _ACTION, _REWARD)), re.I)
    named = {name for value in keys.values() for name in matching(names, value)}
    return sum(name in named or members.fullmatch(name) is not None for name in names)


@lru_cache(maxsize=64)
def _assign(names: tuple[str, ...], keys: tuple[tuple[str, str | tuple[str, ...]], ...], is_table: bool) -> Roles:
    roles = Roles()
    free = [name for name in names if not name.startswith(EXTRA_PREFIX)]
    ignored = apply_keys(roles, free, keys, is_table)
    taken = set(roles.used()) | ignored
    free = [name for name in free if name not in taken and name not in roles.clock]
    for role, spellings in _SINGLE.items():
        # A table has no place for a list of names, so there `action_names` is an action.
        if role not in roles.single and not (is_table and role.endswith("_keys") and not role.startswith("reward")):
            _assign_single(roles, free, role, spellings.split())
    successors = [_members(free, spellings) for spellings in _NEXT_OBS]
    # `obs_new_orders` is a next observation only if there is an `obs_orders`.
    observed = {key for name, key in _members(free, _OBS[0]).items() if name not in successors[0]} | {""}
    features = {n for n, key in successors[0].items() if key not in observed and n.lower().startswith("obs")}
    successors[0] = {name: key for name, key in successors[0].items() if name not in features or roles.obs}
    following = {name for members in successors for name in members}
    free = [name for name in free if name not in following]
    if not roles.obs:
        for tier, spellings in enumerate(_OBS):
            members = _members(free, spellings)
            if tier and "" in members.values():
                members = {name: key for name, key in members.items() if not key or "/" in name}
            if "obs" in members and "obs2" in members and "obs1" not in members:
                del members["obs2"]
                successors[tier] = {"obs2": ""}
            if members:
                roles.obs = _by_key(members, "obs")
                roles.next_obs = roles.next_obs or _successors(roles.obs, successors[tier])
                break
    elif not roles.next_obs:
        roles.next_obs = next(filter(None, (_successors(roles.obs, members) for members in successors)), {})
    if not roles.action:
        members = {
            name: key
            for name, key in _members(free, _ACTION).items()
            if key.lower() == "weight" or not _DERIVED.fullmatch(key)
        }
        roles.action = _by_key({name: key for name, key in members.items() if not key} or members, "action")
    _assign_rewards(roles, free)
    taken = set(roles.used()) | ignored
    roles.others = [name for name in names if name not in taken]
    return roles


def _assign_single(roles: Roles, free: list[str], role: str, spellings: list[str]) -> None:
    found = sorted((name for name in free if plain(name) in spellings), key=lambda name: spellings.index(plain(name)))
    if len(found) > 1 and (role in FLAGS or plain(found[0]) == plain(found[1])):
        raise _ambiguous(role, found[0], found[1])
    if found:
        roles.single[role] = found[0]
        free[:] = [name for name in free if name not in found]


def _assign_rewards(roles: Roles, free: list[str]) -> None:
    if roles.reward and "" not in roles.reward:
        members = {name: key for name, key in _members(free, _REWARD).items() if not key}
    else:
        members = _members(free, _REWARD)
    if "" in roles.reward:
        members = {name: key for name, key in members.items() if key}
    members = {name: key for name, key in members.items() if not _DERIVED.fullmatch(key) and not is_descriptive(key)}
    has_total = "" in members.values() or "" in roles.reward
    members = {
        n: "" if k.lower() == "total" else k for n, k in members.items() if k.lower() != "total" or not has_total
    }
    roles.reward |= _by_key(members, "reward")


@lru_cache
def _member_pattern(spellings: str) -> re.Pattern[str]:
    stems = "|".join(spelling.replace("_", r"[ ._/\-]") for spelling in spellings.split())
    return re.compile(rf"(?:{stems})(?:[ ._/\-:]((?s:.+))|\[(\w+)\]|(\d+))?", re.I)


def _members(names: Sequence[str], spellings: str) -> dict[str, str]:
    """The key of each name that is one of the spellings, or begins with one."""
    pattern = _member_pattern(spellings)
    # `obs_old` is a spelling, not the key "old", so whole spellings are looked for first.
    exact = spellings.split()
    matches = ((name, pattern.fullmatch(name)) for name in names)
    keys = {name: "" if plain(name) in exact else "".join(match.groups("")) for name, match in matches if match}
    # `obs_t` is the observation at time t, but `obs_T` and `obs_T_in` are temperatures.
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


def _ambiguous(role: str, first: str, second: str) -> DataError:
    cause = "differ only in letter case" if first.casefold() == second.casefold() else f"could both be the {role}"
    return DataError(f"{first!r} and {second!r} {cause}. Choose one: {key_flag(role, first)}")
