import csv
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from trajlake.cli import SAMPLE, main
from trajlake.cli.main import _COMMANDS
from trajlake.ingest import Writer
from trajlake.loader import Tokenizer
from trajlake.query import Lake

from support import LABELS, episode, files_in, lake_of, python, save, trajlake


@pytest.fixture
def run(capfd):
    def call(*args, status=0):
        assert main(list(map(str, args))) == status
        out, err = capfd.readouterr()
        return err if status else out

    return call


@pytest.fixture
def own(sample, tmp_path):
    return shutil.copytree(sample.path, tmp_path / "lake")


def on_terminal(*args):
    ours, theirs = pytest.importorskip("pty", reason="Windows has no pseudo-terminal").openpty()
    os.set_blocking(ours, True)
    process = subprocess.Popen(
        [sys.executable, "-m", "trajlake.cli", *map(str, args)],
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"},
    )
    os.close(theirs)
    text = b""
    with open(ours, "rb", buffering=0) as screen:
        try:
            while chunk := screen.read(4096):
                text += chunk
        except OSError:
            pass
    assert process.wait(60) == 0
    return text.decode()


def test_the_demo_runs_and_so_does_the_python_that_it_prints(tmp_path):
    text = trajlake("demo", cwd=tmp_path).stdout
    assert "34 episodes" in text and "windows a second" in text and list(tmp_path.iterdir()) == []
    runs = [np.load(path) for path in SAMPLE.glob("*officesmall/*/rule_based/*.npz")]
    row = next(line for line in text.splitlines() if line.startswith("rule_based")).split()
    assert row[1] == "6" and float(row[3]) == pytest.approx(sum(run["rewards_energy"].sum() for run in runs) / 6, abs=1)
    program = text.partition("The same in Python:")[2].partition("On your own")[0]
    assert python(program + "print(len(best), len(batch['start']))", cwd=tmp_path).stdout.split() == ["25", "256"]
    assert sum(path.stat().st_size for path in SAMPLE.rglob("*.*")) < 1_500_000


def test_help_shows_examples_and_loads_nothing_heavy(capsys):
    for name in _COMMANDS:
        with pytest.raises(SystemExit):
            main([name, "--help"])
        assert f"examples:\n  trajlake {name}" in capsys.readouterr().out
    code = (
        "import sys; from trajlake.cli import main; main([]); print({'numpy', 'polars', 'pyarrow'} & set(sys.modules))"
    )
    assert python(code).stdout.endswith("set()\n")


def test_ingest_shows_progress_only_on_a_terminal(tmp_path):
    assert "Ingesting" in on_terminal("ingest", SAMPLE, "--into", tmp_path / "a")
    done = trajlake(
        "ingest", SAMPLE, "--into", tmp_path / "b", "--labels", LABELS, "--partition-by", "building,climate"
    )
    assert done.stderr == "" and done.stdout.startswith("Added 34 episodes (14,688 steps) from 34 files")


def test_bad_files_exit_with_1_unless_skipped(tmp_path, run):
    save(tmp_path / "in/good.npz")
    (tmp_path / "in/bad.npz").write_text("no")
    assert "bad.npz: it is truncated" in run("ingest", tmp_path / "in", "--into", tmp_path / "lake", status=1)
    assert "Rejected: 1 file" in run("ingest", tmp_path / "in", "--into", tmp_path / "lake", "--skip-bad")
    assert json.loads(run("info", tmp_path / "lake", "--json"))["episodes"] == 1


def test_selecting_from_the_shell_equals_python(own, run):
    ranking = ("--top-k", "0.5", "--by", "return_energy - return_comfort", "--within", "building,climate")
    output = ("--sort", "return_energy", "--desc", "--save", "best", "--json")
    rows = json.loads(run("episodes", own, "--where", "policy <> 'random'", *ranking, *output))
    by = pl.col("return_energy") - pl.col("return_comfort")
    expected = Lake(own).filter("policy <> 'random'").top_k(0.5, by=by, within=["building", "climate"])
    assert rows == expected.episodes().sort("return_energy", descending=True).to_dicts()
    front = run(
        "episodes", own, "--selection", "best", "--pareto", "return_energy", "return_comfort", "--columns", "episode_id"
    )
    assert front.split()[1:] == expected.pareto(["return_energy", "return_comfort"]).episodes()["episode_id"].to_list()
    assert run("sql", own, "SELECT COUNT(*) AS n FROM steps", "--selection", "best") == f"n\n{432 * len(rows)}\n"
    assert f"{len(rows)} episodes" in run("info", own, "--selection", "best")
    run("stats", own, "--selection", "best", "--quantiles", "0.5", "-o", own / "stats.parquet")
    assert pl.read_parquet(own / "stats.parquet")["p50"].equals(expected.stats(quantiles=[0.5]).table["p50"])


def test_label_audit_remove_compact_vacuum(own, run, tmp_path):
    run("label", own, "month=FIRST(obs_month)")
    Tokenizer.fit(Lake(own).filter("month = 1")).save(tmp_path / "january.json")
    findings = json.loads(run("audit", own, "--where", "month = 7", "--tokenizer", tmp_path / "january.json", "--json"))
    assert {("dropped_group", "month"), ("out_of_range", "obs_month")} <= {
        (row["check"], row["subject"]) for row in findings
    }
    assert "Would remove 17" in run("remove", own, "--where", "month = 7", "--dry-run") and len(Lake(own)) == 34
    run("remove", own, "--where", "month = 7")
    run("vacuum", own)
    assert not files_in(own / "_meta/retired") and Lake(own).episodes()["month"].to_list() == [1] * 17


def test_compact_merges_files_and_verify_looks_only_at_the_selection(tmp_path, run):
    for steps in (5, 6):
        with Writer(tmp_path) as writer:
            writer.add(episode(steps))
    run("compact", tmp_path)
    (merged,) = (tmp_path / "steps").rglob("*.parquet")
    with Writer(tmp_path) as writer:
        writer.add(episode(7))
    Lake(tmp_path).filter("length = 7").save("new")
    merged.write_text("no")
    assert "Every file matches" in run("verify", tmp_path, "--selection", "new")
    run("verify", tmp_path, status=1)


def test_a_terminal_gets_aligned_columns(sample):
    lines = on_terminal("episodes", sample.path, "--columns", "policy", "length").splitlines()
    assert len(lines) == 35 and len(set(map(len, lines))) == 1


def test_text_stays_text_in_every_format(tmp_path, run):
    texts = ['=HYPERLINK("x")', 'a,"b"\nc', "\x1b[2Jé", "-1.5"]
    path = lake_of(tmp_path, *(episode(5 + n, labels={"note": text}) for n, text in enumerate(texts))).path
    command = ("episodes", path, "--sort", "length", "--columns", "note")
    assert [row["note"] for row in json.loads(run(*command, "--json"))] == texts
    assert [row["note"] for row in csv.DictReader(io.StringIO(run(*command)))] == ["'" + texts[0], *texts[1:]]
    assert "\x1b" not in run(*command, "--table") + run("info", path)


def test_a_closed_pipe_is_quiet(sample):
    command = [sys.executable, "-m", "trajlake.cli", "sql", sample.path, "SELECT * FROM steps"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 0)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("info nowhere", "not a lake"),
        ("vacuum nowhere", "not a lake"),
        ("ingest nowhere --into new", "no such file or folder"),
        ("ingest LAKE/_meta/format.json --into LAKE/_meta/format.json/x", "format.json"),
        ("episodes LAKE --where polcy=1", "Did you mean 'policy'"),
        ("episodes LAKE --sort lenght", "Did you mean 'length'"),
        ("episodes LAKE --top-k 2 --by return_enrgy", "Did you mean 'return_energy'"),
        ("episodes LAKE --top-k 2 --by policy", "ranked by numbers"),
        ("episodes LAKE --top-k 2", "go together"),
        ("episodes LAKE --where length", "true or false"),
        ("episodes LAKE --where ((", "parse"),
        ("episodes LAKE -o out.xlsx", "end the name"),
        ("stats LAKE --quantiles 50", "between 0 and 1"),
        ("stats LAKE --selection none", "No saved selection"),
        ("sql LAKE SELEC", "sql parser"),
        ("label LAKE month", "NAME=SQL"),
        ("audit LAKE --tokenizer none.json", "none.json"),
        ("report LAKE --color polcy", "Did you mean 'policy'"),
        ("report LAKE --episode x", "no episode 'x'"),
        ("export LAKE --format d4rl -o out.h5", "one layout"),
        ("remove LAKE", "--where"),
        ("episodes LAKE --cut 1w", "no clock"),
        ("episodes LAKE --cut -3", "at least 1"),
        ("stats LAKE --with-columns obs_x", "NAME=SQL"),
        ("stats LAKE --with-columns obs_x=1 obs_x=2", "given twice"),
        ("stats LAKE --with-columns obs_x=obs_hr", "Did you mean 'obs_hour'"),
        ("compare LAKE --baseline rules", "Choose from: comfort_first"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(sample, run, tmp_path, monkeypatch, args, message):
    monkeypatch.chdir(tmp_path)
    assert message in run(*(word.replace("LAKE", sample.path) for word in args.split()), status=1)
    assert list(tmp_path.iterdir()) == []


def test_view_flags_apply_in_their_order(sample, run, tmp_path):
    flags = (
        *("--rename-columns", "obs_outdoor_temperature=obs_out", "--with-columns", "reward_cold=-ABS(obs_out - 20)"),
        *("--drop-columns", "reward_comfort", "--keep-steps", "step >= 96", "--cut", "100", "--where", "length = 100"),
        *("--with-labels", "month=FIRST(obs_month)"),
    )
    view = sample.with_columns(reward_cold=-(pl.col("obs_outdoor_temperature") - 20).abs())
    view = view.drop_columns("reward_comfort").keep_steps("step >= 96").cut(100).filter("length = 100")
    view = view.with_labels(month="FIRST(obs_month)")
    rows = json.loads(run("episodes", sample.path, *flags, "--json"))
    assert len(rows) == 34 * 3 and pl.DataFrame(rows).drop("layout").equals(view.episodes().drop("layout"))
    table = run("compare", sample.path, *flags, "--baseline", "noisy", "--within", "building,month", "--json")
    assert json.loads(table) == view.compare("policy", baseline="noisy", within=["building", "month"]).to_dicts()
    assert "view: cut(100)" in run("info", sample.path, *flags) and "obs_out," in run("stats", sample.path, *flags)
    assert run("sql", sample.path, "SELECT MAX(step) FROM steps", *flags) == "step\n99\n"
    assert "102 episodes (10,200 steps)" in run("export", sample.path, *flags, "-o", tmp_path / "out")
    assert "the selection is empty" in run("info", sample.path, "--where", "length = 100", "--cut", "100", status=1)
