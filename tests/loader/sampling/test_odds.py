import collections
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from trajlake.ingest import Writer, compact
from trajlake.loader import Samples, Transitions, WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import counting, lake_of, numbered_files, picks

LENGTHS, SHARES = [3, 12, 20, 40, 9], {0: 0.5, 1: 0.3, 2: 0.2}
GROUPS = [0, 1, 2, 2, 1]
BLOCKS = {"block_files": 1, "shards": 2}


def weight_at(n, step):
    return 0 if n == 4 else [2, 0, 1, 5][step % 4]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    with Writer(path := tmp_path_factory.mktemp("groups")) as writer:
        for n, length in enumerate(LENGTHS):
            extras = {"w": np.array([weight_at(n, step) for step in range(length)])}
            writer.add(counting(length, 100 * n, extras=extras, labels={"n": n, "site": GROUPS[n]}))
            writer.commit()
    return Lake(path)


def expected_odds(sampling, length, stride, weights):
    """By (n, start), with episode 2 boosted three times and the sites balanced."""
    odds = {}
    for n, size in enumerate(LENGTHS):
        starts = range(0, max(size - length, 0) + 1, stride)
        for start in starts:
            own = (3 if n == 2 else 1) * (weight_at(n, start) if weights else 1)
            odds[n, start] = own / len(starts) if sampling == "episodes" else own
    totals = np.bincount([GROUPS[n] for n, _ in odds], list(odds.values()))
    return {(n, start): own / totals[GROUPS[n]] * SHARES[GROUPS[n]] for (n, start), own in odds.items() if own}


def counts_of(lake, batches):
    numbers = lake.episodes()["n"].to_list()
    return collections.Counter((numbers[row], start) for row, start in picks(batches) if row >= 0)


def on_two_ranks(lake, **options):
    return [batch for rank in (0, 1) for batch in WindowDataset(lake, rank=rank, world_size=2, **options)]


@pytest.mark.parametrize("weights", [None, "extra_w"])
@pytest.mark.parametrize(("length", "stride", "blocks"), [(1, 1, {}), (5, 3, {}), (8, 1, BLOCKS)])
@pytest.mark.parametrize("sampling", ["steps", "episodes"])
def test_windows_are_drawn_by_share_boost_and_step_weight(lake, sampling, length, stride, blocks, weights):
    chosen = lake.balance("site", SHARES).boost("n = 2", 3)
    options = {"length": length, "stride": stride, "weights": weights, "sampling": sampling} | blocks
    seen = counts_of(chosen, on_two_ranks(chosen, batch_size=5000, windows=40_000, **options))
    expected = expected_odds(sampling, length, stride, weights)
    assert seen.keys() == expected.keys()
    assert all(abs(seen[key] - 40_000 * odds) < 4.5 * (40_000 * odds) ** 0.5 for key, odds in expected.items())


@pytest.mark.parametrize("weights", [None, "extra_w"])
@pytest.mark.parametrize(("length", "stride"), [(1, 1), (5, 3)])
def test_lists_repeat_starts_in_the_shortest_epoch_that_keeps_the_odds(lake, length, stride, weights):
    chosen, options = (
        lake.boost("n = 2", 3).balance("site", SHARES),
        {"length": length, "stride": stride, "weights": weights},
    )
    expected, shuffled = expected_odds("shuffle", length, stride, weights), {"sampling": "shuffle", "batch_size": 32}
    least = min(expected.values())
    for batches in (
        [Samples(chosen, **options)[:]],
        DataLoader(WindowDataset(chosen, **options | shuffled), batch_size=None, num_workers=1),
        on_two_ranks(chosen, **options | shuffled | BLOCKS),
    ):
        seen = counts_of(chosen, batches)
        assert seen.keys() == expected.keys() and abs(seen.total() - 1 / least) <= 1
        assert all(abs(seen[key] - odds / least) < 1.01 for key, odds in expected.items())


def test_rewards_and_transitions_keep_the_shares_and_a_sweep_does_not(lake):
    chosen = lake.filter("n != 4").balance("site", SHARES).boost("n = 2", 3)
    drawn = counts_of(chosen, WindowDataset(chosen, length=4, batch_size=20_000, windows=1, sampling="reward"))
    rows = Transitions(chosen).sample(20_000)["obs"][:, 0].numpy() // 100
    for numbers in ([n for n, _ in drawn.elements()], rows.astype(int)):
        np.testing.assert_allclose(np.bincount(np.take(GROUPS, numbers)) / 20_000, [0.5, 0.3, 0.2], atol=0.015)
    assert set(counts_of(chosen, WindowDataset(chosen, length=1, batch_size=8, sampling="sweep")).values()) == {1}


def test_rounding_moves_no_samples_between_groups_whose_episodes_alternate(tmp_path):
    # Groups 0 and 1 take turns, and each of their starts is due one and a half times.
    pieces = numbered_files(tmp_path, [140]).cut(1)
    number = pl.int_range(pl.len())
    chosen = pieces.balance(pl.when(number < 80).then(number % 2).otherwise(2))
    groups = np.array([0, 1] * 40 + [2] * 60)[Samples(chosen, numpy=True)[:]["episode"]]
    assert np.bincount(groups).tolist() == [60, 60, 60]


@settings(max_examples=15)
@given(st.lists(st.sampled_from([0, 1, 2, 7]), min_size=1, max_size=200), st.integers(1, 3), st.integers(1, 90))
def test_whole_weights_list_each_start_of_each_piece_that_many_times(tmp_path_factory, weights, stride, size):
    weights = [1, *weights]
    lake = lake_of(tmp_path_factory.mktemp("weights"), counting(len(weights), extras={"w": np.array(weights)}))
    samples = Samples(lake.cut(size), stride=stride, weights="extra_w", numpy=True)
    expected = [step for step, times in enumerate(weights) if step % size % stride == 0 for _ in range(times)]
    assert sorted(samples[:]["obs"].ravel() - 1) == expected and len(samples[[]]["obs"]) == 0


def test_running_sums_go_on_over_row_groups(tmp_path):
    steps = np.arange(300_000)
    wide = Episode(np.zeros((len(steps), 40)), steps, steps, extras={"w": steps % 50_000 == 49_998})
    samples = Samples(lake_of(tmp_path, counting(5, extras={"w": np.zeros(5)}), wide), stride=3, weights="extra_w")
    assert samples[:]["start"].tolist() == [49_998, 199_998]


@pytest.mark.parametrize("sampling", ["steps", "shuffle"])
def test_a_weighted_stream_resumes_after_compaction_and_not_with_other_weights(tmp_path, sampling):
    with Writer(tmp_path) as writer:
        for n in range(3):
            writer.add(counting(30, n, extras={"w": 1 + np.arange(30) / 7, "v": 1 + np.arange(30)[::-1] / 7}))
            writer.commit()

    def make(weights):
        return WindowDataset(Lake(tmp_path), length=1, batch_size=16, sampling=sampling, weights=weights)

    stream = iter(dataset := make("extra_w"))
    next(stream)
    state = json.loads(json.dumps(dataset.state_dict()))
    compact(tmp_path)
    (resumed := make("extra_w")).load_state_dict(state)
    assert picks([next(iter(resumed))]) == picks([next(stream)])
    for other in ("extra_v", None):
        with pytest.raises(DataError, match="weights of the steps differ"):
            make(other).load_state_dict(state)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("extra_w - 1", {}, "is -1 at step"),
        (pl.col("obs_0").diff(), {}, "has a gap at step 0"),
        ("extra_w * 0", {}, "zero wherever"),
        ("extra_w + 0.001", {"sampling": "shuffle"}, "goes as low as 0.001"),
        ("extra_w", {"sampling": "sweep"}, "takes no weights"),
        ("extra_w", {"sampling": "reward"}, "takes no weights"),
        ("extra_w", {"weights": "site"}, "Use lake.boost"),
        ("extra_w", {"weights": "extra_y"}, "extra_x"),
        ("'a'", {}, "one number for each step"),
    ],
)
def test_weights_that_give_no_odds_are_refused(lake, column, options, message):
    with pytest.raises(ValueError, match=message):
        WindowDataset(lake.with_columns(extra_x=column), **{"length": 2, "weights": "extra_x"} | options)


def test_episodes_that_cannot_be_weighed_or_given_their_share_are_refused(lake, tmp_path):
    with pytest.raises(DataError, match="have no such column"):
        Samples(Lake.concat([lake, lake_of(tmp_path, counting(4))]), weights="extra_w")
    with pytest.raises(DataError, match="balanced group 4"):
        Samples(lake.balance("n"), weights="extra_w")


def test_gaps_do_no_harm_once_filled_or_where_no_window_starts(lake):
    one = lake.filter("n = 1")
    ahead = one.with_columns(extra_x=pl.col("obs_0").diff(-1).abs())
    assert Samples(ahead, length=2, weights="extra_x")[:]["start"].tolist() == list(range(11))
    filled = ahead.with_columns(extra_x=pl.col("extra_x").fill_null(2))
    assert Samples(filled, weights="extra_x")[:]["start"].tolist() == [*range(12), 11]
