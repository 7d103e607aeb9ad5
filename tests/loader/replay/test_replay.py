import copy
import json
import pickle
import threading

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from trajlake.loader import FragmentBuffer, Mix, ReplayBuffer, Samples, Scaler, Transitions
from trajlake.loader.compiling import KernelChoice
from trajlake.loader.replay import priorities
from trajlake.schema import DataError, Episode

from support import assert_same, episode, lake_of, numbered_files, python


def filled(values, capacity=None, **options):
    buffer = ReplayBuffer(capacity, **options)
    buffer.extend(x=np.array(values))
    return buffer


@given(st.none() | st.integers(1, 6), st.lists(st.integers(0, 11), max_size=4), st.sampled_from([None, 0.6]))
def test_extend_equals_repeated_add(capacity, sizes, alpha):
    many, single, total = ReplayBuffer(capacity, alpha=alpha), ReplayBuffer(capacity, alpha=alpha), 0
    for size in sizes:
        values, total = total + np.arange(size), total + size
        many.extend(x=values, image=values[:, None, None].repeat(2, 2).astype(np.uint8), done=values > 3)
        for value in values:
            single.add(x=value, image=np.full((1, 2), value, np.uint8), done=bool(value > 3))
    assert sorted(int(row["x"]) for row in many) == list(range(total))[-(capacity or 99) :]
    for ours, theirs in zip(many, single, strict=True):
        assert_same(ours, theirs)
    if total:
        assert_same(many.sample(9), single.sample(9))


def test_rows_are_copied_and_keep_dtype_and_shape_as_the_buffer_grows():
    buffer, state = ReplayBuffer(), np.zeros((2, 3), np.float16)
    for value in range(2000):
        state[:] = value
        buffer.add(state=state, reward=float(value), action=torch.tensor([value], dtype=torch.int32))
    batch = buffer.sample(2000, replace=False)
    assert [(value.dtype, value.shape[1:], value.is_contiguous()) for value in batch.values()] == [
        (torch.float16, (2, 3), True),
        (torch.float64, (), True),
        (torch.int32, (1,), True),
    ]
    assert sorted(batch["state"][:, 1, 2].tolist()) == list(range(2000)) and torch.equal(
        batch["reward"].int(), batch["action"][:, 0]
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"x": [1.0], "n": 1}, r"'x' has shape"),
        ({"x": [1.0, 2.0]}, "Missing: n"),
        ({"x": [1.0, 2.0], "m": 1}, "Unknown: m"),
        ({"x": [1.0, 2.0], "n": 0.5}, "do not fit"),
        ({"x": [1.0, 2.0], "n": "a"}, "numbers"),
    ],
)
def test_a_bad_row_changes_nothing(fields, cause):
    buffer = ReplayBuffer(1)
    buffer.add(x=[7.0, 8.0], n=9)
    for call in (
        lambda: buffer.add(**fields),
        lambda: buffer.extend(**{name: [value] for name, value in fields.items()}),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
    assert (len(buffer), buffer[0]["x"].tolist(), buffer[0]["n"]) == (1, [7, 8], 9)


def test_sampling_is_seeded_on_its_own_and_refuses_the_impossible():
    first = filled(range(50), seed=1).sample(20)["x"]
    np.random.seed(5)
    assert torch.equal(first, filled(range(50), seed=1).sample(20)["x"]) and not torch.equal(
        first, filled(range(50)).sample(20)["x"]
    )
    for call, cause in (
        (lambda: ReplayBuffer().sample(1), "empty"),
        (lambda: filled([1]).sample(2, replace=False), "without replacement"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("size", [5, 5000, 70_000])
def test_frequencies_and_weights_follow_the_priorities(size):
    buffer = filled(range(size), size + 3, alpha=0.5, beta=0.7)
    priorities = np.array([0, 1, 4, 9, 16])[np.arange(size) % 5]
    buffer.update_priorities(np.arange(size), priorities)
    batch = buffer.sample(100_000)
    assert torch.equal(batch["x"], batch["index"])
    np.testing.assert_allclose(np.bincount(batch["x"] % 5) / 100_000, [0, 0.1, 0.2, 0.3, 0.4], atol=0.006)
    np.testing.assert_allclose(batch["weight"], (batch["x"] % 5).double() ** -0.7, rtol=1e-6)
    assert (batch["x"] % 5).min() == 1 and (buffer.sample(4, replace=False)["x"] % 5).min() > 0
    if size > 5:
        assert (batch["x"] < size / 2).float().mean().item() == pytest.approx(0.5, abs=0.01)


def test_a_new_row_gets_the_highest_priority_also_over_an_old_slot():
    buffer = filled([0, 1, 2], 3, alpha=1)
    buffer.update_priorities([0, 1, 2], [0, 1, 3])
    buffer.add(x=3)
    np.testing.assert_allclose(np.bincount(buffer.sample(50_000)["x"]) / 50_000, [0, 1 / 7, 3 / 7, 3 / 7], atol=0.01)
    for index, priority in (([0], [np.nan]), ([0], [-1]), ([3], [1]), ([0, 1], [1])):
        with pytest.raises(ValueError):
            buffer.update_priorities(index, priority)


@pytest.mark.parametrize("alpha", [None, 0.6])
@pytest.mark.parametrize(("capacity", "rows"), [(7, 0), (7, 11), (5000, 1500), (None, 1500)])
def test_a_loaded_or_copied_buffer_goes_on_as_the_original(tmp_path, alpha, capacity, rows):
    buffer = ReplayBuffer(capacity, alpha=alpha, seed=3)
    for value in range(rows):
        buffer.add(x=np.full((2, 2), value, np.float32), done=value % 2 == 0)
    if rows and alpha:
        buffer.update_priorities(buffer.sample(5)["index"], np.arange(5.0))
    buffer.save(tmp_path / "buffer.arrow")
    twins = [buffer, ReplayBuffer.load(tmp_path / "buffer.arrow"), copy.deepcopy(buffer)]
    for twin in twins:
        twin.add(x=np.full((2, 2), -1, np.float32), done=False)
    expected, *others = (twin.sample(64) for twin in twins)
    for batch in others:
        assert_same(batch, expected)
    (tmp_path / "buffer.arrow").write_bytes(b"ARROW1")
    with pytest.raises(DataError, match=r"buffer\.arrow"):
        ReplayBuffer.load(tmp_path / "buffer.arrow")


@pytest.mark.parametrize("options", [{"capacity": 64}, {"capacity": 64, "alpha": 0.6}, {}])
def test_no_row_is_half_written_while_another_thread_adds(options):
    buffer = ReplayBuffer(**options)

    def add():
        for value in range(1, 1500):
            buffer.extend(a=np.full((5, 300), value), b=np.full(5, value))
            buffer.add(a=np.full(300, -value), b=-value)

    buffer.add(a=np.zeros(300, int), b=0)
    (thread := threading.Thread(target=add)).start()
    while True:
        batch = buffer.sample(32)
        assert (batch["a"] == batch["b"][:, None]).all()
        if not thread.is_alive():
            break


@pytest.mark.parametrize("kernel", ["numpy", "numba"])
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans(), st.booleans()), min_size=1, max_size=4), st.integers(1, 4))
def test_transitions_equal_a_slow_loop(tmp_path_factory, kernel, shapes, n_step):
    episodes, expected = [], []
    for number, (steps, terminated, has_final) in enumerate([(3, False, False), *shapes]):
        obs = 100.0 * number + np.arange(1, steps + 2)
        episodes.append(
            Episode(obs[: steps + has_final], obs[:steps], obs[:steps], terminated=terminated, truncated=not terminated)
        )
        usable = steps if terminated or has_final else steps - 1
        for t in range(usable):
            span = min(n_step, usable - t)
            ends = terminated and t + span == steps
            following = obs[t + span] if t + span < steps or has_final else 0
            expected.append(
                (obs[t], sum(0.5**k * obs[t + k] for k in range(span)), following, ends, 0 if ends else 0.5**span)
            )
    source = Transitions(lake_of(tmp_path_factory.getbasetemp(), *episodes), n_step=n_step, gamma=0.5)
    source._kernel = KernelChoice(kernel)
    batch = source.sample(len(source), replace=False)
    columns = (batch[name].flatten().tolist() for name in ("obs", "reward", "next_obs", "terminated", "discount"))
    assert sorted(zip(*columns, strict=True)) == sorted(expected) and torch.equal(batch["obs"], batch["action"])


def test_objectives_weights_images_and_layouts_in_transitions(tmp_path, sample):
    frames = np.arange(3, dtype=np.uint8)[:, None, None].repeat(2, 1)
    made = [
        Episode({"x": np.full(3, n), "im": frames}, [0, 1], {"a": [1, 1], "b": [10, 10]}, labels={"n": n})
        for n in (0, 1)
    ]
    lake = lake_of(tmp_path, *made)
    for objective, reward in (("total", 11), ("b", 10), ({"a": 2, "b": 0.5}, 7)):
        assert Transitions(lake, objective=objective).sample(3)["reward"].tolist() == [reward] * 3
    with pytest.raises(DataError, match="No objective 'c'"):
        Transitions(lake, objective="c")
    batch = Transitions(lake.boost(pl.col("n") == 1, 3)).sample(10_000)
    assert batch["obs"].mean().item() == pytest.approx(0.75, abs=0.02) and torch.equal(
        batch["next_obs_im"], batch["obs_im"] + 1
    )
    batch = Transitions(sample).sample(500)
    assert set(batch["obs_mask"].sum(1).tolist()) == {31, 46} and not batch["next_obs"][~batch["obs_mask"]].any()


def counts(mix, n):
    return np.bincount(mix.sample(n)["x"], minlength=len(mix.sources))


def test_shares_are_exact_over_time():
    assert all(counts(Mix([(filled([0]), 0.29), (filled([1]), 0.71)]), 100)[0] == 29 for _ in range(3))
    mix = Mix([(filled([0]), 0.05), (filled([1]), 0.95)])
    assert sum(counts(mix, 16)[0] for _ in range(100)) == 80


@given(
    st.lists(st.integers(0, 9), min_size=2, max_size=5).filter(any),
    st.lists(st.integers(1, 9), min_size=1, max_size=20),
)
def test_no_source_ever_drifts_from_its_share(shares, sizes):
    mix, drawn = Mix([(filled([number]), share) for number, share in enumerate(shares)]), 0
    for done, size in zip(np.cumsum(sizes), sizes, strict=True):
        drawn += counts(mix, size)
        assert drawn.sum() == done and np.abs(drawn - done * np.array(shares) / sum(shares)).max() < 1.5


def test_a_mix_sees_live_lengths():
    late = ReplayBuffer()
    with pytest.raises(ValueError, match="empty"):
        Mix([(late, 1)]).sample(1)
    stream = iter(Mix([(filled([0]), 1), (late, 3)]).batches(2, 8))
    assert next(stream)["x"].tolist() == [0] * 8
    late.add(x=1)
    assert sorted(next(stream)["x"].tolist()) == [0] * 2 + [1] * 6 and next(stream, None) is None


def test_a_mix_of_a_lake_and_a_prioritized_buffer(tmp_path):
    offline, online = Transitions(lake_of(tmp_path, episode())), ReplayBuffer(alpha=0.6)
    online.add(obs=np.zeros(5), action=np.zeros(2), reward=9.0, next_obs=np.zeros(5), terminated=False, discount=0.99)
    batch = Mix([(offline, 0.5), (online, 0.5)]).sample(8)
    assert batch["reward"].dtype == torch.float32 and torch.equal(batch["reward"] == 9, batch["source"] == 1)
    assert torch.equal(batch["index"], batch["source"] - 1)
    with pytest.raises(ValueError, match="same fields"):
        Mix([(offline, 1), (filled([1]), 1)]).sample(8)


def test_workers_share_the_batches_and_repeat_no_draws():
    loader = DataLoader(Mix([(filled(range(10**5)), 1)]).batches(5, 4), batch_size=None, num_workers=2)
    batches = [tuple(sorted(batch["x"].tolist())) for _ in range(2) for batch in loader]
    assert len(loader) == 5 and len(set(batches)) == len(batches) == 10


def test_workers_draw_anew_in_each_pass_under_one_seed_and_their_parent_has_no_state(sample):
    source, passes = Transitions(sample), []
    state, loader = source.state_dict(), DataLoader(source.batches(2, 8), batch_size=None, num_workers=1)
    for _ in range(2):
        torch.manual_seed(0)
        passes.append([batch["reward"].tolist() for batch in loader])
    assert passes[0] != passes[1]
    for saved in (source, loader.dataset):
        with pytest.raises(ValueError, match="StatefulDataLoader"):
            saved.state_dict()
    source.load_state_dict(state)
    assert source.state_dict() == state


def test_persistent_workers_are_refused_a_buffer_but_not_a_lake(sample):
    def loader(source):
        return DataLoader(source.batches(2, 4), batch_size=None, num_workers=1, persistent_workers=True)

    for source in (filled([1]), Mix([(Mix([(filled([1]), 1)]), 1)])):
        list(batches := loader(source))
        with pytest.raises(ValueError, match="would never draw new rows"):
            list(batches)
    batches = loader(Mix([(Transitions(sample), 1)]))
    assert len([*batches, *batches]) == 4


def test_what_a_mix_or_a_buffer_could_not_use_is_refused_at_once(sample, tmp_path):
    for sources in ([(Samples(sample), 1)], [(sample, 1)], [(FragmentBuffer(2), 1)], [filled([1, 2])]):
        with pytest.raises(TypeError, match="A Mix"):
            Mix(sources)
    lakes = (lake_of(tmp_path, Episode([[1.0, 2]] * 2, [0.0, 0], obs_keys=list(keys))) for keys in ("ab", "ba"))
    with pytest.raises(DataError, match="obs_keys in different orders"):
        Mix([(Transitions(lake), 1) for lake in lakes])
    with pytest.raises(ValueError, match="Pass alpha"):
        ReplayBuffer(beta=1.0)
    with pytest.raises(ValueError, match="Did you mean 'next_obs'"):
        Scaler.fit_dynamics(sample, fields={"nextobs": "x"})


def test_a_scaler_is_exact_and_travels_with_its_model():
    data = torch.tensor([[101_275.0, 3], [101_375, 3]]).repeat(5000, 1)
    model, fresh = (torch.nn.Sequential(Scaler()) for _ in range(2))
    model[0].fit(data.split(3001))
    assert (model[0].mean.tolist(), model[0].std.tolist()) == ([101_325, 3], [50, 1])
    mean, std = model[0].inverse_transform(model(data), torch.ones(2))
    assert torch.equal(mean, data) and std.tolist() == [50, 1]
    model[0].deactivate()
    fresh.load_state_dict(model.state_dict())
    assert fresh(data) is data
    fresh[0].activate()
    assert fresh(data)[:2].tolist() == [[-1, 0], [1, 0]] and fresh.to("meta")[0].std.is_meta


def test_dynamics_scalers_from_a_lake_and_from_a_buffer(tmp_path, monkeypatch):
    for module in ("buffer", "transitions"):
        monkeypatch.setattr(f"trajlake.loader.replay.{module}.CHUNK_BYTES", 900)
    item, buffer = episode(terminated=True), ReplayBuffer()
    obs, rewards = item.obs.astype(float), item.rewards["total"]
    following = np.vstack([obs[1:], np.full(5, np.nan)])
    buffer.extend(state=obs, action=item.actions, reward=rewards, next_obs=following)
    expected = np.hstack([obs, item.actions]), np.column_stack([rewards, following - obs])
    for scalers in (Scaler.fit_dynamics(lake_of(tmp_path, item)), Scaler.fit_dynamics(buffer, fields={"obs": "state"})):
        for scaler, values in zip(scalers, expected, strict=True):
            np.testing.assert_allclose(
                [scaler.mean, scaler.std], [np.nanmean(values, 0), np.nanstd(values, 0)], rtol=1e-5
            )


def test_a_scaler_fits_the_observations_of_a_lake(tmp_path):
    item = episode(final_obs=np.zeros(5))
    for source in (lake := lake_of(tmp_path, item), Transitions(lake)):
        scaler, obs = Scaler().fit(source), item.obs.astype(float)
        np.testing.assert_allclose([scaler.mean, scaler.std], [obs.mean(0), obs.std(0)], rtol=1e-6)


def test_a_mix_within_a_mix_says_whose_index_a_row_holds():
    inner = Mix([(filled([1], alpha=1), 1), (filled([2]), 1), (filled([3], alpha=1), 1)])
    batch = Mix([(filled([0]), 1), (inner, 3), (Mix([(filled([4]), 1)]), 1)]).sample(10)
    rows = set(zip(*(batch[name].tolist() for name in ("x", "source", "leaf_source", "index")), strict=True))
    assert rows == {(0, 0, 0, -1), (1, 1, 1, 0), (2, 1, 2, -1), (3, 1, 3, 0), (4, 2, 4, -1)}


@given(st.lists(st.sampled_from([1, 7, 900, 3000]), max_size=5), st.booleans())
def test_transitions_and_mixes_resume_exactly(sample, sizes, is_mixed):
    def make(seed):
        source = Transitions(sample.boost(pl.col("policy") == "noisy", 2), n_step=2, seed=seed)
        return (
            Mix([(source, 0.3), (Mix([(Transitions(sample, seed=seed), 1)], seed), 0.7)], seed) if is_mixed else source
        )

    source, resumed = make(0), make(1)
    for size in sizes:
        source.sample(size)
    resumed.load_state_dict(json.loads(json.dumps(source.state_dict())))
    for size in (5, 2000, 5):
        assert_same(resumed.sample(size), source.sample(size))


def test_a_replay_state_from_another_source_is_refused(sample):
    state, mix = Transitions(sample).state_dict(), Mix([(Transitions(sample), 1), (Transitions(sample, n_step=2), 1)])
    for other, cause in (
        (Transitions(sample.filter("climate = 'hot'")), "other episodes"),
        (Transitions(sample, gamma=0.5), "gamma was"),
        (mix, "not the state of a Mix"),
    ):
        with pytest.raises(DataError, match=cause):
            other.load_state_dict(state)
    before = mix.state_dict()
    with pytest.raises(DataError, match="n_step was"):
        mix.load_state_dict(Mix([(Transitions(sample, seed=1), 1), (Transitions(sample), 1)]).state_dict())
    assert mix.state_dict() == before


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("workers", [0, 2])
def test_replay_batches_resume_through_a_stateful_dataloader(sample, workers):
    first, second = (
        StatefulDataLoader(Transitions(sample).batches(7, 4), batch_size=None, num_workers=workers) for _ in range(2)
    )
    stream = iter(first)
    next(stream), next(stream), next(stream)
    second.load_state_dict(first.state_dict())
    for theirs, ours in zip(second, stream, strict=True):
        assert_same(theirs, ours)


@pytest.mark.parametrize("size", [5, 5000, 70_000])
def test_the_compiled_sum_tree_equals_numpy_s(monkeypatch, size):
    def run(kernel):
        monkeypatch.setattr(priorities, "_kernel", KernelChoice(kernel))
        buffer, batches = filled(range(size), size + 3, alpha=0.5), []
        for turn in range(30):
            batches.append(buffer.sample(200))
            buffer.update_priorities(batches[-1]["index"], 1000.0 * (batches[-1]["x"] % 5))
            buffer.add(x=turn)
        return batches

    for theirs, ours in zip(run("numba"), run("numpy"), strict=True):
        assert_same(theirs, ours)


def with_each_kernel(lake, **options):
    plain, fast = (Transitions(lake, **options) for _ in range(2))
    plain._kernel, fast._kernel = KernelChoice("numpy"), KernelChoice("numba")
    return plain, fast


@pytest.mark.parametrize("n_step", [1, 3])
def test_compiled_transitions_equal_numpy_s(sample, n_step):
    plain, fast = with_each_kernel(sample, n_step=n_step, objective={"comfort": 2, "energy": 0.5})
    assert_same(fast.sample(5000), plain.sample(5000))
    assert fast._kernel.last == "numba"


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 89), unique=True), st.booleans()), min_size=1, max_size=3),
    st.integers(1, 150),
    st.integers(1, 4),
    st.booleans(),
)
def test_compiled_transitions_equal_numpy_s_for_any_layouts(tmp_path_factory, layouts, pixels, n_step, is_discrete):
    rng, episodes = np.random.default_rng(0), []
    for keys, has_image in layouts:
        for steps, has_final, terminated in ((1, False, True), (5, True, False), (4, False, False)):
            obs = {f"x{key}": rng.random(steps + has_final) for key in keys}
            obs |= (
                {"im": rng.integers(0, 255, (steps + has_final, pixels, 1), np.uint8)} if has_image or not keys else {}
            )
            actions = rng.integers(0, 9, steps) if is_discrete else rng.random((steps, 1 + len(keys)))
            episodes.append(Episode(obs, actions, rng.random(steps), terminated=terminated))
    plain, fast = with_each_kernel(lake_of(tmp_path_factory.getbasetemp(), *episodes), n_step=n_step)
    theirs, ours = fast.sample(100), plain.sample(100)
    assert_same(theirs, ours)
    assert list(theirs) == list(ours)


def test_compiled_transitions_of_a_view_s_pieces_equal_numpy_s(sample):
    plain, fast = with_each_kernel(sample.keep_steps("step >= 7").cut(11), n_step=2)
    assert_same(fast.sample(5000), plain.sample(5000))


def test_transitions_from_more_files_than_can_be_mapped_are_compiled_too(tmp_path, monkeypatch):
    monkeypatch.setattr("trajlake.loader.cache.maps.MOST_MAPS", 6)
    monkeypatch.setattr("trajlake.loader.cache.maps._MOST_COPIED_BYTES", 0)
    with pytest.warns(UserWarning, match="can be mapped"):
        _, fast = with_each_kernel(numbered_files(tmp_path, [5] * 9))
    batch = fast.sample(2, replace=False)
    assert torch.equal(batch["next_obs"], batch["obs"] + 1) and fast._kernel.last == "numba"


def test_compiled_transitions_go_on_in_another_process(sample, tmp_path):
    plain, fast = with_each_kernel(sample)
    fast.sample(5000), plain.sample(5000)
    (tmp_path / "source").write_bytes(pickle.dumps(fast))
    script = "import pickle, sys, torch; source = pickle.load(open(sys.argv[1], 'rb'))"
    python(f"{script}; torch.save([source.sample(5000) for _ in range(2)], sys.argv[1])", tmp_path / "source")
    for batch in torch.load(tmp_path / "source"):
        assert_same(batch, plain.sample(5000))
