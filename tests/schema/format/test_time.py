from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from trajlake.ingest import Writer, compact, export, ingest, remove
from trajlake.query import Lake
from trajlake.schema.format import segments
from trajlake.schema.format.history import load_manifest
from trajlake.schema.storage import open_store

from support import episode

QUARTER = np.timedelta64(15, "m")
NOON = np.datetime64("2031-07-01T12:00")


def timed(steps, clock, **changes):
    item = episode(steps, **changes)
    item.columns["time"] = (0 * QUARTER if clock == "duration" else NOON) + np.arange(steps) * QUARTER
    item.clock = clock
    return item


def write(path, *episodes, **options):
    with Writer(path, **options) as writer:
        for item in episodes:
            writer.add(item)


def times_in(path):
    """By episode length: the clock, the first and last time as other programs read them, and the stored span."""
    found = {}
    for segment in load_manifest(open_store(path)).segments.values():
        steps = pq.ParquetFile(path / segment.steps.path).read().to_pylist()
        for row in pq.read_table(path / segment.episodes.path).to_pylist():
            times = [step.get("time") for step in steps if step["episode_id"] == row["episode_id"]]
            span = segment.clock and (row["__end_time"] - row["__start_time"]) / 60e6
            found[row["length"]] = segment.clock, times[0], times[-1], span
    return found


BERLIN = datetime(2031, 7, 1, 14, tzinfo=ZoneInfo("Europe/Berlin"))
EXPECTED = {
    3: ("duration", timedelta(0), timedelta(minutes=30), 30),
    4: ("naive", datetime(2031, 7, 1, 12), datetime(2031, 7, 1, 12, 45), 45),
    5: ("Europe/Berlin", BERLIN, BERLIN + timedelta(hours=1), 60),
    9: ("Europe/Berlin", BERLIN, BERLIN + timedelta(hours=2), 120),
    6: (None, None, None, None),
}


def made():
    return [timed(steps, clock) if clock else episode(steps) for steps, (clock, *_) in EXPECTED.items()]


def test_time_is_outside_the_layout_and_survives_every_rewrite(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_ROW_GROUP_BYTES", 300)
    for item in [*made(), timed(7, "Europe/Berlin")]:
        write(tmp_path / "a", item)
    assert compact(tmp_path / "a") == (6, 4) and len(Lake(tmp_path / "a").layouts) == 1
    remove(tmp_path / "a", Lake(tmp_path / "a").filter("length = 7").episodes()["episode_id"])
    ingest(tmp_path / "a", tmp_path / "b")
    assert times_in(tmp_path / "a") == times_in(tmp_path / "b") == EXPECTED


def test_labels_may_be_named_like_the_times(tmp_path):
    labels = {"time": "noon", "start_time": 1, "end_time": "late"}
    write(tmp_path, timed(4, "naive", labels=labels), partition_by=["time"])
    assert Lake(tmp_path).episodes().select(*labels).to_dicts() == [labels] and times_in(tmp_path) == {4: EXPECTED[4]}


@pytest.mark.parametrize("format", ["lake", "npz"])
def test_an_export_brings_every_clock_back(tmp_path, format):
    export(made(), tmp_path / "out", format=format)
    ingest(tmp_path / "out", tmp_path / "back")
    assert times_in(tmp_path / "back") == EXPECTED


def test_flat_arrays_keep_time_if_all_share_a_clock(tmp_path):
    export(made()[2:4], tmp_path / "one.h5", format="d4rl")
    ingest(tmp_path / "one.h5", tmp_path / "back")
    assert times_in(tmp_path / "back") == {5: EXPECTED[5], 9: EXPECTED[9]}
    assert any("same clock" in note for note in export(made(), tmp_path / "all.npz", format="d4rl").notes)
    export(made()[:1], tmp_path / "set-v0", format="minari", drop_last_step=True)
    with h5py.File(tmp_path / "set-v0/data/main_data.hdf5") as file:
        assert file["episode_0/infos/time"][:].tolist() == [0, 900_000_000]
