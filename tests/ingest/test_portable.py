"""Names and paths that Linux, macOS and Windows each treat in their own way."""

import os
import re
import shutil
import unicodedata
from urllib.parse import unquote

import pytest

from trajlake.cli import main
from trajlake.ingest import Writer, compact, export, ingest, remove, vacuum, verify
from trajlake.loader import Samples
from trajlake.query import Lake

from support import IS_WINDOWS, episode, files_in, save, trajlake

VALUES = ["Office", "office", "OFFICE", "Acme Inc.", "Acme Inc", "a ", "CON", 'a:*?<>|"\\/b', "\u00fc", "u\u0308", ".."]


@pytest.mark.parametrize("at_once", [True, False])
def test_partition_folders_stay_apart_on_any_file_system(tmp_path, at_once):
    with Writer(tmp_path, partition_by=["aux.site"]) as writer:
        for steps, value in enumerate(VALUES + VALUES[:3], 2):
            writer.add(episode(steps, labels={"aux.site": value}))
            at_once or writer.commit()
    compact(tmp_path)
    folders = [name.split("/")[1] for name in files_in(tmp_path / "steps")]
    assert sorted(map(unquote, folders)) == sorted(f"aux.site={value}" for value in VALUES)
    assert len(set(map(str.lower, folders))) == len(VALUES) and "aux%2Esite=Office" in folders
    assert all(re.fullmatch(r"[\w%=.]+[^.]", name, re.ASCII) for name in folders) and verify(tmp_path) == []


def test_the_name_of_a_selection_is_no_file_name(tmp_path):
    with Writer(tmp_path) as writer:
        for steps in range(2, 6):
            writer.add(episode(steps))
    names = dict(enumerate(["best", "Best", "CON", "v1."], 2))
    for steps, name in names.items():
        Lake(tmp_path).filter(f"length = {steps}").save(name)
    assert {len(next(iter(Lake(tmp_path, name)))): name for name in names.values()} == names


def test_names_as_macos_spells_them_give_the_same_labels_and_ids(tmp_path):
    lakes = []
    for form in ("NFC", "NFD"):
        path = tmp_path / form / unicodedata.normalize(form, "Gebäude Süd/Büro.csv")
        path.parent.mkdir(parents=True)
        path.write_text("time,obs_x,action_y\n2031-01-01 00:00,1,2\n2031-01-01 00:15,3,4\n")
        ingest(tmp_path / form / "*ä*", tmp_path / f"{form}-lake", labels="Gebäude {wing}/*", every="15m")
        lakes.append(Lake(tmp_path / f"{form}-lake").episodes())
    assert lakes[0].equals(lakes[1]) and lakes[0]["wing"].to_list() == ["Süd"]
    assert remove(tmp_path / "NFD-lake", source="Büro.csv") == 1


def test_what_file_managers_leave_in_a_lake_does_no_harm(tmp_path):
    for steps in (5, 6):
        with Writer(tmp_path, partition_by=["site"]) as writer:
            writer.add(episode(steps, labels={"site": "a"}))
        for folder, _, names in list(os.walk(tmp_path)):
            for name in (".DS_Store", "Thumbs.db", "desktop.ini", *(f"._{name}" for name in names)):
                (tmp_path / folder / name).write_bytes(b"\0\5\x16\7")
    assert compact(tmp_path) == (2, 1) and vacuum(tmp_path) and verify(tmp_path) == []
    assert sorted(map(len, Lake(tmp_path))) == [5, 6]


def test_paths_are_taken_in_this_system_s_own_spelling(tmp_path):
    save(tmp_path / "my runs/hot/a.npz", 5)
    save(tmp_path / "my runs/cold/b.npz", 6)
    (recipe := tmp_path / "recipe.toml").write_text(f"labels = '{{climate}}{os.sep}*'\r\n", "utf-16", newline="")
    ingest(os.path.join(tmp_path, "my runs", "*", "*.npz"), (tmp_path / "lake").as_uri(), recipe=recipe)
    rows = Lake(tmp_path / "lake").episodes().sort("length")["source", "climate"].rows()
    assert rows == [("hot/a.npz", "hot"), ("cold/b.npz", "cold")]
    assert ingest((tmp_path / "my runs").as_uri(), tmp_path / "lake", labels="{climate}/*").known == 2
    assert remove(tmp_path / "lake", source=os.path.join("hot", "a.npz")) == 1
    (tmp_path / "empty").mkdir()
    export(Lake(tmp_path / "lake"), tmp_path / "empty", format="npz")
    assert b"\r" not in (tmp_path / "empty/episodes.json").read_bytes()


def test_a_file_is_the_same_in_whatever_case_its_path_is_typed(tmp_path):
    save(tmp_path / "Runs/Hot/A.npz", 5)
    if not (tmp_path / "runs").exists():
        pytest.skip("this file system tells letter cases apart")
    ingest(tmp_path / "runs/hot/a.NPZ", tmp_path / "lake", labels="{climate}/*")
    save(tmp_path / "Runs/Hot/A.npz", 6)
    ingest(tmp_path / ("RUNS/*/*.npz" if IS_WINDOWS else "RUNS"), tmp_path / "LAKE", labels="{climate}/*", replace=True)
    assert Lake(tmp_path / "lake").episodes()["length", "climate"].rows() == [(6, "Hot")]


def test_paths_may_be_longer_than_windows_allows_by_default(tmp_path, cache):
    deep = tmp_path / ("d" * (235 - len(str(tmp_path))))
    save(tmp_path / "in/a.npz", 5)
    prefix = "\\\\?\\" if IS_WINDOWS else ""
    shutil.copytree(tmp_path / "in", prefix + str(deep / "in" / ("e" * 60)))
    ingest(deep / "in", deep / "lake", labels="{site}/*", partition_by="site")
    save(tmp_path / "more" / ("e" * 60) / "b.npz", 6)
    ingest(tmp_path / "more", deep / "lake", labels="{site}/*")
    assert compact(deep / "lake") == (2, 1) and vacuum(deep / "lake") and len(Samples(Lake(deep / "lake"))) == 11
    shutil.rmtree(prefix + str(deep))


def test_redirected_output_is_utf_8_whatever_the_locale(tmp_path):
    (tmp_path / "温度.csv").write_text("obs_Δp,action_y\n1,2\n3,4\n", encoding="utf-8")
    legacy = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}
    assert main(["ingest", str(tmp_path / "温度.csv"), "--into", str(tmp_path / "lake")]) == 0
    assert "Δp" in trajlake("info", tmp_path / "lake", env=legacy).stdout
