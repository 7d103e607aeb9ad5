import tracemalloc
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest import Writer
from trajlake.loader import Take, Tokenizer, WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import assert_same, counting, episode, in_order, lake_of, picks


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
    st.integers(1, 6),
    st.sampled_from(["steps", "episodes", "reward", "sweep"]),
)
def test_raw_windows_and_takes_equal_padded_slices(tmp_path_factory, sizes, length, sampling):
    lake = lake_of(tmp_path_factory.getbasetemp(), *(counting(size, 100 * n) for n, size in enumerate(sizes)))
    episodes, offsets = in_order(lake), [-3, 0, 7]
    for batch in WindowDataset(
        lake, length=length, batch_size=7, windows=21, sampling=sampling, takes={"past": Take("action", offsets)}
    ):
        for row, (number, start) in enumerate(picks([batch])):
            values = episodes[number].obs[:, 0].tolist() if number >= 0 else []
            expected = (values[start:] + [0] * length)[:length]
            assert (
                batch["obs"][row, :, 0].tolist()
                == batch["reward"][row, :, 0].tolist()
                == (-batch["action"][row, :, 0]).tolist()
                == expected
            )
            assert batch["rtg"][row, :, 0].tolist() == [sum(values[start + t :]) for t in range(length)]
            assert batch["time_mask"][row].tolist() == [value != 0 for value in expected]
            taken = [-values[start + offset] if 0 <= start + offset < len(values) else 0 for offset in offsets]
            assert (batch["past"][row, :, 0].tolist(), batch["past_mask"][row].tolist()) == (
                taken,
                [value != 0 for value in taken],
            )


def test_layouts_are_united_by_name(tmp_path):
    image = np.full((1, 2, 2), 255, np.uint8)
    first = Episode({"a": [1.0], "b": [2.0], "im": image}, [[5, 6]], {"energy": [1.0]}, extras={"t": [2**60 + 1]})
    lake = lake_of(tmp_path, first, Episode({"c": [3.0], "a": [4.0]}, [7], {"comfort": [2.0], "energy": [3.0]}))
    dataset = WindowDataset(lake, length=1, takes={"when": Take("extra_t", [0]), "b": Take("obs_b", [0])})
    assert dataset.objectives == ["energy", "comfort"] and len(dataset.action_keys) == 3
    for item in lake:
        window, has_image = dataset.window(item.id, 0), "obs_im" in item.columns
        present = {
            key: value
            for key, value, has in zip(dataset.obs_keys, window["obs"][0].tolist(), window["obs_mask"], strict=True)
            if has
        }
        assert present == dict(zip(item.obs_keys, item.obs[0], strict=True))
        assert (
            window["action"][0][window["action_mask"]].tolist() == item.actions[0].tolist()
            and window["action"].dtype == torch.int64
        )
        assert window["reward"][0].tolist() == ([1, 0] if has_image else [3, 2])
        assert (window["obs_im"].dtype, window["obs_im"].sum(), window["obs_im_mask"]) == (
            torch.uint8,
            1020 * has_image,
            has_image,
        )
        assert (window["when"].item(), window["when_mask"].item(), window["b"].item()) == (
            (2**60 + 1) * has_image,
            has_image,
            2 * has_image,
        )


def shares(dataset, lake, column="length"):
    drawn = torch.cat([batch["episode"] for batch in dataset]).numpy()
    return {
        key: count / len(drawn) for key, count in Counter(lake.episodes()[column].to_numpy()[drawn].tolist()).items()
    }


@pytest.mark.parametrize("block_files", [None, 1])
@pytest.mark.parametrize(
    ("sampling", "expected"),
    [("steps", {2: 3 / 10, 4: 1 / 10, 9: 6 / 10}), ("episodes", {2: 3 / 5, 4: 1 / 5, 9: 1 / 5})],
)
def test_odds_follow_the_sampling_and_the_boost(tmp_path, sampling, expected, block_files):
    with Writer(tmp_path) as writer:
        for steps in (2, 4, 9):
            writer.add(counting(steps))
            writer.commit()
    lake = Lake(tmp_path).boost(pl.col("length") == 2, 3)
    dataset = WindowDataset(lake, length=4, batch_size=1000, windows=40_000, sampling=sampling, block_files=block_files)
    assert shares(dataset, lake) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("stride", "expected"), [(1, range(7)), (3, [0, 3, 6]), (4, [0, 4])])
@pytest.mark.parametrize("sampling", ["steps", "episodes", "reward"])
def test_every_start_is_possible_the_last_too(tmp_path, sampling, stride, expected):
    dataset = WindowDataset(
        lake_of(tmp_path, counting(10)), length=4, batch_size=500, windows=2000, sampling=sampling, stride=stride
    )
    assert {start for _, start in picks(dataset)} == set(expected)


def test_reward_sampling_has_the_odds_of_the_old_softmax(tmp_path):
    rewards, rng = np.array([0, 3, -2, 5, 1, 0, -4, 2.0]), np.random.default_rng(0)
    candidates = rng.integers(0, 7, (40_000, 20))
    scores = (rewards[:-1] + rewards[1:])[candidates]
    odds = np.exp((scores - scores.max(1, keepdims=True)) / (scores.std(1, keepdims=True) + 1e-6))
    expected = np.bincount(candidates.ravel(), (odds / odds.sum(1, keepdims=True)).ravel()) / 40_000
    dataset = WindowDataset(
        lake_of(tmp_path, Episode(rewards, rewards, rewards)), length=2, batch_size=4000, sampling="reward"
    )
    np.testing.assert_allclose(np.bincount([start for _, start in picks(dataset)]) / 60_000, expected, atol=0.007)


def test_the_default_sampling_does_not_favour_an_empty_building(hvac):
    office = hvac.filter("building = 'officesmall' AND length = 2976")
    tokenizer = Tokenizer.compat(office)
    plain, biased = (
        next(iter(WindowDataset(office, tokenizer, batch_size=2000, compact=True, **options)))["context"][:, 3].mean()
        for options in ({}, {"sampling": "reward"})
    )
    assert float(plain) == pytest.approx(0.49, abs=0.03) and float(biased) == pytest.approx(0.26, abs=0.03)


@pytest.mark.parametrize("preference", [(5.0, 2.0), (0.3, 0.5)])
def test_preferences_and_noise_have_their_distributions(tmp_path, preference):
    lake = lake_of(tmp_path, episode(2))
    options = {"length": 3, "batch_size": 20_000, "preference": preference, "compact": True}
    plain, noisy = (
        next(iter(WindowDataset(lake, Tokenizer.fit(lake), rtg_noise=noise, **options))) for noise in (0, 0.5)
    )
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    expected = np.quantile(np.random.default_rng(0).beta(*preference, 400_000), levels)
    np.testing.assert_allclose(np.quantile(plain["pref_lambda"], levels), expected, atol=0.015)
    noise = (noisy["rtg"] - plain["rtg"]).reshape(20_000, 6).numpy()
    np.testing.assert_allclose(np.cov(noise.T), np.diag([0.25] * 4 + [0] * 2), atol=0.01)
    assert torch.equal(noisy["rtg_energy"], plain["rtg"][..., 0])


def test_a_window_is_the_same_each_time(sample):
    dataset = WindowDataset(sample, Tokenizer.fit(sample), rtg_noise=0.1)
    name = sample.episodes()["episode_id"][3]
    assert_same(dataset.window(name, 5), dataset.window(name, 5))
    for arguments, cause in (((name, 432), "past the end"), ((name, -1), "at least 0"), (("zz", 0), "No episode")):
        with pytest.raises(ValueError, match=cause):
            dataset.window(*arguments)


@pytest.mark.parametrize("prefetch", [0, 2])
def test_memory_is_recycled_but_never_while_any_view_is_held(sample, prefetch):
    dataset = WindowDataset(sample, Tokenizer.fit(sample), batch_size=32, windows=32 * 30, prefetch=prefetch)
    held = []
    for number, batch in enumerate(dataset):
        if number < 3:
            view = [batch["feature_values"], batch["feature_values"][1:, 2].T, batch["feature_values"].numpy()[::2]][
                number
            ]
            held.append((view, np.array(view.tolist())))
        assert batch["feature_ids"].min() == 0
        batch["feature_ids"].fill_(-1)
    assert all(np.array_equal(view.tolist(), copy) for view, copy in held)


def test_a_running_stream_allocates_no_large_array(sample):
    stream = iter(WindowDataset(sample, Tokenizer.fit(sample), batch_size=128, kernel="numpy"))
    size = sum(value.nbytes for value in next(stream).values())
    tracemalloc.start()
    for _ in range(5):
        next(stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling": "rewards"}, "Did you mean 'reward'"),
        ({"length": 0}, "length"),
        ({"batch_size": 2.0}, "batch_size"),
        ({"compact": True}, "needs a tokenizer"),
        ({"preference": 2}, "preference"),
        ({"rank": 2, "world_size": 2}, "rank=2"),
        ({"world_size": 2}, "needs rank"),
        ({"takes": {"obs": Take("action", [0])}}, "overwrite"),
        ({"takes": {"x": Take("actions", [0])}}, "Did you mean 'action'"),
    ],
)
def test_wrong_options_are_explained(sample, options, message):
    with pytest.raises(ValueError, match=message):
        WindowDataset(sample, **options)


def test_values_that_float32_cannot_hold_are_refused(tmp_path):
    for item in (Episode([1e300], [0.0]), Episode([0.0], [0], [1e300])):
        with pytest.raises(DataError, match="too large for the loader's float32"):
            WindowDataset(lake_of(tmp_path, item))
    lake = lake_of(tmp_path, Episode([0.0], [2**24 + 1]))
    assert next(iter(WindowDataset(lake, length=1)))["action"].item() == 2**24 + 1
    with pytest.raises(DataError, match="too large for the loader's float32"):
        WindowDataset(lake, Tokenizer.fit(lake, action_range=(0, 2**25)))
