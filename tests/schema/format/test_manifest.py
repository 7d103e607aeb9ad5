import json
import os
import shutil

import polars as pl
import pytest

from trajlake.cli import SAMPLE
from trajlake.ingest import Writer, ingest
from trajlake.query import Lake
from trajlake.schema import DataError
from trajlake.schema.format.history import load_manifest
from trajlake.schema.format.manifest import Change
from trajlake.schema.format.transaction import Transaction
from trajlake.schema.storage import open_store

from support import ROOT, episode, files_in, lake_of


def test_a_lake_can_be_moved_and_reading_writes_nothing(tmp_path, sample):
    shutil.copytree(sample.path, tmp_path / "moved")
    before = {name: os.stat(tmp_path / "moved" / name).st_mtime_ns for name in files_in(tmp_path / "moved")}
    moved = Lake(tmp_path / "moved")
    assert moved.steps().select(pl.len()).collect().item() == 34 * 432
    assert moved.stats().table.equals(sample.stats().table)
    assert before == {name: os.stat(tmp_path / "moved" / name).st_mtime_ns for name in files_in(tmp_path / "moved")}


def test_an_unknown_format_version_is_refused_by_name(tmp_path):
    path = lake_of(tmp_path, episode()).path
    with open(f"{path}/_meta/format.json", "w") as file:
        json.dump({"format": 7}, file)
    for call in (lambda: Lake(path), lambda: ingest(SAMPLE, path)):
        with pytest.raises(DataError, match="format version 7"):
            call()


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_format_stays_until_its_next_commit(tmp_path, version):
    path = shutil.copytree(ROOT / f"tests/frozen/{version}/lake", tmp_path / "lake")
    before, ids = load_manifest(open_store(path)), set(Lake(path).episodes()["episode_id"])
    Writer(path).close()
    assert load_manifest(open_store(path)).version == version
    with Writer(path) as writer:
        writer.add(episode(labels=dict.fromkeys(before.partition_by, "x")))
    after = load_manifest(open_store(path))
    assert (after.version, after.partition_by) == (3, before.partition_by)
    assert set(before.files()) < set(after.files()) and ids < set(Lake(path).episodes()["episode_id"])


def test_what_a_commit_says_of_constants_outlasts_the_summaries(tmp_path):
    store = open_store(lake_of(tmp_path, episode()).path)
    with Transaction(store) as transaction:
        for constants in [{"site": True, "warm": True}, {"warm": False}, *[{}] * 30]:
            transaction.commit(lambda _, constants=constants: Change(constants=constants))
    manifest = load_manifest(store)
    assert manifest.summarised and manifest.constants == {"site": True, "warm": False}
