"""polars takes a name like ^x$ for a pattern of columns. A label may be named so all the same."""

import numpy as np
import polars as pl
import pytest

from trajlake.cli import main
from trajlake.ingest import Writer, compact, export
from trajlake.loader import Samples, Take
from trajlake.query import Lake
from trajlake.schema import Episode


def answers(folder, name, values, capsys):
    with Writer(path := folder / "lake") as writer:
        for n in range(8):
            labels = {name: values[n % 2], "ab": "pq"[n // 4], "n": n}
            writer.add(Episode(np.arange(6.0) * n, np.ones(6), np.full(6, n * n), labels=labels))
            writer.commit()
    compact(path)
    lake = Lake(path)
    export(lake.cut(3), folder / "cut", format="lake")
    lake.report(folder / "report.html", color=name, baseline=values[0])
    lake.report(folder / "plain.html")
    assert main(["episodes", str(path), "--sort", f"{name},n", "--columns", f"n,{name}"]) == 0
    samples = Samples(lake, {"n": Take("n"), "label": Take(name)}, length=6, numpy=True)
    relabelled = lake.filter("n > 5").add_labels(**{name: pl.lit(values[0])}).refresh()
    return {
        "listed": capsys.readouterr().out.splitlines()[1:],
        "best": set(lake.top_k(1, by="return_total", within=name).episodes()["n"]),
        "split": [set(side.episodes()["n"]) for side in lake.split(0.5, by=name)],
        "compared": lake.compare(name, baseline=values[0], within="ab").rows(),
        "within": lake.compare("ab", baseline="p", within=name).rows(),
        "audit": sorted(lake.audit()["check"]),
        "taken": {int(samples[n]["n"]): samples[n]["label"] for n in range(8)},
        "exported": sorted((item.labels["n"], item.labels[name]) for item in Lake(folder / "cut")),
        "relabelled": {item.labels["n"]: item.labels[name] for item in relabelled},
    }


@pytest.mark.parametrize("values", [("x", "y"), (1, 2)])
def test_a_label_named_like_a_pattern_behaves_like_any_other(tmp_path, capsys, values):
    plain = answers(tmp_path / "plain", "plain", values, capsys)
    assert plain["best"] == {6, 7}
    assert answers(tmp_path / "odd", "^a.*$", values, capsys) == plain
