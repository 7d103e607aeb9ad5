import gc
import json
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest import Writer, compact
from trajlake.loader import Samples, Tokenizer, WindowDataset, returns
from trajlake.loader.cache import draft, maps
from trajlake.loader.cache.groups import Group
from trajlake.loader.columns import Column
from trajlake.loader.gather import Rows
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.schema import DataError, Episode
from trajlake.schema.format import segments

from support import (
    IS_WINDOWS,
    KILL,
    assert_same,
    counting,
    episode,
    lake_of,
    mapped_files_stay,
    needs_proc,
    picks,
    python,
    trajlake,
)


def first(lake, **options):
    return next(iter(WindowDataset(lake, batch_size=16, **options)))


def mapped(folder):
    return sum(str(folder) in item.path for item in psutil.Process().memory_maps(grouped=False))


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    path = tmp_path_factory.mktemp("many")
    with Writer(path) as writer:
        for number in range(60):
            writer.add(Episode(100.0 * number + np.arange(20), np.zeros(20), np.ones(20), labels={"n": number}))
            writer.commit()
    return Lake(path)


def assert_right(batch, lake):
    numbers = lake.episodes()["n"].to_numpy()[batch["episode"]]
    assert np.array_equal(batch["obs"][:, :, 0], (100 * numbers + batch["start"].numpy())[:, None] + np.arange(4))


def holding(cache, item):
    """The cache file of an episode's observations."""
    rows = {path: pa.ipc.open_file(path).read_all()["rows"].to_pylist() for path in cache.glob("*.arrow")}
    (path,) = (path for path in rows if np.array_equal(rows[path][: len(item)], item.obs))
    return path


def test_the_cache_is_row_major_arrow_keyed_by_content(tmp_path, cache):
    item = episode()
    lake = lake_of(tmp_path, item)
    first(lake)
    built = {path: path.stat().st_mtime_ns for path in cache.glob("*.arrow")}
    first(Lake(shutil.copytree(lake.path, tmp_path / "copy")))
    assert {path: path.stat().st_mtime_ns for path in cache.glob("*.arrow")} == built and holding(cache, item) in built
    shutil.rmtree(lake.path)
    with Writer(lake.path) as writer:
        writer.add(episode(obs=item.obs + 1))
    assert first(Lake(lake.path), length=60)["obs"][0, 0, 0] == 1


@pytest.mark.skipif(IS_WINDOWS, reason="Windows could then not delete them")
def test_cache_files_are_read_only(tmp_path, cache):
    first(lake_of(tmp_path, episode()).with_columns(reward_total="obs_hour"))
    modes = {(path.suffix, path.stat().st_mode & 0o222) for path in cache.rglob("*.*") if path.suffix != ".json"}
    assert modes == {(".arrow", 0), (".npz", 0)}


def test_another_discount_builds_only_its_returns(tmp_path, cache):
    lake = lake_of(tmp_path, episode())
    first(lake, tokenizer=Tokenizer.fit(lake))
    built = {path: path.stat().st_mtime_ns for path in cache.glob("*.arrow")}
    first(lake)
    first(lake, tokenizer=Tokenizer.fit(lake, gamma=0.5))
    (new,) = set(cache.glob("*.arrow")) - built.keys()
    assert np.shape(pa.ipc.open_file(new).read_all()["rows"].to_pylist()) == (61, 2)
    assert all(path.stat().st_mtime_ns == time for path, time in built.items())


@pytest.mark.parametrize("damage", ["truncate", "overwrite", "stamp"])
def test_a_damaged_cache_is_rebuilt(tmp_path, cache, damage):
    lake = lake_of(tmp_path, episode())
    expected = first(lake)
    path = holding(cache, episode())
    status, content = path.stat(), path.read_bytes()
    if damage == "stamp":
        path.with_suffix(".json").write_text("{")
    else:
        path.chmod(0o644)
        path.write_bytes(content[:100] if damage == "truncate" else content[:600] + bytes(600) + content[1200:])
        # Windows tells no time of change, so there only the time of writing can show it.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + IS_WINDOWS * 10**9))
    assert_same(first(lake), expected)


def test_a_small_file_that_a_power_cut_emptied_is_rebuilt(tmp_path, cache):
    """Its stamp reached the disk, and its content did not."""
    lake = lake_of(tmp_path, episode())
    expected, path = first(lake), holding(cache, episode())
    path.chmod(0o644)
    content, stamp = path.read_bytes(), json.loads(path.with_suffix(".json").read_text())
    path.write_bytes(content[:600] + bytes(600) + content[1200:])
    stamp["version"] = [getattr(path.stat(), name) for name in ("st_size", "st_mtime_ns", "st_ctime_ns")]
    path.with_suffix(".json").write_text(json.dumps(stamp))
    assert_same(first(lake), expected)


BUILD = """
import os, sys
from trajlake.loader import WindowDataset
from trajlake.loader.cache import builder
from trajlake.query import Lake
build = builder.build
def logged(*args):
    checksums = build(*args)
    print("built" * bool(checksums), flush=True)
    if len(sys.argv) > 2:
        os.kill(os.getpid(), int(sys.argv[2]))
    return checksums
builder.build = logged
WindowDataset(Lake(sys.argv[1]))
"""


def test_processes_build_each_file_once_between_them(many_files, cache):
    running = [
        subprocess.Popen([sys.executable, "-c", BUILD, many_files.path], stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert sum(process.communicate(timeout=200)[0].count(b"built") for process in running) == 60


def test_a_killed_build_is_finished_without_litter(many_files, cache):
    assert abs(python(BUILD, many_files.path, int(KILL), check=False).returncode) == KILL and list(
        cache.glob("*.partial")
    )
    assert_right(first(many_files, length=4), many_files)
    assert {path.suffix for path in cache.glob("*.*")} == {".arrow", ".json"}


def test_too_little_space_is_said_before_building(sample, cache, monkeypatch):
    usage = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(OSError, match=r"needs .* MB .*TRAJLAKE_CACHE"):
        WindowDataset(sample)
    assert not list(cache.glob("*.*"))


def test_a_large_file_is_built_outside_memory(tmp_path, cache):
    frames = np.arange(6000).astype(np.uint8)[:, None, None] + np.zeros((100, 100), np.uint8)
    lake = lake_of(tmp_path, Episode({"camera": frames}, np.zeros(6000)))
    tracemalloc.start()
    dataset, peak = WindowDataset(lake, length=3), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 2
    assert np.array_equal(dataset.window(lake.episodes()["episode_id"][0], 5990)["obs_camera"], frames[5990:5993])


def test_a_long_episode_is_built_in_less_memory_than_its_rewards_take(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(segments, "_ROW_GROUP_BYTES", 1 << 20)
    monkeypatch.setattr(draft, "_WRITE_BYTES", 1 << 18)
    steps = np.arange(1_500_000)
    lake = lake_of(tmp_path, Episode(steps.astype(np.float32), steps % 2, np.ones(len(steps))))
    tracemalloc.start()
    samples, peak = Samples(lake, numpy=True), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < steps.nbytes / 2
    batch = samples[steps]
    assert np.array_equal(batch["obs"].ravel(), steps) and np.array_equal(batch["rtg"].ravel(), len(steps) - steps)


@given(
    st.lists(st.tuples(st.integers(1, 30), st.booleans()), min_size=1, max_size=6),
    st.integers(1, 12),
    st.integers(1, 12),
    st.sampled_from([1.0, 0.5, 0.0]),
    st.none() | st.integers(1, 32),
)
def test_rows_finals_and_returns_do_not_depend_on_the_pieces(tmp_path_factory, shapes, group, piece, gamma, horizon):
    items = [counting(n, 100 * i, final_obs=[-i] if final else None) for i, (n, final) in enumerate(shapes)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAJLAKE_CACHE", str(cache := tmp_path_factory.mktemp("pieces")))
        patch.setattr(segments, "_ROW_GROUP_BYTES", 64 * group)
        patch.setattr(draft, "_PIECE_BYTES", 4 * piece)
        patch.setattr(draft, "_LEAST_ROWS", 1)
        patch.setattr(returns, "_PIECE", piece)
        lake = lake_of(cache, *items)
        (layout,) = lake.layouts.values()
        groups = Group(layout.scalars("obs")), Group(layout.scalars("reward"), "float64", (gamma, horizon))
        rows = Rows(selection_of(lake), [Column.unjoined([group], group.dtype) for group in groups])
    paths = [cache / f"{file.name}.arrow" for file in rows.maps.files[0][0]]
    obs, to_go = (np.ravel(pa.ipc.open_file(path).read_all()["rows"].to_pylist()) for path in paths)
    finals = [-i if final else np.nan for i, (_, final) in enumerate(shapes)]
    np.testing.assert_array_equal(obs, np.concatenate([[*e.obs[:, 0], f] for e, f in zip(items, finals, strict=True)]))
    ahead = [item.obs[t:, 0][:horizon] for item in items for t in range(len(item) + 1)]
    np.testing.assert_allclose(to_go, [sum(r * gamma**k for k, r in enumerate(rewards)) for rewards in ahead], 1e-12)
    for path in paths:
        assert json.loads(path.with_suffix(".json").read_text())["crc32"] == zlib.crc32(path.read_bytes())


@needs_proc
def test_many_files_take_no_descriptors_and_a_bounded_number_of_maps(many_files, cache, monkeypatch):
    descriptors = psutil.Process().num_fds()
    dataset = WindowDataset(many_files, length=4, batch_size=8)
    assert mapped(cache) == 60 * 4 and psutil.Process().num_fds() - descriptors < 5
    assert len(pickle.dumps(dataset)) < 100_000
    del dataset
    gc.collect()
    monkeypatch.setattr(maps, "MOST_MAPS", len(maps._open_maps) + 10 * 4)
    dataset = WindowDataset(many_files, length=4, batch_size=8, windows=400)
    # The files for which no map was left are in memory, so none is opened again.
    shutil.rmtree(cache, ignore_errors=True)  # Windows keeps what is open or mapped.
    for batch in dataset:
        assert_right(batch, many_files)
    assert mapped(cache) == 10 * 4 and len(list(cache.glob("*.arrow"))) == (10 * 4 if mapped_files_stay() else 0)


@needs_proc
def test_files_beyond_both_maps_and_memory_are_warned_of_and_take_turns(many_files, cache, monkeypatch):
    gc.collect()
    monkeypatch.setattr(maps, "MOST_MAPS", len(maps._open_maps) + 10 * 4)
    monkeypatch.setattr(maps, "_MOST_COPIED_BYTES", 1000)
    with pytest.warns(UserWarning, match="60 files, of which only 10 .*block_files"):
        dataset = WindowDataset(many_files, length=4, batch_size=8, windows=400)
    for batch in dataset:
        assert_right(batch, many_files)
        assert mapped(cache) <= 10 * 4


def test_the_cache_command_shows_warms_and_clears_without_harm(many_files, cache):
    (cache.mkdir(), Path(cache, "notes.json").write_text("mine"))
    assert "2 of 2 files ready" in trajlake("cache", many_files.path, "--where", "n < 2", "--warm").stdout
    streams = [iter(WindowDataset(many_files, length=4, batch_size=8, windows=400, block_files=n)) for n in (None, 4)]
    started = [next(stream) for stream in streams]
    trajlake("cache", "--clear")
    kept, left = 60 * 4 * mapped_files_stay(), Counter(path.suffix for path in cache.glob("*.*"))
    # Wine lists a deleted file for as long as it is mapped.
    assert left == Counter({".json": 1 + kept, ".arrow": 60 * 4 if IS_WINDOWS else kept})
    assert (cache / "notes.json").read_text() == "mine"
    for batch in (*started, *streams[0], *streams[1]):
        assert_right(batch, many_files)


@needs_proc
def test_blocks_keep_few_files_in_use_and_visit_all(many_files, cache):
    options = {"length": 4, "windows": 2400, "block_files": 6}
    dataset, seen = WindowDataset(many_files, batch_size=24, **options), []
    assert not list(cache.glob("*.arrow"))
    for batch in dataset:
        assert_right(batch, many_files)
        assert mapped(cache) <= 18 * 4
        seen += picks([batch])
    blocks = [{number for number, _ in seen[start : start + 240]} for start in range(0, 2400, 240)]
    assert [len(block) for block in blocks] == [6] * 10 and len(set.union(*blocks)) == 60
    assert picks(WindowDataset(many_files, batch_size=100, **options)) == seen
    dataset.set_epoch(1)
    assert {number for number, _ in picks(dataset)[:240]} != blocks[0]


def test_a_block_state_is_refused_after_a_compaction(many_files, tmp_path):
    state = WindowDataset(many_files, block_files=6).state_dict()
    compact(shutil.copytree(many_files.path, tmp_path / "copy"))
    with pytest.raises(DataError, match="other files"):
        WindowDataset(Lake(tmp_path / "copy"), block_files=6).load_state_dict(state)
