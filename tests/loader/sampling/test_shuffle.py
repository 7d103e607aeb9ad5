import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest import Writer
from trajlake.loader import Samples, WindowDataset
from trajlake.loader.sampling.randomness import permuted
from trajlake.loader.sampling.starts import Starts
from trajlake.query import Lake

from support import counting, picks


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
    options = shape | {"sampling": "shuffle", "windows": 1, "block_files": block_files}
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


def test_weights_and_a_sweep_s_stride_are_warned_of(sample):
    with pytest.warns(UserWarning, match="weights from boost"):
        WindowDataset(sample.boost(pl.col("policy") == "noisy", 2), sampling="shuffle")
    with pytest.warns(UserWarning, match=r"Samples\(lake, length=16, stride=1\)"):
        WindowDataset(sample, sampling="sweep", length=16, stride=1)
