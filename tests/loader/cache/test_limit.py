import contextlib
import errno
import re
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from torch.utils.data import DataLoader

from trajlake.cli import main
from trajlake.loader import Samples, Transitions, WindowDataset
from trajlake.loader.cache import builder
from trajlake.query.cache import holds
from trajlake.query.cache.folder import locked
from trajlake.query.cache.limit import given_limit

from support import assert_same, needs_fork, numbered_files, python

LIMIT = "TRAJLAKE_CACHE_LIMIT"
FILES, STEPS = 30, 500
FILE_BYTES = STEPS * 4 * (60 + 3)
BLOCKS = {"length": 4, "stride": 5, "batch_size": 50, "sampling": "shuffle", "block_files": 2}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return numbered_files(tmp_path_factory.mktemp("wide"), [STEPS] * FILES, width=60)


@pytest.fixture
def room_for(cache, monkeypatch):
    """Sets the limit to so many of the lake's files, and a half."""

    def limit(files):
        monkeypatch.setenv(LIMIT, str(size := int((files + 0.5) * FILE_BYTES)))
        return size

    return limit


def used(cache):
    """By the files' numbers, so that one that is renamed meanwhile counts once."""
    sizes = {}
    for path in list(cache.rglob("*")):
        with contextlib.suppress(FileNotFoundError):
            sizes[path.stat().st_ino] = path.stat().st_size * path.is_file()
    return sum(sizes.values())


def cached(cache):
    """The episodes whose observations are in the cache."""
    paths = [path for path in cache.glob("*.arrow") if path.stat().st_size > FILE_BYTES / 2]
    return {int(np.fromfile(path, np.float32)[5000] // 10_000) for path in paths}


def some(lake, *numbers):
    return lake.filter(pl.col("n").is_in(numbers))


def assert_right(batch, lake):
    numbers = lake.episodes()["n"].to_numpy()[batch["episode"]]
    assert np.array_equal(batch["obs"][:, :, -1], (10_000 * numbers + batch["start"].numpy())[:, None] + np.arange(4))


def needed(error):
    return re.search(r"needs ([\d.]+ \w+)", str(error.value))[1]


@pytest.mark.parametrize(
    ("text", "size"),
    {
        "200GB": 200 * 10**9,
        " 200 gb ": 200 * 10**9,
        "200G": 200 * 10**9,
        "1.5TB": 15 * 10**11,
        "512MiB": 2**29,
        "2Gi": 2**31,
        ".5kB": 500,
        "1e9": 10**9,
        "4096": 4096,
        "": None,
    }.items(),
)
def test_a_limit_is_read_as_people_write_it(monkeypatch, text, size):
    monkeypatch.setenv(LIMIT, text)
    assert given_limit() == size


@pytest.mark.parametrize("text", ["lots", "0", "-5GB", "1,5GB", "20%", "GB", "5 GBs", "inf"])
def test_any_other_limit_is_refused(lake, cache, monkeypatch, capsys, text):
    monkeypatch.setenv(LIMIT, text)
    with pytest.raises(ValueError, match=f"{LIMIT} must be a size.*200GB.*'{text}'"):
        WindowDataset(lake, **BLOCKS)
    assert main(["cache"]) == 1 and "200GB" in capsys.readouterr().err


@pytest.mark.parametrize(("workers", "options"), [(0, {}), (0, {"threads": 2}), (2, {})])
def test_an_epoch_of_five_times_the_limit_is_the_same_and_stays_within_it(lake, cache, room_for, workers, options):
    expected = list(WindowDataset(lake, **BLOCKS))
    shutil.rmtree(cache)
    limit, dataset = room_for(FILES / 5), WindowDataset(lake, **BLOCKS, **options)
    for found, batch in zip(DataLoader(dataset, batch_size=None, num_workers=workers), expected, strict=True):
        assert_same(found, batch)
        assert_right(found, lake)
        with locked(cache, "room"):  # So that nothing is counted both before and after it is evicted.
            assert used(cache) <= limit


def test_reading_ahead_builds_no_file_twice_under_the_least_limit(lake, room_for, built):
    room_for(4)
    list(WindowDataset(lake, **BLOCKS))
    assert len(built) == len(set(built)) == 4 * FILES


def test_the_files_used_longest_ago_go_first(lake, cache, room_for):
    room_for(3)
    for number in (0, 1, 2, 0, 3):
        Samples(some(lake, number))
    assert cached(cache) == {0, 2, 3}
    # A loader uses its files until it ends.
    running = Samples(some(lake, 2))
    for number in (0, 3):
        Samples(some(lake, number))
    del running
    Samples(some(lake, 4))
    assert cached(cache) == {2, 3, 4}


def test_a_new_limit_reaches_what_was_cached_without_one_and_spares_other_files(lake, cache, room_for):
    Samples(some(lake, *range(8)))
    (cache / "notes.json").write_text("mine")
    (cache / f"{'a' * 32}.arrow").write_bytes(bytes(FILE_BYTES))  # A shorter name, as old caches have.
    limit = room_for(2)
    Samples(some(lake, 3))
    assert used(cache) <= limit and 3 in cached(cache) and (cache / "notes.json").exists()


def test_what_loaders_and_views_need_stays(lake, cache, room_for):
    room_for(7)
    view = some(lake, 3).with_columns(reward_total=pl.col("obs_0").map_batches(lambda s: s * 2, pl.Float32))
    (column,) = [path for path in cache.rglob("*.npz") if path.stat().st_size > 4 * STEPS]
    loaders = [Samples(some(lake, 0)), WindowDataset(some(lake, 1)), Transitions(some(lake, 2))]
    list(WindowDataset(lake.filter("n > 3"), **BLOCKS))
    assert cached(cache) >= {0, 1, 2} and column.exists()
    del loaders, view
    list(WindowDataset(lake.filter("n > 3"), **BLOCKS))
    assert not cached(cache) & {0, 1, 2} and not column.exists()


HOLDER = """
import sys
from trajlake.loader import Samples
from trajlake.query import Lake
samples = Samples(Lake(sys.argv[1]).filter("n < 3"), numpy=True)
print("ready", flush=True)
sys.stdin.read()
"""


def test_another_process_keeps_its_files_until_it_is_killed(lake, cache, room_for):
    with subprocess.Popen([sys.executable, "-c", HOLDER, lake.path], stdin=-1, stdout=-1) as other:
        assert other.stdout.readline().strip() == b"ready"
        room_for(4)
        for number in range(3, 9):
            Samples(some(lake, number))
        assert cached(cache) == {0, 1, 2, 8}
        with pytest.raises(OSError, match=r"needs 65\d kB at once, 39\d kB of it for other loaders"):
            Samples(some(lake, 10, 11))
        other.kill()
    Samples(some(lake, 10, 11, 12, 13))
    assert cached(cache) == {10, 11, 12, 13}


def test_a_loader_waits_for_a_block_that_another_will_leave_but_not_for_ever(lake, room_for, monkeypatch):
    room_for(4)
    stream = iter(WindowDataset(lake.filter("n > 3"), **BLOCKS))
    next(stream)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="for other loaders"):
        patch.setattr(holds, "_PATIENCE_SECONDS", 0)
        Samples(some(lake, 0, 1, 2, 3))
    waiting, sleep = threading.Event(), holds.time.sleep
    monkeypatch.setattr(holds.time, "sleep", lambda seconds: waiting.set() or sleep(seconds))
    threading.Thread(target=lambda: waiting.wait() and stream.close(), daemon=True).start()
    assert len(Samples(some(lake, 0, 1, 2, 3))) == 4 * STEPS


@pytest.mark.parametrize(
    ("options", "files", "words"),
    [
        ({"block_files": 3}, 6, "two blocks of 3 files.*lower block_files"),
        ({"block_files": 2, "shards": 2, "world_size": 1}, 8, "in each of 2 shards"),
        ({"block_files": None}, FILES, "for these episodes.*block_files"),
    ],
)
def test_too_small_a_limit_is_refused_with_one_that_will_do(lake, cache, room_for, monkeypatch, options, files, words):
    room_for(5)
    with pytest.raises(OSError, match=f"{words}") as error:
        WindowDataset(lake, **BLOCKS | options)
    monkeypatch.setenv(LIMIT, needed(error))
    assert not cached(cache) and 1 < given_limit() / (files * FILE_BYTES) < 1.05
    for batch in WindowDataset(lake, **BLOCKS | options | {"batch_size": 30}):
        assert_right(batch, lake)


def test_a_batch_that_spans_more_blocks_than_fit_says_so(lake, room_for):
    room_for(4)
    with pytest.raises(OSError, match=r"needs 3.9\d MB at once.*more windows"):
        list(WindowDataset(lake, length=4, batch_size=300, windows=300, block_files=1))


def test_a_view_over_the_limit_says_so(lake, cache, monkeypatch):
    monkeypatch.setenv(LIMIT, "20kB")
    with pytest.raises(OSError, match=f"needs .* {LIMIT} is 20kB"):
        lake.with_columns(obs_twice="obs_0 * 2")
    assert used(cache) <= 20_000


def test_a_disk_that_fills_while_building_says_how_much_is_needed(lake, cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("trajlake.loader.cache.draft.flush", full)
    with pytest.raises(OSError, match=r"No space left on device. It needs 13\d kB more"):
        list(WindowDataset(lake, **BLOCKS))
    with pytest.raises(OSError, match=r"No space left on device. It needs 3.9\d MB more"):
        Samples(lake)
    assert not list(cache.glob("*.*"))


@pytest.fixture
def disk_of(cache, monkeypatch):
    """Simulates a disk of so many of the lake's files, of which others' data takes `taken`."""

    def simulate(files, taken=0):
        def usage(_):
            return SimpleNamespace(total=files * FILE_BYTES, free=(files - taken) * FILE_BYTES - used(cache))

        monkeypatch.setattr(shutil, "disk_usage", usage)

    return simulate


@pytest.fixture
def built(monkeypatch):
    """The name and size of each file that is built. The file itself would keep its view alive."""
    files, build = [], builder.build

    def logged(targets, scratch):
        files.extend((file.name, file.size) for file in targets)
        return build(targets, scratch)

    monkeypatch.setattr(builder, "build", logged)
    return files


def test_by_default_trial_rewards_keep_to_a_quarter_of_the_disk_and_the_observations_stay(lake, cache, disk_of, built):
    disk_of(18)
    for trial in range(20):
        Samples(some(lake, 0, 1, 2).with_columns(reward_total=pl.col("obs_0") * trial))
        assert used(cache) <= 4.5 * FILE_BYTES
    assert sum(size > FILE_BYTES / 2 for _, size in built) == 3


@pytest.mark.parametrize("block_files", [None, 2])
def test_the_default_limit_neither_refuses_nor_rebuilds_a_job_that_is_larger(lake, cache, disk_of, built, block_files):
    disk_of(40)
    for _ in range(2):
        dataset = WindowDataset(lake, **BLOCKS | {"block_files": block_files})
        list(dataset), Samples(some(lake, 0)), list(dataset)
        del dataset
    assert len(built) == 4 * FILES and len(cached(cache)) == FILES


def test_a_cache_over_the_default_limit_shrinks_as_new_files_come(lake, cache, disk_of):
    disk_of(40)
    Samples(lake)
    sizes = []
    for trial in range(8):
        Samples(some(lake, 0, 1).with_columns(obs_0=pl.col("obs_0") + trial))
        sizes.append(used(cache) / FILE_BYTES)
    assert sizes[0] > 20 and sizes[-1] <= 10


def test_by_default_unused_files_go_before_the_disk_is_full(lake, cache, disk_of):
    disk_of(100, taken=88)
    for batch in WindowDataset(lake, **BLOCKS):
        assert_right(batch, lake)
    assert used(cache) <= 12 * FILE_BYTES
    kept = cached(cache)
    with pytest.raises(OSError, match="is free"):
        Samples(lake)
    assert cached(cache) == kept


KILLED = """
import os, signal, sys
import numpy as np
from trajlake.loader.columns import raw_columns
from trajlake.loader.gather import Positions, Rows, episodes_of
from trajlake.query import Lake
lake, cache = Lake(sys.argv[1]), os.environ["TRAJLAKE_CACHE"]
obs, numbers = raw_columns(list(lake.layouts.values()))["obs"], lake.episodes()["n"].to_list()
rows = Rows(episodes_of(lake, ""), [obs], 1)
def read(episode):
    assert Positions(rows, np.array([episode]), np.array([499])).gather(obs, range(1))[0, 0, 0] % 10_000 == 499
    assert Positions(rows, np.array([episode]), np.array([0])).gather(obs, range(1)).max() == 10_000 * numbers[episode]
    rows.maps.keep_only(())
def die_at(event, args):
    global left
    if event in ("open", "os.rename", "os.remove", "os.chmod", "os.utime") and str(args[0]).startswith(cache):
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
for left in range(1, 1000):
    read(0)
    files = [os.path.join(at, name) for at, _, names in os.walk(cache) for name in names]
    assert sum(map(os.path.getsize, files)) <= int(os.environ["TRAJLAKE_CACHE_LIMIT"])
    assert not [name for name in files if name.endswith((".partial", ".stamp"))]
    if not (child := os.fork()):
        sys.addaudithook(die_at)
        read(1)
        os._exit(0)
    if (status := os.waitpid(child, 0)[1]) != signal.SIGKILL:
        break
    read(1)
print(left, status)
"""


@needs_fork
def test_a_kill_at_any_step_of_evicting_and_building_leaves_a_sound_cache(lake, room_for):
    room_for(1)
    moments, status = map(int, python(KILLED, lake.path).stdout.split())
    assert moments > 20 and status == 0
