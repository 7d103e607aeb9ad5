import hashlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.loader import CommandHistory, LiveWindow, Take, Tokenizer, WindowDataset
from trajlake.loader.tokens.tokenizer import fit_of
from trajlake.schema import Episode

from support import ACTION_KEYS, OBS_KEYS, assert_same, episode, in_order, lake_of, reference

STATE = "observation.state"


def replay(lake, tokenizer, length, steps=None):
    """At each step, the live inputs must be those of the stored window that ends there."""
    item, options = in_order(lake)[0], fit_of(tokenizer).settings
    held = options.gamma < 1 or options.rtg_horizon is not None

    def to_go(t):
        rewards = {name: item.rewards[name][t:][: options.rtg_horizon].astype(float) for name in tokenizer.objectives}
        return {name: values @ options.gamma ** np.arange(len(values)) for name, values in rewards.items()}

    live = LiveWindow(tokenizer, item.obs_keys, item.action_keys, length, to_go(0))
    datasets = {size: WindowDataset(lake, tokenizer, length=size, preference=0.5) for size in range(1, length + 1)}
    for t in range(steps or len(item)):
        obs = item.obs[t] if t % 2 else dict(zip(item.obs_keys, item.obs[t], strict=True))
        forecast = item.obs[t + 1 :, item.obs_keys.index("outdoor_temperature")] if options.forecast else None
        inputs = live.observe(obs, target_return=to_go(t) if held else None, forecast=forecast)
        size = min(t + 1, length)
        stored = datasets[size].window(item.id, t + 1 - size)
        assert (
            live.position == size - 1
            and not inputs["time_mask"][0, size:].any()
            and not inputs["attention_mask"][0, size:].any()
        )
        cut = {
            name: value[0] if name in ("context", "pref_lambda") else value[0, :size] for name, value in inputs.items()
        }
        assert_same(cut, {name: stored[name] for name in inputs}, atol=2e-6)
        live.confirm(item.actions[t], {name: values[t] for name, values in item.rewards.items()})


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    steps=st.integers(1, 12),
    length=st.integers(1, 5),
    gaps=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 4)), max_size=3),
    make=st.sampled_from(
        [
            Tokenizer.fit,
            Tokenizer.compat,
            lambda lake: Tokenizer.compat(lake, max_tokens=4, gamma=0.5),
            lambda lake: Tokenizer.fit(lake, forecast=True, drop_obs=["hour"]),
            lambda lake: Tokenizer.fit(lake, gamma=0.9, rtg_horizon=3),
        ]
    ),
)
def test_live_inputs_are_the_stored_window_that_ends_now(tmp_path_factory, steps, length, gaps, make):
    obs = episode(steps).obs
    for row, column in gaps:
        obs[row % steps, column] = np.nan
    lake = lake_of(tmp_path_factory.getbasetemp(), episode(steps, obs=obs))
    replay(lake, make(lake), length)


def test_a_building_that_was_not_in_the_fit_is_controlled_as_it_is_streamed(sample):
    replay(
        sample.filter("building = 'warehouse'"), Tokenizer.fit(sample.filter("building = 'officesmall'")), 6, steps=10
    )


@pytest.mark.parametrize(("gamma", "expected"), [(1.0, [15, 14, 12, 9, 5]), (0.9, [15] * 5)])
def test_return_to_go_runs_down_by_confirmed_rewards_unless_discounted(tmp_path, gamma, expected):
    rewards = np.arange(1.0, 6)
    lake = lake_of(tmp_path, Episode(rewards, rewards, rewards))
    live = LiveWindow(Tokenizer.fit(lake, normalize=False, gamma=gamma), ["0"], ["0"], 5, 15)
    for reward in rewards:
        inputs = live.observe([0.0])
        live.confirm([1.0], reward)
    assert inputs["rtg"].flatten().tolist() == expected
    assert next(iter(WindowDataset(lake, length=5)))["rtg"].flatten().tolist() == [15, 14, 12, 9, 5]


def test_refused_calls_change_nothing(tmp_path):
    item, rewards = episode(), {"energy": -1, "comfort": 0}
    tokenizer = Tokenizer.fit(lake_of(tmp_path, item), forecast=True)
    plain, abused = (LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 2, rewards) for _ in range(2))
    for t in range(4):
        for call in (
            lambda: abused.confirm([20, 20], rewards),
            lambda: abused.observe([1, 2], forecast=3),
            lambda: abused.observe({"hour": 1}, forecast=3),
            lambda: abused.observe(item.obs[0], target_return={"energy": 5, "comfort": 5}),
        ):
            with pytest.raises(ValueError):
                call()
        assert_same(abused.observe(item.obs[t], forecast=3), plain.observe(item.obs[t], forecast=3))
        for call in (
            lambda: abused.observe(item.obs[0], forecast=3),
            lambda: abused.confirm([20, np.nan], rewards),
            lambda: abused.confirm([20, 20], {"energy": -1}),
            lambda: abused.confirm([20, 20], rewards | {"comfort": np.inf}),
        ):
            with pytest.raises(ValueError):
                call()
        for live in (plain, abused):
            live.confirm(item.actions[t], rewards)
    abused.reset()
    assert abused.observe(item.obs[0], forecast=[])["time_mask"].tolist() == [[1, 0]] and abused.return_to_go == rewards


def histories(result):
    return [
        result["action_history_raw"]["action"],
        result["action_history_mask"],
        result["state_history_raw"][STATE],
        result["state_history_mask"],
    ]


CALLS = st.sampled_from(
    [
        "observe",
        "observe",
        "observe",
        "run",
        "run",
        "run",
        "part",
        "moved",
        "early",
        "gap",
        "wide",
        "other",
        "session",
        "reconnect",
        "reset",
    ]
)


@settings(max_examples=150)
@given(st.lists(CALLS, min_size=4, max_size=25))
def test_any_sequence_of_calls_goes_as_in_the_reference(calls):
    def attempt(history, call):
        done = history.completed_commands
        count = {"part": 3}.get(call, 50 - done % 50)
        commands = done + np.arange(count * 14.0).reshape(count, 14)
        confirmed = {
            "before_counter": done + (call == "gap"),
            "after_counter": done + count,
            "episode_id": "x" if call == "other" else "e",
        }
        try:
            if call in ("reset", "reconnect"):
                return history.reset("e") if call == "reset" else history.invalidate_on_reconnect()
            if call in ("run", "part", "gap", "other"):
                return history.record_completed(commands, **confirmed)
            state = np.full(14, done + (call == "moved")) if call != "wide" else np.ones((2, 14))
            result = history.observe(
                {STATE: state, "extra": 1}, done + (call == "early"), session_id="s" if call == "session" else None
            )
            return sorted(result), [(array.dtype, array.tolist()) for array in histories(result)]
        except ValueError:
            return "refused"

    ours, theirs = CommandHistory("e"), reference("command_history").RolloutCombinedHistory("e")
    for call in calls:
        assert attempt(ours, call) == attempt(theirs, call)
        assert (ours.completed_commands, ours.invalidated) == (theirs.completed_commands, theirs.invalidated)


def test_the_audit_is_whole_and_a_refused_reset_changes_nothing(tmp_path):
    history = CommandHistory("a", tmp_path, stride=2)
    history.observe({STATE: [1.0]}, 0, call=np.int64(1))
    first = history.episode_output
    history.reset("b")
    history.observe({STATE: [5.0]}, 0)
    with pytest.raises(FileExistsError):
        history.reset("a")
    history.record_completed(np.ones((2, 3)), before_counter=0, after_counter=2, episode_id="b")
    for _ in range(2):
        history.observe({STATE: [6.0]}, np.int64(2))
    with pytest.raises(ValueError, match=r"\[N, 3\]"):
        history.record_completed(np.ones((2, 4)), before_counter=2, after_counter=4, episode_id="b")
    assert np.load(first / "combined_history_00000.npz")["current_public_state"] == 1
    assert json.loads((first / "combined_history_audit.jsonl").read_text())["call"] == 1
    _, entry = map(json.loads, (history.episode_output / "combined_history_audit.jsonl").read_text().splitlines())
    saved = np.load(history.episode_output / "combined_history_00002.npz")
    assert entry["action_history_sha256"] == hashlib.sha256(saved["action_history_raw"].tobytes()).hexdigest()
    assert (entry["past_decision_counters"], entry["valid_action_rows"], entry["valid_state_rows"]) == ([0], 2, 1)


@given(st.integers(1, 7), st.integers(1, 9), st.integers(1, 3))
def test_takes_yield_the_same_histories_from_a_lake(tmp_path_factory, stride, actions, states):
    lake = lake_of(tmp_path_factory.getbasetemp(), episode(30))
    (item,) = lake
    takes = {"commands": Take("action", range(-actions, 0)), "states": Take("obs", range(-states * stride, 0, stride))}
    dataset = WindowDataset(lake, length=stride, stride=stride, sampling="sweep", takes=takes)
    history = CommandHistory("e", stride=stride, actions=actions, states=states, action_width=2)
    for window in dataset:
        t = int(window["start"])
        for ours, name in zip(
            histories(history.observe({STATE: item.obs[t]}, t)),
            ("commands", "commands_mask", "states", "states_mask"),
            strict=True,
        ):
            assert np.array_equal(ours, window[name])
        executed = item.actions[t : t + stride]
        history.record_completed(executed, before_counter=t, after_counter=t + len(executed), episode_id="e")


@pytest.mark.parametrize("given", [0, [0.0], {"total": 0}])
def test_a_tokenizer_without_rewards_says_that_it_takes_no_target(tmp_path, given):
    tokenizer = Tokenizer.fit(lake_of(tmp_path, episode(rewards=None)))
    with pytest.raises(ValueError, match="without rewards, so leave out target_return"):
        LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 4, given)
    (live := LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 4)).observe(episode().obs[0])
    with pytest.raises(ValueError, match="without rewards, so leave out rewards"):
        live.confirm([20, 25], given)
