import collections
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from trajlake.ingest import Writer
from trajlake.loader import Samples, WindowDataset
from trajlake.loader.sampling.randomness import permuted
from trajlake.loader.sampling.starts import Listing, Starts
from trajlake.query import Lake

from support import counting, lake_of, numbered_files, picks


@given(st.lists(st.integers(0, 3) | st.integers(0, 3000), min_size=1, max_size=8), st.integers(1, 3))
def test_starts_are_numbered_through(counts, stride):
    expected = [(episode, stride * n) for episode, count in enumerate(counts) for n in range(count)] + [(-1, 0)] * 300
    episodes, starts = Starts(np.array(counts), stride).numbered(np.arange(len(expected)))
    assert list(zip(episodes.tolist(), starts.tolist(), strict=True)) == expected


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=5),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([None, 1, 2]),
)
def test_ranks_visit_every_start_once_between_them(tmp_path_factory, sizes, length, stride, world_size, block_files):
    with Writer(path := tmp_path_factory.mktemp("shuffle")) as writer:
        for size in sizes:
            writer.add(counting(size))
            writer.commit()
    lake, shape = Lake(path), {"length": length, "stride": stride}
    options = shape | {"sampling": "shuffle", "block_files": block_files}
    ranks = [WindowDataset(lake, batch_size=2, rank=r, world_size=world_size, **options) for r in range(world_size)]
    seen, expected = (
        picks(batch for step in zip(*ranks, strict=True) for batch in step),
        picks([Samples(lake, **shape)[:]]),
    )
    assert sorted(seen[: len(expected)]) == expected and seen[len(expected) :] == [(-1, 0)] * (
        -len(expected) % (2 * world_size)
    )
    assert seen[: len(expected)] == picks(WindowDataset(lake, **options))


def test_the_order_is_fixed_by_seed_and_epoch_and_well_mixed(sample):
    orders = []
    for seed, epoch in ((0, 0), (0, 0), (1, 0), (0, 1)):
        dataset = WindowDataset(sample, length=1, batch_size=432, sampling="shuffle", seed=seed)
        dataset.set_epoch(epoch)
        orders.append([432 * episode + start for episode, start in picks(dataset)])
    assert orders[0] == orders[1] and orders[0][:4] == [9257, 4268, 1716, 2998]
    rows = [np.arange(34 * 432), np.roll(orders[0], 1), *orders[1:]]
    assert np.abs(np.corrcoef(rows) - np.eye(5)).max() < 0.03


def test_each_place_is_equally_likely_and_nothing_is_stored():
    counts = sum(np.eye(5)[permuted(np.arange(5), 5, "", 0, epoch)] for epoch in range(1500))
    np.testing.assert_allclose(counts / 1500, 0.2, atol=0.035)
    huge = permuted(np.arange(1000), 10**15, "", 0, 0)
    assert len(set(huge)) == 1000 and huge.mean() == pytest.approx(5e14, rel=0.06)


@given(st.lists(st.tuples(st.integers(1, 30), st.floats(0.1, 9)), min_size=1, max_size=8), st.floats(0, 0.999))
def test_a_listing_repeats_each_start_by_its_weight_to_the_nearest_count(episodes, turn):
    counts, weights = map(np.array, zip(*episodes, strict=True))
    listing, wanted = Listing(Starts(counts, 3), weights), weights / weights.min()
    listed = collections.Counter(zip(*listing.numbered(np.arange(listing.entries.total), turn), strict=True))
    assert list(listed) == [(episode, 3 * n) for episode, count in enumerate(counts) for n in range(count)]
    for episode, count in enumerate(counts):
        times = [listed[episode, 3 * n] for n in range(count)]
        assert max(times) - min(times) <= 1 and abs(sum(times) - wanted[episode] * count) <= 1.001


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return numbered_files(tmp_path_factory.mktemp("four"), [10, 20, 30, 40])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("factor", "expected"), [(21, [210, 20, 30, 40]), (0.4, [10, 50, 75, 100])])
def test_samples_and_shuffles_give_boosted_episodes_their_share(lake, factor, expected):
    boosted = lake.boost(pl.col("n") == 0, factor)
    options = {"length": 1, "batch_size": 6, "sampling": "shuffle"}
    blocks = options | {"block_files": 1, "shards": 2, "world_size": 2}
    for batches in (
        [Samples(boosted)[:]],
        WindowDataset(boosted, **options),
        [batch for rank in (0, 1) for batch in WindowDataset(boosted, rank=rank, **blocks)],
    ):
        real = [pair for pair in picks(batches) if pair[0] >= 0]
        assert np.bincount([boosted.episodes()["n"][row] for row, _ in real]).tolist() == expected
        assert len(set(real)) == 100


def test_the_starts_that_a_fraction_repeats_change_with_the_epoch(lake):
    boosted = lake.filter("n < 2").boost(pl.col("n") == 0, 1.5)
    dataset, row = (
        WindowDataset(boosted, length=1, batch_size=35, sampling="shuffle"),
        boosted.episodes()["n"].arg_min(),
    )
    times = np.bincount([start for _ in range(200) for episode, start in picks(dataset) if episode == row])
    np.testing.assert_allclose(times / 200, [1.5] * 10, atol=0.12)


def test_weights_too_far_apart_to_list_are_refused(lake):
    with pytest.raises(ValueError, match="too far apart"):
        Samples(lake.boost(pl.col("n") == 0, 1e-30))


@pytest.mark.parametrize(
    ("stride", "starts"), [(None, [0, 4, 8]), (1, range(7)), (3, [0, 3, 6]), (5, [0, 5]), (9, [0, 9])]
)
def test_a_sweep_begins_a_window_every_stride(tmp_path, stride, starts):
    dataset = WindowDataset(lake_of(tmp_path, counting(10)), length=4, sampling="sweep", stride=stride)
    assert [window["obs"][0, 0] - 1 for window in dataset] == list(starts)


def test_windows_cannot_shorten_a_shuffle_and_that_is_said(lake):
    with pytest.warns(UserWarning, match="leave out windows=7"):
        assert len(WindowDataset(lake, length=1, sampling="shuffle", windows=7)) == 100


@pytest.mark.parametrize(
    "options", [{"sampling": "shuffle"}, {"sampling": "shuffle", "block_files": 2}, {"sampling": "sweep", "stride": 2}]
)
def test_a_state_with_no_order_goes_on_without_weights_or_a_sweep_s_stride(lake, options):
    options, boosted = options | {"length": 4, "batch_size": 4}, lake.boost(pl.col("n") == 0, 3)
    plain, dataset, again = (
        WindowDataset(lake, **options | {"stride": None}),
        *(WindowDataset(boosted, **options) for _ in "ab"),
    )
    state = dataset.state_dict() | {"window": 8, "windows": plain.state_dict()["windows"]}
    del state["order"], state["shards"]
    loader = DataLoader(dataset, batch_size=None, num_workers=1, persistent_workers=True)
    next(iter(loader))
    dataset.load_state_dict(state)
    again.load_state_dict(json.loads(json.dumps(dataset.state_dict())))
    assert len(dataset) == len(plain) and picks(loader) == picks(again) == picks(plain)[8:]
