import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import Writer, compact, remove, vacuum
from trajlake.query import Lake
from trajlake.schema import DataError, Episode
from trajlake.schema.format import summaries, transaction
from trajlake.schema.storage import LocalStore

from support import ROOT, files_in

COUNT = 100


def made(number):
    """Of two layouts, with labels that come and go and change their type."""
    labels = {"n": number, "building": "b"} | ({"odd": number / 2 if number % 4 == 1 else number} if number % 2 else {})
    values = np.arange(3.0 + number % 3) * number
    return Episode({"a": values} | ({"b": -values} if number % 5 == 0 else {}), values + 1, values, labels=labels)


def record(path, numbers):
    with Writer(path) as writer:
        for number in numbers:
            writer.add(made(number))
            writer.commit()


def assert_holds(lake, numbers):
    assert sorted(item.labels["n"] for item in lake) == sorted(numbers)
    rows = lake.episodes().sort("n")
    assert rows["return_total"].to_list() == [made(n).rewards["total"].sum() for n in sorted(numbers)]
    for chosen, own in ((lake, numbers), (lake.filter("n % 3 = 0"), [n for n in numbers if n % 3 == 0])):
        for name, count, mean, std, low, high in chosen.stats().table.iter_rows():
            column, _, layout = name.partition("@")
            items = [item for item in map(made, own) if layout in ("", item.layout.id)]
            values = np.concatenate([item.columns.get(column, []) for item in items])
            assert (count, low, high) == (len(values), values.min(), values.max())
            assert (mean, std) == pytest.approx((values.mean(), values.std()))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    record(path := tmp_path_factory.mktemp("recorded"), range(COUNT))
    return path


@pytest.fixture
def path(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "lake")


def test_opening_and_statistics_read_few_files(path, monkeypatch):
    reads, read = [], LocalStore.read
    monkeypatch.setattr(LocalStore, "read", lambda store, key: reads.append(key) or read(store, key))
    Lake(path).stats()
    assert len(reads) < 30 and len(files_in(path / "_meta/summaries")) <= 12
    assert_holds(Lake(path), range(COUNT))


@pytest.mark.parametrize("kind", ["manifest", "episodes", "stats", "details"])
@pytest.mark.parametrize("is_lost", [True, False])
def test_summaries_are_only_copies(path, kind, is_lost):
    whole = Lake(path)
    expected = whole.episodes(), whole.stats().table
    for file in (path / "_meta/summaries").glob(f"*.{kind}"):
        file.unlink() if is_lost else file.write_bytes(file.read_bytes()[::-1])
    assert Lake(path).episodes().equals(expected[0]) and Lake(path).stats().table.equals(expected[1])
    assert remove(path, expected[0].filter(n=3)["episode_id"]) == 1


def test_a_copy_with_summaries_of_commits_that_it_lacks_does_not_take_them_for_its_own(path, tmp_path):
    copy = shutil.copytree(path, tmp_path / "copy")
    record(path, range(COUNT, COUNT + 14))
    shutil.copytree(path / "_meta/summaries", copy / "_meta/summaries", dirs_exist_ok=True)
    record(copy, range(200, 205))
    assert len(Lake(copy)) == COUNT + 5
    record(copy, range(205, 230))
    assert_holds(Lake(copy), [*range(COUNT), *range(200, 230)])


def test_a_lake_that_was_opened_before_summaries_merged_still_gives_its_own_statistics(path):
    early = Lake(path)
    record(path, range(COUNT, COUNT + 40))
    assert_holds(early, range(COUNT))


@settings(max_examples=12)
@given(st.lists(st.sampled_from(["add", "add", "remove", "label", "compact", "vacuum"]), min_size=6, max_size=12))
def test_any_history_reads_the_same_with_and_without_summaries(tmp_path_factory, actions):
    path, numbers = tmp_path_factory.mktemp("history"), [0, 1]
    with pytest.MonkeyPatch.context() as patch:
        for module, name in [(transaction, "BACKLOG"), (summaries, "BACKLOG"), (transaction, "_HISTORY_BYTES")]:
            patch.setattr(module, name, 3)
        patch.setattr(summaries, "_FEW_FILES", 0)
        record(path, numbers)
        for turn, action in enumerate(actions, 1):
            if action == "add":
                record(path, new := [2 * turn, 2 * turn + 1])
                numbers += new
            elif action == "remove" and len(numbers) > 1:
                remove(path, Lake(path).filter(pl.col("n") == numbers.pop(1)).episodes()["episode_id"])
            elif action == "label":
                Lake(path).filter("n % 3 = 0").add_labels(mark=pl.col("n") * turn)
            else:
                compact(path) if action == "compact" else vacuum(path)
        lake = Lake(path)
        found = lake.episodes(), lake.stats().table, [item.id for item in lake]
    shutil.rmtree(path / "_meta/summaries")
    plain = Lake(path)
    assert sorted(found[0]["n"]) == numbers and found[2] == [item.id for item in plain]
    assert found[0].equals(plain.episodes()) and found[0].schema == plain.episodes().schema
    assert found[1].equals(plain.stats().table)


def test_a_vacuum_leaves_little_history_and_a_writer_that_is_behind_commits_after_it(path):
    behind = Writer(path)
    behind.add(made(500))
    record(path, [COUNT])
    compact(path)
    vacuum(path)
    history = [file for name in ("commits", "checkpoints", "summaries") for file in (path / "_meta" / name).iterdir()]
    assert sum(file.stat().st_size for file in history) < 20_000
    behind.close()
    assert sorted(Lake(path).episodes()["n"]) == [*range(COUNT + 1), 500]
    assert vacuum(path) == 0
    for folder in ("summaries", "checkpoints"):
        assert len(Lake(path)) == COUNT + 2
        shutil.rmtree(path / "_meta" / folder)
    with pytest.raises(DataError, match=r"0001.json is damaged"):
        Lake(path)


def test_a_lake_of_format_1_takes_many_commits(tmp_path):
    path = shutil.copytree(ROOT / "tests/frozen/1/lake", tmp_path / "lake")
    before = Lake(path).episodes()
    record(path, range(50))
    compact(path)
    vacuum(path)
    after = Lake(path).episodes()
    assert after.filter(pl.col("n").is_null())[before.columns].equals(before) and len(after) == len(before) + 50
    assert files_in(path / "_meta/checkpoints")


@pytest.mark.parametrize("removed", [("_meta/summaries",), ("episodes", "_meta/stats", "_meta/checkpoints")])
def test_a_frozen_lake_reads_from_its_summaries_alone_and_without_them(tmp_path, monkeypatch, removed):
    monkeypatch.setattr(summaries, "_FEW_FILES", 0)
    path = shutil.copytree(ROOT / "tests/frozen/2/summarised", tmp_path / "lake")
    for folder in removed:
        shutil.rmtree(path / folder)
    lake = Lake(path)
    assert sorted((item.labels["n"], item.obs[-1, 0]) for item in lake) == [(n, n) for n in range(1, 8)]
    assert lake.stats().table.filter(feature="obs_0")["count", "mean"].row(0) == (28, 3)
