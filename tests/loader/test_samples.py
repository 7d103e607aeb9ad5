import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

from trajlake.loader import Samples, Take, Tokenizer, WindowDataset

from support import assert_same, counting, in_order, lake_of, picks, python


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(1, 9), st.integers(1, 5))
def test_every_start_is_listed_once_in_order(tmp_path_factory, sizes, length, stride):
    lake = lake_of(tmp_path_factory.getbasetemp(), *(counting(size, 100 * n) for n, size in enumerate(sizes)))
    episodes, samples = in_order(lake), Samples(lake, length=length, stride=stride)
    expected = [(n, t) for n, item in enumerate(episodes) for t in range(0, max(len(item) - length, 0) + 1, stride)]
    assert picks(iter(samples)) == picks([samples[:]]) == expected and len(samples) == len(expected)
    assert samples[:]["obs"][:, 0, 0].tolist() == [episodes[n].obs[t, 0] for n, t in expected]


@pytest.mark.parametrize("options", [{}, {"tokenizer": True}, {"tokenizer": True, "compact": True}])
def test_a_sample_is_the_window_of_a_dataset(sample, options):
    options = options | {"tokenizer": Tokenizer.fit(sample) if options else None, "length": 6}
    samples, dataset, ids = (
        Samples(sample, **options),
        WindowDataset(sample, **options),
        sample.episodes()["episode_id"],
    )
    batch = samples[[9000, 0, -1]]
    for row, (number, start) in enumerate(picks([batch])):
        assert_same({name: values[row] for name, values in batch.items()}, dataset.window(ids[number], start))
    assert_same(samples[-1], dataset.window(ids[-1], 432 - 6))
    assert_same({name: values[0] for name, values in samples.at([3], [430]).items()}, dataset.window(ids[3], 430))


def test_takes_stand_alone_or_beside_tokens(sample):
    takes = {"hour": Take("obs_hour")}
    assert list(Samples(sample, takes)[0]) == ["episode", "start", "hour", "hour_mask"]
    assert {"hour", "feature_values", "pref_lambda"} <= Samples(sample, takes, tokenizer=Tokenizer.fit(sample))[
        0
    ].keys()


def test_indices_of_every_kind(tmp_path):
    samples = Samples(lake_of(tmp_path, counting(5)))
    for index in ([4, 1], (4, 1), np.array([-1, 1], np.int8), torch.tensor([4, 1]), slice(4, 0, -3), range(4, 0, -3)):
        assert samples[index]["start"].tolist() == [4, 1]
    assert [samples[index]["start"].tolist() for index in (np.int32(2), torch.tensor(2), -3)] == [2] * 3
    assert samples[[]]["obs"].shape == (0, 1, 1) and samples.at(0, [1, 3])["obs"].flatten().tolist() == [2, 4]
    for call in (
        lambda: samples[5],
        lambda: samples[[0, -6]],
        lambda: samples.at(1, 0),
        lambda: samples.at(0, [5]),
        lambda: samples.at(-1, 0),
        lambda: samples.at(0, -1),
    ):
        with pytest.raises(IndexError, match="outside"):
            call()
    for index in (0.5, [0.5], [True, False], [[0]]):
        with pytest.raises(TypeError):
            samples[index]


def test_arguments_in_the_wrong_place_are_explained(sample):
    with pytest.raises(TypeError, match="length=20"):
        WindowDataset(sample, 20)
    with pytest.raises(TypeError, match="tokenizer="):
        Samples(sample, Tokenizer.fit(sample))


def test_numpy_samples_never_import_torch(sample):
    code = """
import sys
from trajlake.loader import Samples, Take, Tokenizer
from trajlake.query import Lake
lake = Lake(sys.argv[1])
samples = Samples(lake, {"policy": Take("policy")}, tokenizer=Tokenizer.fit(lake), length=4, numpy=True)
batches = [samples[list(range(200))] for _ in range(3)] + [samples[0], samples.at([1], [2]), *samples.__getitems__([1])]
repr(samples)
print({type(value).__name__ for batch in batches for value in batch.values()} == {"ndarray", "list", "str"})
print("torch" in sys.modules)
"""
    assert python(code, sample.path).stdout.split() == ["True", "False"]


@pytest.fixture
def samples(sample):
    return Samples(sample, {"hour": Take("obs_hour", range(3)), "policy": Take("policy")}, stride=100)


def test_a_dataloader_gives_what_indexing_gives(samples):
    for dataset in (samples, Subset(samples, range(20)), ConcatDataset([samples]), pickle.loads(pickle.dumps(samples))):
        batch = next(iter(DataLoader(dataset, batch_size=7)))
        assert type(batch) is dict
        assert_same(batch, samples[:7])
    assert sorted(picks(DataLoader(samples, batch_size=32, shuffle=True))) == picks([samples[:]])


def replace_first(items):
    items[0]["start"] = items[0]["start"] + 1


def add_to_all(items):
    for item in items:
        item["twice"] = 2 * item["start"]


@pytest.mark.parametrize(
    "change",
    [
        replace_first,
        add_to_all,
        lambda items: items[0]["hour"].fill_(-1),
        lambda items: items.sort(key=lambda item: -item["start"]),
        lambda items: items.pop(),
        lambda items: items.append(items[0]),
    ],
)
def test_what_a_collate_function_does_to_the_samples_counts(samples, change):
    def collate(items):
        assert isinstance(items[0], dict)
        change(items)
        return default_collate(items)

    assert_same(
        next(iter(DataLoader(samples, batch_size=3, collate_fn=collate))), collate([samples[i] for i in range(3)])
    )


def test_reprs_show_what_is_given(sample, tmp_path):
    assert repr(Samples(lake_of(tmp_path, counting(5)), {"x": Take("obs", [0, 1])}, length=2)) == (
        "Samples(4 of 1 episode; episode int64, start int64, x float32[2, 1])"
    )
    text = repr(WindowDataset(sample, batch_size=10, windows=50, length=2))
    assert "5 batches of 10 from 34 episodes" in text and "reward float32[2, 2]" in text
