"""Made-up exports of building logs, for the tests in ingest/logs."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from support import in_order

START = np.datetime64("2031-03-01T00:00")
OPTIONS = {
    "every": "15m",
    "keys": {"obs": "room,oat", "action": "valve", "reward": "kwh"},
    "how": {"room": "mean", "kwh": "difference"},
}


def written(path, rows, header="time,point,value"):
    """Each row begins with its minute."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (",".join(map(str, [START + np.timedelta64(round(60 * t), "s"), *rest])) for t, *rest in rows)
    path.write_text("".join(f"{line}\n" for line in [header, *lines]), "utf-8", newline="")
    return path


def readings(first, last, level=20):
    """These hours of a log with an outage from hour 10 to 14. The valve changes every nine hours."""
    for minute in range(round(first * 60), round(last * 60)):
        found = {"room": level + minute % 13} if minute % 7 == 0 else {}
        found |= {"kwh": minute * minute, "oat": minute % 17, "spare": minute % 3} if minute % 5 == 0 else {}
        found |= {"valve": minute / 540} if minute % 540 == 0 else {}
        yield from ((minute, name, value) for name, value in found.items() if not 600 < minute < 840)


def export(path, first, last, level=20):
    return written(path, readings(first, last, level))


def ids(lake):
    return sorted(Lake(lake).episodes()["episode_id"])


def whole(tmp_path, last, **changes):
    """The ids of one ingest of one file."""
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    ingest(export(folder / "all.csv", 0, last), folder / "lake", **OPTIONS | changes)
    return ids(folder / "lake")


def column(lake, name):
    """Over all episodes, with None for a gap."""
    values = np.concatenate([episode.columns[name] for episode in in_order(Lake(lake))])
    return [None if np.isnan(value) else round(value, 9) for value in values.tolist()]


def question(*arguments, **options):
    with pytest.raises(DataError) as error:
        ingest(*arguments, **options)
    assert len(error.value.report.questions) == 1, error.value
    return error.value.report.questions[0]
