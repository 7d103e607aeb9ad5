import numpy as np
import pytest

from trajlake.cli import main
from trajlake.ingest import Format, formats, ingest, register_format, remove
from trajlake.query import Lake
from trajlake.schema import DataError
from trajlake.schema.format import segments

from reading import FLAT, OBS, lengths, write
from support import in_order

TWO = FLAT | {"other": -OBS, "dones": [0, 0, 1, 0, 1], "note": list("abcde")}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "in/hot").mkdir(parents=True)
    write(tmp_path / "in/hot/a.npz", TWO)
    return lambda **options: ingest(tmp_path / "in", tmp_path / "lake", **options)


def stored(tmp_path):
    return in_order(Lake(tmp_path / "lake"))


def test_other_keys_are_rejected_and_replace_reads_again(tmp_path, run):
    run(labels="{climate}/*")
    before = stored(tmp_path)
    with pytest.raises(DataError, match=r"keys=None.*--replace"):
        run(keys={"obs": "other"})
    Lake(tmp_path / "lake").save("all")
    assert run(keys={"obs": "other"}, replace=True, dry_run=True).added == 2
    report = run(keys={"obs": "other"}, replace=True)
    after = stored(tmp_path)
    assert (report.added, report.replaced, report.files, report.warnings) == (2, 2, 1, [])
    assert np.array_equal(np.vstack([item.obs for item in after]), -OBS) and after[0].labels == {"climate": "hot"}
    assert {item.id for item in before}.isdisjoint(item.id for item in after)
    remove(tmp_path / "lake", after[0].id)
    report = run(keys={"obs": "other"}, replace=True)
    assert (report.known, report.added, report.warnings) == (1, 0, [])
    assert run(keys={"obs": "other"}, rescan=True).added == 1
    assert [item.id for item in stored(tmp_path)] == [item.id for item in after]
    write(tmp_path / "in/hot/a.npz", FLAT)
    assert run(replace=True).replaced == 2 and lengths(stored(tmp_path)) == [5]


def test_other_labels_keep_ids_selections_and_later_labels(tmp_path, run):
    run(labels="{climate}/*")
    Lake(tmp_path / "lake").save("all")
    assert main(["label", str(tmp_path / "lake"), "n=COUNT(*)"]) == 0
    ids = [item.id for item in stored(tmp_path)]
    with pytest.raises(DataError, match=r"labels='{climate}/\*'"):
        run(labels="{weather}/*")
    run(labels="{weather}/*", replace=True)
    assert [(item.id, item.labels) for item in stored(tmp_path)] == [
        (ids[0], {"weather": "hot", "n": 3}),
        (ids[1], {"weather": "hot", "n": 2}),
    ]
    assert len(Lake(tmp_path / "lake", "all")) == 2


@pytest.mark.parametrize("options", [{}, {"decimal": ","}, {"keys": {"obs": "observations"}, "action_row": "same"}])
def test_options_that_change_nothing_leave_the_file_known(tmp_path, run, monkeypatch, options):
    run(labels="{climate}/*")
    monkeypatch.setattr(segments, "_ROW_GROUP_BYTES", 250)
    report = run(replace=True, **options)
    assert (report.known, report.replaced, report.warnings) == (1, 0, [])


def test_options_that_cannot_read_a_known_file_lose_nothing(tmp_path, run):
    run()
    with pytest.raises(DataError, match="--key obs: No array"):
        run(keys={"obs": "absent"}, replace=True)
    assert lengths(stored(tmp_path)) == [3, 2]


def test_a_source_with_no_stored_options_is_read_again_only_when_asked(tmp_path, run, monkeypatch):
    with monkeypatch.context() as first_release:
        first_release.setattr(segments, "ORIGIN", ("place",))
        run()
    assert run(keys={"obs": "other"}).warnings == [] and run(replace=True).replaced == 0
    with pytest.raises(DataError, match="--replace"):
        run(keys={"ignore": "dones"}, rescan=True)
    assert run(keys={"ignore": "dones"}, replace=True).replaced == 2 and lengths(stored(tmp_path)) == [5]


def test_replace_reads_again_after_a_reader_was_mended(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_registered", {})
    (tmp_path / "a.toy").write_text("steps")
    for sign in (-1, 1):
        register_format(Format("toy", lambda path: True, lambda path, sign=sign: [FLAT | {"observations": sign * OBS}]))
        report = ingest(tmp_path / "a.toy", tmp_path / "lake", replace=True)
    assert report.replaced == 1 and np.array_equal(stored(tmp_path)[0].obs, OBS)


def test_an_answer_need_not_be_given_again(tmp_path, run):
    write(tmp_path / "in/hot/a.npz", FLAT | {"dones": [0, 1, 1, 1, 1]})
    run(rules={"goal_flag": True})
    assert run().known == 1
    with pytest.raises(DataError, match="--replace"):
        run(rules={"goal_flag": False})


def test_an_argument_switches_off_the_replace_of_a_recipe(tmp_path, run):
    run()
    (recipe := tmp_path / "r.toml").write_text("replace = true")
    write(tmp_path / "in/hot/a.npz", FLAT)
    with pytest.raises(DataError, match="has changed"):
        run(recipe=recipe, replace=False)
    command = ["ingest", str(tmp_path / "in"), "--into", str(tmp_path / "lake"), "--recipe", str(recipe)]
    assert main([*command, "--no-replace"]) == 1 and lengths(stored(tmp_path)) == [3, 2]
    assert main(command) == 0 and lengths(stored(tmp_path)) == [5]
