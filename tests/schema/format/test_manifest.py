import json
import os
import shutil

import polars as pl
import pytest

from trajlake.cli import SAMPLE
from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from support import episode, files_in, lake_of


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
