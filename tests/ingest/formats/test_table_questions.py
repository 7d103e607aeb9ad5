"""What a table leaves in doubt is settled by the files of its kind, or asked. Each answer must work."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake

from support import in_order


def folder_of(tmp_path, *contents):
    (folder := tmp_path / "files").mkdir()
    for index, content in enumerate(contents):
        (folder / f"{index}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def episodes(folder, **options):
    """By file. The recipe must give them again, with every guess switched off."""
    scratch = Path(tempfile.mkdtemp(dir=folder.parent))
    report = ingest(folder, scratch / "lake", workers=1, **options)
    (scratch / "recipe.toml").write_text(report.recipe, "utf-8")
    ingest(folder, scratch / "again", recipe=scratch / "recipe.toml", workers=1)
    first, again = (sorted(in_order(Lake(scratch / name)), key=lambda item: item.source) for name in ("lake", "again"))
    assert report.warnings == [] and [item.obs_keys for item in first] == [item.obs_keys for item in again]
    np.testing.assert_equal([item.obs for item in first], [item.obs for item in again])
    return first


def readings(folder, **options):
    return np.concatenate([item.obs[:, 0] for item in episodes(folder, **options)])


def question_of(folder, **options):
    (question,) = ingest(folder, folder.parent / "unused", dry_run=True, skip_bad=True, workers=1, **options).questions
    return question


def assert_answers_give(folder, *expected):
    for answer, values in zip(question_of(folder).answers, expected, strict=True):
        np.testing.assert_allclose(readings(folder, **answer.options), values, err_msg=answer.meaning)


@pytest.mark.parametrize(
    ("name", "saved_as", "encoding"),
    [
        ("air (°F)", "cp1252", "cp1252"),
        ("teplota vnitřní", "cp1250", "cp1250"),
        ("температура", "cp1251", "cp1251"),
        ("室内温度", "shift_jis", "cp932"),
        ("室内温度", "gbk", "gb18030"),
        ("température", "utf-16-le", "utf-16-le"),
    ],
)
def test_text_that_is_not_utf_8_is_a_question_that_shows_the_header(tmp_path, name, saved_as, encoding):
    folder = folder_of(tmp_path, f"obs_{name},action\n20.5,1\n".encode(saved_as))
    answers = {answer.options["encoding"]: answer for answer in question_of(folder).answers}
    assert f"obs_{name},action" in answers[encoding].meaning
    assert "cp1252" not in list(answers)[1:]
    assert episodes(folder, encoding=encoding)[0].obs_keys == [name]


def test_only_encodings_that_fit_the_whole_file_are_offered(tmp_path):
    text = "obs,action,site\n" + "20.5,1,Bern\n" * 30_000 + "21,1,ヒーター\n"
    offered = [answer.options["encoding"] for answer in question_of(folder_of(tmp_path, text.encode("cp932"))).answers]
    assert "cp932" in offered and "cp1252" not in offered


def test_a_code_page_does_not_garble_the_unicode_files_beside_it(tmp_path):
    contents = (f"obs_größe,action\n{n},1\n".encode(name) for n, name in enumerate(("cp1252", "utf-8", "utf-16")))
    assert [item.obs_keys for item in episodes(folder_of(tmp_path, *contents), encoding="cp1252")] == [["größe"]] * 3


def test_a_doubtful_mark_is_one_question_for_all_its_files(tmp_path):
    assert_answers_give(
        folder_of(tmp_path, "obs;action\n1,234;1\n", "obs;action\n2,500;1\n"), [1234, 2500], [1.234, 2.5]
    )


@pytest.mark.parametrize(
    ("delimiter", "cells", "values"),
    [
        (";", ["1,234", "0,5"], [1.234, 0.5]),
        (";", ["20.25", "1.234"], [20.25, 1.234]),
        ("\t", ["1.234", "1.234,5"], [1234, 1234.5]),
        ("\t", ["1.234", "2.345"], [1.234, 2.345]),
    ],
)
def test_other_files_of_the_kind_settle_the_mark(tmp_path, delimiter, cells, values):
    folder = folder_of(tmp_path, *("obs,action\n".replace(",", delimiter) + f"{cell}{delimiter}1\n" for cell in cells))
    assert readings(folder).tolist() == values


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["36.5 kW", "No Data", "0", "1e3KW"], [36.5, np.nan, 0, 1000]),
        (["70 °F", "71.5 deg F", "-2°F"], [70, 71.5, -2]),
        (["21,5\u00a0%", "1.200,5 %"], [21.5, 1200.5]),
        (["$1.50", "-$2"], [1.5, -2]),
    ],
)
def test_a_unit_in_the_cell_leaves_the_number(tmp_path, cells, values):
    folder = folder_of(tmp_path, "obs;action\n" + "".join(f"{cell};10 %\n" for cell in cells))
    np.testing.assert_array_equal(readings(folder), values)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["1.5 kW,1\n2000 W,1\n"], [[1500, 2000], [1.5, 2]]),
        (["1.5 kW,1\n", "2000 W,1\n"], [[1500, 2000], [1.5, 2]]),
        (["°C,%\n20,1\n", "°F,%\n50,1\n"], [[20, 10], [68, 50]]),
        (["5 kW,1\n7 kWh,1\n"], [[5, np.nan], [np.nan, 7]]),
        (["20,1\n21 °C,1\n"], [[20, 21]]),
    ],
)
def test_a_unit_that_changes_is_a_question(tmp_path, files, expected):
    assert_answers_give(folder_of(tmp_path, *(f"obs,action\n{rows}" for rows in files)), *expected)


def test_a_sentinel_is_in_no_unit(tmp_path):
    folder = folder_of(tmp_path, "obs,action\n20 °C,1\n-999 °F,1\n50 °F,1\n-999,1\n")
    options = question_of(folder).answers[0].options
    options |= question_of(folder, **options).answers[0].options
    np.testing.assert_allclose(readings(folder, **options), [20, np.nan, 10, np.nan])


@pytest.mark.parametrize(
    "cells", [[21, -999, 21.5], [400, 65535, 900], [0, 5000, -999.9], [-9999, -9999], [-5, -3276.8, 30]]
)
def test_a_usual_sentinel_far_from_the_other_readings_is_a_question(tmp_path, cells):
    gaps = [np.nan if cell < -900 or cell > 60_000 else cell for cell in cells]
    assert_answers_give(folder_of(tmp_path, "obs,action\n" + "".join(f"{cell},1\n" for cell in cells)), gaps, cells)


def test_a_sentinel_is_found_in_float32(tmp_path):
    (folder := tmp_path / "files").mkdir()
    pq.write_table(pa.table({"obs": np.float32([21, -999.9]), "action": [1, 1]}), folder / "a.parquet")
    assert_answers_give(folder, [21, np.nan], np.float32([21, -999.9]))


@pytest.mark.parametrize("rows", ["400,1,0\n999,1,0\n870,1,0\n", "-999,1,0\n-600,1,0\n900,1,0\n", "1,1,0\n2,1,-999\n"])
def test_such_a_number_among_its_like_or_as_a_penalty_is_no_question(tmp_path, rows):
    expected = [float(row.partition(",")[0]) for row in rows.splitlines()]
    assert readings(folder_of(tmp_path, f"obs,action,reward\n{rows}")).tolist() == expected


def test_a_gap_is_not_offered_for_an_action(tmp_path):
    assert_answers_give(folder_of(tmp_path, "obs,action\n1,20\n2,-999\n3,21\n"), [1, 2, 3])


def test_a_rare_word_among_readings_may_be_a_gap(tmp_path):
    assert_answers_give(folder_of(tmp_path, "obs,action\n1,1\nOpen circuit,1\n3,1\n"), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("obs,action\n1,1\n2,1\n\nobs_b,act,n\n3,1,1\n4,1,1\n", [[1, 2], [3, 4]]),
        ("obs,action\n1,1\nrestarted\n2,1\n", [[1, 2]]),
        ("action,obs_a,obs_b\n1,2,3\n1,4\n1,5,6\n", [[2, 4, 5]]),
    ],
)
def test_questions_about_rows(tmp_path, text, expected):
    assert_answers_give(folder_of(tmp_path, text), *expected)


@pytest.mark.parametrize(
    "head", ["obs,obs,action\na,b,c\n", "# obs_a,obs_b,action\n", "Rig 1,of,3\nobs_a,obs_b,action\n"]
)
def test_the_recipe_finds_the_same_header(tmp_path, head):
    (item,) = episodes(folder_of(tmp_path, f"{head}1,2,3\n4,5,6\n"))
    assert (item.obs_keys, item.obs.tolist()) == (["a", "b"], [[1, 2], [4, 5]])
