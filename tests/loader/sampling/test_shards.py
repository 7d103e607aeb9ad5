import collections
import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from trajlake.loader import Take, WindowDataset
from trajlake.loader.sampling.blocks import Blocks
from trajlake.schema import DataError

from support import numbered_files, picks

LENGTHS = [9, 30, 4, 17, 90, 2, 12, 25, 8, 41, 6, 15]
SAMPLINGS = ["steps", "episodes", "reward", "shuffle"]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return numbered_files(tmp_path_factory.mktemp("uneven"), LENGTHS)


def sharded(lake, **options):
    windows = None if options.get("sampling") in ("shuffle", "sweep") else 240
    return WindowDataset(lake, **{"length": 4, "windows": windows, "block_files": 2, "shards": 4} | options)


def together(datasets):
    return picks(itertools.chain.from_iterable(zip(*datasets, strict=True)))


def ranks(lake, count, global_batch=12, **options):
    return [sharded(lake, rank=r, world_size=count, batch_size=global_batch // count, **options) for r in range(count)]


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_the_stream_depends_on_shards_and_not_on_ranks(lake, sampling):
    expected = together(ranks(lake, 1, sampling=sampling))
    for count in (2, 3, 4):
        assert together(ranks(lake, count, sampling=sampling)) == expected
    assert together(ranks(lake, 1, sampling=sampling, shards=2)) != expected
    assert together(ranks(lake, 1, sampling=sampling, shards=1)) == together(
        ranks(lake, 1, sampling=sampling, shards=None)
    )


def test_workers_and_single_windows_give_the_same_stream(lake):
    dataset = sharded(lake, batch_size=4, advance=False)
    assert picks(DataLoader(dataset, batch_size=None, num_workers=2)) == picks(dataset)
    assert together(sharded(lake, rank=rank, world_size=4) for rank in range(4)) == picks(dataset)


@pytest.mark.parametrize(("shards", "count"), [(4, 4), (4, 3), (6, 1), (12, 2)])
def test_a_shuffle_visits_each_start_once_and_wipes_its_fillers(lake, shards, count):
    options = {"sampling": "shuffle", "shards": shards, "stride": 2, "takes": {"source": Take("episode_id")}}
    batches = [batch for dataset in ranks(lake, count, **options) for batch in dataset]
    episodes = lake.episodes()
    starts = [(row, s) for row, length in enumerate(episodes["length"]) for s in range(0, max(length - 4, 0) + 1, 2)]
    assert sorted(picks(batches)) == [(-1, 0)] * (-len(starts) % 12) + starts and len(starts) % 12
    for batch in batches:
        for row, start, obs, name in zip(*(batch[key] for key in ("episode", "start", "obs", "source")), strict=True):
            assert obs[0, 0] == (10_000 * episodes["n"][int(row)] + start) * (row >= 0)
            assert name == episodes["episode_id"][int(row)] * bool(row >= 0)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(1, 4), st.integers(1, 9), st.integers(0, 3))
def test_any_cut_of_any_files_keeps_each_start_once_and_in_its_block(counts, size, runs, epoch):
    files, indices = np.arange(len(counts)) // 2, np.arange(sum(counts))
    blocks = Blocks(files, np.array(counts, float), size, runs, 0, sum(counts), True)
    episodes, starts = blocks.each_once(epoch, indices)
    assert sorted(zip(episodes, starts, strict=True)) == [(e, s) for e, n in enumerate(counts) for s in range(n)]
    for episode, block in zip(episodes, blocks.block_of(epoch, indices), strict=True):
        assert files[episode] in blocks.files(epoch, block) and len(blocks.files(epoch, block)) <= size


@pytest.mark.parametrize(("windows", "batch_size", "epochs"), [(40_000, 4000, 1), (36, 64, 600)])
def test_every_window_keeps_its_odds(lake, windows, batch_size, epochs):
    """In the second case, nearly half of the windows only fill the last batch."""
    boosted = lake.boost(pl.col("n") < 3, 5)
    rule = sharded(boosted, windows=windows, block_files=1)._rule
    indices = np.arange(-(-windows // batch_size) * batch_size)
    drawn = np.concatenate([rule.draw(epoch, indices) for epoch in range(epochs)], axis=1)
    numbers = boosted.episodes()["n"].to_numpy()
    mass = np.where(numbers < 3, 5, 1) * np.maximum(np.array(LENGTHS)[numbers] - 3, 1)
    np.testing.assert_allclose(np.bincount(drawn[0]) / drawn.shape[1], mass / mass.sum(), atol=0.008)
    # The longest file lies in two runs or more, and all its starts stay alike.
    starts = np.bincount(drawn[1][numbers[drawn[0]] == 4])
    assert len(starts) == 87 and np.abs(starts - starts.mean()).max() < 4 * starts.mean() ** 0.5


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_rank_builds_only_the_files_of_its_run(tmp_path, monkeypatch, sampling):
    lake, seen = numbered_files(tmp_path / "lake", [11] * 10), collections.Counter()
    for rank in range(4):
        monkeypatch.setenv("TRAJLAKE_CACHE", str(cache := tmp_path / str(rank)))
        options = {"batch_size": 17, "rank": rank, "world_size": 4, "takes": {"step": Take("step")}}
        episodes = {episode for episode, _ in picks(sharded(lake, sampling=sampling, **options))} - {-1}
        assert len({path.name[:24] for path in cache.glob("*.arrow")}) == len(episodes) == 3
        seen.update(episodes)
    # Two and a half files each.
    assert sorted(seen.values()) == [1] * 8 + [2] * 2


@pytest.mark.parametrize("sampling", ["steps", "shuffle"])
def test_a_state_resumes_on_other_ranks(lake, sampling):
    expected, (dataset,) = together(ranks(lake, 1, sampling=sampling)), ranks(lake, 1, sampling=sampling)
    list(itertools.islice(dataset, 5))
    for count, global_batch in ((4, 12), (2, 8)):
        resumed = ranks(lake, count, global_batch, sampling=sampling)
        for each in resumed:
            each.load_state_dict(dataset.state_dict())
        found = together(resumed)
        if global_batch == 12:
            assert found == expected[60:]
        assert sorted(found[:96]) == sorted(expected[60:156])


def test_a_state_belongs_to_its_shards(lake):
    for saved, loaded in ((4, 2), (4, None), (None, 4)):
        with pytest.raises(DataError, match=f"shards was {saved or 1} and is {loaded or 1}"):
            sharded(lake, shards=loaded).load_state_dict(sharded(lake, shards=saved).state_dict())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"block_files": None}, "needs block_files"),
        ({"sampling": "sweep"}, "a sweep goes in order"),
        ({"shards": 0}, "shards must be a whole number"),
        ({"batch_size": 3, "rank": 0, "world_size": 2}, "must divide the global batch, which is 6"),
        ({"batch_size": 6}, "must divide the global batch, which is 6"),
    ],
)
def test_shards_that_cannot_be_are_refused(lake, options, words):
    with pytest.raises(ValueError, match=words):
        iter(sharded(lake, **options))
