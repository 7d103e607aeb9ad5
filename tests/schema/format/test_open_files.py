"""Looking after a lake and its cache where an open or mapped file can be neither renamed nor deleted."""

import gc
import mmap
import shutil
import subprocess
import sys

import numpy as np
import pytest

from trajlake.cli import main
from trajlake.ingest import Writer, compact, remove, vacuum
from trajlake.loader import ReplayBuffer, Samples, Tokenizer
from trajlake.query import Lake
from trajlake.query.cache.holds import clear
from trajlake.schema import DataError, patience

from reading import assert_tidy, lengths
from support import episode, files_in, mapped_files_stay, numbered_files

pytestmark = pytest.mark.usefixtures("windows_files")
HOLD = "import sys; file = open(sys.argv[1], 'rb'); print(flush=True); sys.stdin.read()"


def first_steps_file(lake):
    return min((lake / "steps").rglob("*.parquet"))


def test_the_rule_holds_for_maps_and_for_other_processes(tmp_path):
    (path := tmp_path / "file").write_text("x")
    (other := tmp_path / "other").write_text("y")
    with subprocess.Popen([sys.executable, "-c", HOLD, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        for change in (path.unlink, lambda: path.rename(tmp_path / "new"), lambda: other.replace(path)):
            with pytest.raises(PermissionError):
                change()
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped, pytest.raises(PermissionError):
        path.unlink()
    path.unlink()


def test_a_file_that_stays_open_holds_up_no_writer_and_goes_once_it_is_closed(tmp_path):
    before = numbered_files(tmp_path, [5, 6])
    with first_steps_file(tmp_path).open("rb"), pytest.warns(UserWarning, match="1 old file .* trajlake vacuum"):
        assert compact(tmp_path) == (2, 1)
        assert sorted(lengths(before)) == [5, 6]
        with Writer(tmp_path) as writer:
            writer.add(episode(7))
        remove(tmp_path, Lake(tmp_path).filter("length = 5").episodes()["episode_id"])
        vacuum(tmp_path)
        assert sorted(lengths(Lake(tmp_path))) == [6, 7] and len(files_in(tmp_path / "steps")) == 3
    assert vacuum(tmp_path) > 0
    assert len(files_in(tmp_path / "steps")) == 2 and not files_in(tmp_path / "_meta/retired")


def test_a_saved_selection_keeps_a_file_that_was_retired_late(tmp_path):
    lake = numbered_files(tmp_path, [5, 6])
    lake.save("both")
    with first_steps_file(tmp_path).open("rb"), pytest.warns(UserWarning, match="old file"):
        compact(tmp_path)
        vacuum(tmp_path)
    vacuum(tmp_path)
    assert sorted(lengths(Lake(tmp_path, "both"))) == [5, 6]
    assert_tidy(tmp_path)


def test_a_brief_reader_is_waited_for(tmp_path, monkeypatch):
    numbered_files(tmp_path, [5, 6])
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 60)
    with first_steps_file(tmp_path).open("rb") as file:
        monkeypatch.setattr(patience.time, "sleep", lambda _: file.close())
        compact(tmp_path)
        assert file.closed
    assert_tidy(tmp_path)


def test_a_vacuum_counts_only_what_it_could_delete(tmp_path):
    numbered_files(tmp_path, [5, 6])
    compact(tmp_path)
    held, *others = (tmp_path / "_meta/retired").iterdir()
    sizes = held.stat().st_size, sum(path.stat().st_size for path in others)
    with held.open("rb"):
        assert vacuum(tmp_path) == sizes[1]
    assert vacuum(tmp_path) == sizes[0]


def test_a_staged_file_that_is_open_is_published_later_and_never_lost(tmp_path):
    writer = Writer(tmp_path)
    writer.add(episode(5))
    staged = writer._pool.finish()
    writer._pool.finish = lambda: staged
    with (tmp_path / staged.segments[0].steps.staged).open("rb"):
        with pytest.warns(UserWarning, match="the commit landed"):
            writer.close()
        with pytest.raises(PermissionError):
            vacuum(tmp_path)
        assert lengths(Lake(tmp_path)) == [5]
    vacuum(tmp_path)
    assert_tidy(tmp_path)


def test_an_output_that_is_open_elsewhere_is_named_and_kept(sample, tmp_path, capsys):
    (path := tmp_path / "stats.csv").write_text("old")
    with path.open("rb"):
        assert main(["stats", sample.path, "-o", str(path)]) == 1
    assert f"{path}: it is open in another program" in capsys.readouterr().err
    assert files_in(tmp_path) == ["stats.csv"] and path.read_text() == "old"


@pytest.fixture
def maps_stay(windows_files):
    if not mapped_files_stay():
        pytest.skip("a mapped file can be deleted here, as under Wine")


@pytest.fixture
def wide(tmp_path):
    """Three files, of 120 kB each in the cache."""
    return numbered_files(tmp_path / "lake", [500] * 3, width=60)


def largest(cache):
    return max(cache.glob("*.arrow"), key=lambda path: path.stat().st_size)


@pytest.mark.usefixtures("maps_stay")
def test_clearing_leaves_what_a_loader_has_mapped_and_afterwards_the_folder_can_go(wide, cache):
    Samples(wide.filter("n = 0"))
    gc.collect()
    unused = sum(path.stat().st_size for path in cache.glob("*.*"))
    samples = Samples(wide.filter("n = 1"))
    assert clear(cache) == unused
    assert samples[0]["obs"].max() == Samples(wide.filter("n = 1"))[0]["obs"].max() == 10_000
    del samples
    gc.collect()
    shutil.rmtree(cache)


@pytest.mark.usefixtures("maps_stay")
def test_a_mapped_file_that_has_lost_its_stamp_serves_again_unless_it_is_damaged(wide, cache):
    samples = Samples(wide)
    (path := largest(cache)).with_suffix(".json").unlink()
    np.testing.assert_array_equal(Samples(wide)[700]["obs"], samples[700]["obs"])
    path.with_suffix(".json").unlink()
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(5000)
        file.write(b"damage")
    with pytest.raises(DataError, match="is damaged, and cannot be replaced while a program uses it"):
        Samples(wide)


def test_the_limit_holds_though_a_file_cannot_be_evicted(wide, cache, monkeypatch):
    monkeypatch.setenv("TRAJLAKE_CACHE_LIMIT", "200kB")
    monkeypatch.setattr("trajlake.query.cache.holds._PATIENCE_SECONDS", 0)
    Samples(wide.filter("n = 0"))
    with largest(cache).open("rb"), pytest.raises(OSError, match="TRAJLAKE_CACHE_LIMIT is 200kB"):
        Samples(wide.filter("n = 1"))
    assert Samples(wide.filter("n = 1"))[0]["obs"].max() == 10_000
    assert sum(path.stat().st_size for path in cache.glob("*.*")) <= 200_000


def test_what_is_saved_is_closed_before_it_takes_its_place(wide, tmp_path):
    buffer, tokenizer = ReplayBuffer(), Tokenizer.fit(wide)
    for count in (1, 2):
        buffer.add(x=count)
        buffer.save(tmp_path / "buffer.arrow")
        tokenizer.save(tmp_path / "tokenizer.json")
        assert len(ReplayBuffer.load(tmp_path / "buffer.arrow")) == count
        assert Tokenizer.load(tmp_path / "tokenizer.json").vocabulary.equals(tokenizer.vocabulary)
