"""Loaders over splits, concatenations, saved selections and zones."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from torch.utils.data import DataLoader

from trajlake.cli import main
from trajlake.ingest import Writer, compact, vacuum
from trajlake.loader import Samples, Take, WindowDataset
from trajlake.query import Lake
from trajlake.query.cache.folder import usage
from trajlake.schema import DataError, Episode

from support import assert_same, lake_of, numbered_files

SCALED = {"x": Take("obs", scale="standard")}
SHUFFLE = {"length": 1, "batch_size": 8, "sampling": "shuffle"}


def test_both_sides_of_a_split_are_scaled_as_the_training_side(tmp_path):
    lake = numbered_files(tmp_path, [4] * 6)
    train, val = lake.split(0.4, exact=True)
    val.save("val")
    values = np.concatenate([episode.obs for episode in train]).astype(float)
    for side in (train, train.top_k(1, by="n"), val, Lake(tmp_path, "val"), val.cut(2)):
        own = np.concatenate([episode.obs for episode in side]).astype(float)
        np.testing.assert_allclose(Samples(side, SCALED)[:]["x"], (own - values.mean()) / values.std(), rtol=1e-6)
    assert Samples(val, SCALED, stats=lake.stats()).scaling["x"][0] == 25_001.5
    with pytest.raises(DataError, match="by group"):
        Samples(val, SCALED, stats=lake.stats(by="n"))


@pytest.mark.parametrize("other", [{}, {"b": np.full(4, np.nan)}])
def test_a_column_that_only_the_held_out_side_has_readings_of_is_refused(tmp_path, other):
    steps = np.arange(4.0)
    lake = lake_of(tmp_path, *(Episode({"a": steps} | own, steps, steps) for own in (other, {"b": steps})))
    sides = (lake.split(0.5, seed=seed)[1] for seed in range(20))
    val = next(side for side in sides if side.stats().table.filter(feature="obs_b")["count"].sum())
    with pytest.raises(DataError, match=r"no readings of obs_b.*stats="):
        Samples(val, SCALED)
    assert Samples(val, SCALED, stats=lake.stats()).scaling["x"][0].tolist() == [1.5, 1.5]


def test_a_state_with_no_order_goes_on_with_a_side_s_own_statistics(tmp_path):
    val = numbered_files(tmp_path, [4] * 6).split(0.4)[1]
    own, resumed, again = (
        WindowDataset(val, length=1, batch_size=4, takes=SCALED, stats=stats) for stats in (val.stats(), None, None)
    )
    with pytest.raises(DataError, match="other statistics"):
        resumed.load_state_dict(state := own.state_dict())
    resumed.load_state_dict({name: value for name, value in state.items() if name not in ("order", "weights")})
    again.load_state_dict(json.loads(json.dumps(resumed.state_dict())))
    assert_same(next(iter(DataLoader(again, batch_size=None, num_workers=1))), next(iter(own)))
    assert again.scaling["x"] == own.scaling["x"]


def buildings(path, numbers, steps=500):
    """A file for each. Every value tells its building, its zone and its step."""
    with Writer(path) as writer:
        for n in numbers:
            base = 10_000.0 * n + np.arange(steps)
            obs = {"outdoor": base} | {f"{zone}_temp": base + 1000 * k for k, zone in enumerate("xyz", 1)}
            writer.add(Episode(obs, {f"{zone}_setpoint": -base for zone in "xyz"}, base, labels={"n": n}))
            writer.commit()
    return Lake(path)


def values(batches, column=-1):
    return sorted(value for batch in batches for value in batch["obs"][batch["episode"] >= 0, 0, column].tolist())


def zone_values(numbers, zones=(1, 2, 3)):
    return [10_000 * n + 1000 * k + step for n in numbers for k in zones for step in range(500)]


def test_zones_share_their_rewards_files_and_their_blocks(tmp_path, cache, monkeypatch):
    zones = buildings(tmp_path / "lake", range(6)).unstack("action_{zone}_setpoint")
    assert values([Samples(zones)[:]]) == zone_values(range(6))
    assert len(list(cache.glob("*.arrow"))) == 6 * (3 + 3 + 1 + 1)
    limit, numbers = int(usage(cache)[1] * 0.45), zones.episodes()["n"].to_numpy()
    main(["cache", "--clear"])
    monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", str(limit))
    options, seen = SHUFFLE | {"batch_size": 100, "block_files": 1, "shards": 2, "world_size": 2}, []
    for rank in (0, 1):
        seen += (batches := list(WindowDataset(zones, rank=rank, **options)))
        assert len({n for batch in batches for n in numbers[batch["episode"]]}) == 3 and usage(cache)[1] <= limit
    assert values(seen) == zone_values(range(6))


def test_a_copy_of_a_lake_takes_no_more_of_the_limit(tmp_path, cache, monkeypatch):
    lake = buildings(tmp_path / "lake", range(2))
    Samples(lake)
    monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", str(int(usage(cache)[1] * 1.5)))
    both = Lake.concat([lake, shutil.copytree(lake.path, tmp_path / "copy")], label="site")
    assert values([Samples(both)[:]]) == sorted(zone_values(range(2), [3]) * 2)


def test_a_spawned_worker_builds_blocks_from_several_stores_and_from_files_that_left_their_lake(tmp_path, cache):
    first, second = buildings(tmp_path / "first", range(2)), buildings(tmp_path / "second", [2])
    first.with_columns(extra_w=pl.col("step") < 500).unstack("action_{zone}_setpoint").save("zones")
    compact(first.path)
    vacuum(first.path)
    live = second.unstack("action_{zone}_setpoint").with_columns(extra_w="CASE WHEN zone = 'x' THEN 1 ELSE 0 END")
    dataset = WindowDataset(Lake.concat([Lake(first.path, "zones"), live]), block_files=1, weights="extra_w", **SHUFFLE)
    assert not list(cache.glob("*.arrow"))
    loader = DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert values(loader) == zone_values(range(2)) + zone_values([2], [1])


def test_the_command_warms_and_clears_what_a_saved_selection_keeps(tmp_path, cache, capsys):
    lake = buildings(tmp_path / "lake", range(2))
    lake.unstack("action_{zone}_setpoint").save("zones")
    compact(lake.path)
    vacuum(lake.path)
    main(["cache", lake.path, "--selection", "zones", "--warm"])
    assert "2 of 2 files ready" in capsys.readouterr().out
    warmed = set(cache.glob("*.arrow"))
    assert values([Samples(Lake(lake.path, "zones"))[:]]) == zone_values(range(2))
    assert set(cache.glob("*.arrow")) == warmed
    main(["cache", lake.path, "--clear"])
    assert not list(cache.glob("*.arrow"))
