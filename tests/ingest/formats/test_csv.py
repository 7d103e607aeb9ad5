import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest import ingest
from trajlake.ingest.formats import csv
from trajlake.query import Lake
from trajlake.schema import DataError

from support import assert_same, in_order

CLEAN = """episode,obs_temp,obs_größe,action,reward,done,policy
1,20.5,1234.25,1,-0.5,false,"rule, based"
1,,3,0,-1e-3,true,"rule, based"
2,-4.125,2,2,7,false,007
"""
SEMICOLONS = CLEAN.replace(", ", "@").replace(",", ";").replace("@", ", ")


def read(folder, text, saved_as="utf-8", **options):
    (folder / "a.csv").write_bytes(text.encode(saved_as))
    ingest(folder / "a.csv", folder / "lake", **options)
    return in_order(Lake(folder / "lake"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-32"),
        (CLEAN.replace("\n1,", "\n1.0,"), "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("\n", "\n\n,,,,,,\n"), "utf-8"),
        (CLEAN.replace("\n", ",,\n"), "utf-8"),
        (CLEAN + CLEAN.splitlines()[0], "utf-8"),
        ("Observation log, action test\nExported, 2024\n\n" + CLEAN, "utf-8"),
        (SEMICOLONS.replace(";", "\t"), "utf-16"),
        (SEMICOLONS.replace(";", " ; ").replace('"', ""), "utf-8"),
        ("sep=;\n" + SEMICOLONS.replace(".", ","), "utf-8"),
        (SEMICOLONS.replace(".", ",").replace("1234", "1.234").replace("-4", "−4").replace("true", "TRUE"), "utf-8"),
        (CLEAN.replace("1234.25", '"1,234.25"').replace("1,,3", "1,N/A,3"), "utf-8"),
    ],
)
def test_spreadsheet_habits_give_the_same_lake(tmp_path, text, encoding):
    first, second = read(tmp_path, text, encoding)
    assert first.obs_keys == ["temp", "größe"] and first.terminated and not second.terminated
    np.testing.assert_array_equal(np.vstack([first.obs, second.obs]), [[20.5, 1234.25], [np.nan, 3], [-4.125, 2]])
    assert (first.actions.tolist(), first.rewards["total"].tolist(), first.actions.dtype) == (
        [[1], [0]],
        [-0.5, -0.001],
        np.int64,
    )
    assert [first.labels, second.labels] == [
        {"source_episode": "1", "policy": "rule, based"},
        {"source_episode": "2", "policy": "007"},
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("state,action,reward,next_state\n1,2,3,4,5,6,7,8\n", "line 2 has 8 values, but the header has 4 names"),
        ("obs,action,reward\n1,2,3\n4,5\n", "line 3 has 2 values"),
        ("obs,action\n1,2\n21 or so,3\n", "line 3: '21 or so' in column 'obs' is not a number"),
        ("obs;action\n1,234;1\n", "line 2: '1,234' .* decimal mark or a thousands mark"),
        ("obs;action\n1,5;1\n2.5;1\n", "decimal comma, but other numbers have points"),
        ("obs;action\n1,5;1\n2.500;1\n", "line 3: '2.500' .*\n  '.' is for thousands.*--decimal \"?,"),
        ("obs,obs,action\n1,2,3\n", "appears twice"),
        ("obs,action,reward\n1,2,\n", "'reward_total' is nan in row 0"),
        ("obs,action\n", "empty"),
        ("1,2\n3,4\n", "no observations found"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, cause):
    with pytest.raises(DataError, match=rf"a\.csv: .*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize(("mark", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_option_settles_it(tmp_path, mark, value):
    assert read(tmp_path, "obs;action\n1,234;1\n", decimal=mark)[0].obs.item() == value


def test_plain_column_names_can_be_mapped(tmp_path):
    keys = {"obs": "t_*,rh", "action": "valve", "reward_energy": "kwh"}
    (item,) = read(tmp_path, "t_in,t_out,rh,valve,kwh\n1,2,3,0.5,-1\n", keys=keys)
    assert (item.obs_keys, item.action_keys, list(item.rewards)) == (
        ["t_in", "t_out", "rh"],
        ["valve"],
        ["total", "energy"],
    )


def test_rows_may_differ_in_the_empty_cells_at_their_end(tmp_path):
    (item,) = read(tmp_path, 'obs,action,note\n1,1,a,\n2,2,b\n \n3,3, "c, d"\n4,4,"e\nf",,,\n,\n5,5,g,')
    assert item.obs[:, 0].tolist() == [1, 2, 3, 4, 5] and item.extras["note"].tolist() == [
        "a",
        "b",
        "c, d",
        "e\nf",
        "g",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "obs_a obs_b action\n1.5 2 0\n3 4 1\n",
        "  obs_a   obs_b  action \n  1.5     2      0\n\n    3     4      1  \n",
        "# obs_a obs_b action\n1.500e+00 2.000e+00 0\n3.000e+00 4.000e+00 1\n",
        "obs_a,obs_b,action\n°C,[kW],-\n1.5,2,0\n3,4,1\n",
        "obs_a,obs_b,action\n-,-,-\n1.5,2,0\n3,4,1\n",
        "n,obs_a,obs_b,action\n7,1.5,2,0\n8,3,4,1\n\nTotal,4.5,6,1\nAverage,2.25,3,0.5\n",
        "obs_a,obs_b,action\n1.5,2,Off\n3,4,ON\n",
    ],
)
def test_spaces_units_totals_and_states(tmp_path, text):
    (item,) = read(tmp_path, text)
    assert (item.obs_keys, item.obs.tolist(), item.actions.tolist()) == (["a", "b"], [[1.5, 2], [3, 4]], [[0], [1]])
    assert item.actions.dtype == np.int64


@pytest.mark.parametrize("first", [1700000000000000000, 2**63 + 5, 10**25])
def test_long_ids_keep_all_their_digits(tmp_path, first):
    text = "episode_id,obs,action,stamp\n" + "".join(f"{first + n // 2},1,1,{17 * 10**17 + n}\n" for n in range(6))
    episodes = read(tmp_path, text)
    assert [item.labels["source_episode"] for item in episodes] == [str(first + n) for n in range(3)]
    assert episodes[0].extras["stamp"].tolist() == [17 * 10**17, 17 * 10**17 + 1]


def test_text_columns_of_many_rows(tmp_path):
    rows = [(f"n{row}", [" a ", "", "b", " "][row % 4]) for row in range(20_000)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv, "_BLOCK_BYTES", 50_000)
        (item,) = read(tmp_path, "obs,action,name,mode\n" + "".join(f"1,1,{name},{mode}\n" for name, mode in rows))
    assert item.extras["name"].tolist() == [name for name, _ in rows]
    assert item.extras["mode"].tolist() == ["a", None, "b", None] * 5_000


def test_a_line_may_be_longer_than_a_block(tmp_path):
    (item,) = read(tmp_path, f'obs,action,note\n1,2,"{"x" * 5_000_000}"\n3,4,y\n')
    assert list(map(len, item.extras["note"])) == [5_000_000, 1]


def test_words_for_no_reading_are_gaps_only_among_numbers(tmp_path):
    (item,) = read(
        tmp_path, "obs,action,policy,fan\n1.5,0,unknown,on\nUnavailable,1,unknown,off\n#DIV/0!,1,unknown,on\n"
    )
    np.testing.assert_array_equal(item.obs[:, 0], [1.5, np.nan, np.nan])
    assert item.labels == {"policy": "unknown"} and item.extras["fan"].tolist() == ["on", "off", "on"]


def test_other_words_are_named_and_values_maps_them(tmp_path):
    text = "obs_mode,obs_t,action,done\nOcc,-999.0,1,0\nunocc,20.5,-999,0\nOcc,21,3,1\n"
    with pytest.raises(DataError, match=r"line 2: 'Occ' in column 'obs_mode' .* nor 'unocc'.*--value Occ=NUMBER"):
        read(tmp_path, text)
    (item,) = read(tmp_path, text.replace(",-999,", ",2,"), values={"Occ": 1, "Unocc": 0, "-999": None})
    np.testing.assert_array_equal(item.obs, [[1, np.nan], [0, 20.5], [1, 21]])
    assert item.actions.dtype == np.int64


@pytest.mark.parametrize("cell", ['"[{}, {}]"', "[ {}  {} ]", '"({}, {})"', '"[np.float64({}), np.float64({})]"'])
def test_vectors_printed_into_cells(tmp_path, cell):
    (item,) = read(tmp_path, f"obs,action\n{cell.format(0.5, -1)},1\n{cell.format(2, 1e-05)},0\n")
    assert item.obs.tolist() == [[0.5, -1], [2, 1e-05]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("obs,action\n[1 2 ... 9],1\n", "line 2.*shortened when it was printed"),
        ("obs,action\n[1 2],1\n[1 2 3],1\n", "line 3.*not as long"),
        ("obs,action,reward\n1,1,(1.5)\n2,1,(2)\n", "line 2.*may be a negative number"),
        ("obs;action;reward\n1;1;3\n2;1;(1,5)\n", "line 3.*may be a negative number"),
        ('obs,action,note\n1,1,"5 inch\n2,2,b\n3,3,c\n', "line 2 has a quote .* never closed"),
        ("obs,action,\n\n1,2,\n3,4,5\n", "line 4 has 3 values"),
        ("Title\n\nobs,action\n\n1,2\n,\nobs,action\nx,3\n", "line 8: 'x'"),
        ("obs,action\n1,2\n" + "\0" * 4000, "NUL bytes"),
    ],
)
def test_faults_are_named_with_their_line(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, text)


@given(
    values=st.lists(st.tuples(st.floats(-1e7, 1e7) | st.none(), st.integers(-5, 5000)), min_size=1, max_size=30),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), ("|", ".")]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    padding=st.sampled_from(["{}", " {} ", '"{}"', ' "{}"']),
    block=st.sampled_from([64, 1 << 20]),
)
def test_numbers_come_back_exactly_in_any_dialect(tmp_path_factory, values, style, ending, padding, block):
    (delimiter, mark), values = style, [*values, (0.5, 0)]
    rows = [("obs", "action"), *(("" if x is None else repr(x).replace(".", mark), n) for x, n in values)]
    text = ending.join(delimiter.join(map(padding.format, row)) for row in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv, "_BLOCK_BYTES", block)
        (item,) = read(tmp_path_factory.mktemp("csv"), text)
    np.testing.assert_array_equal(item.obs[:, 0], np.array([x for x, _ in values], float))
    assert item.actions[:, 0].tolist() == [n for _, n in values]


def _zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", content)
        archive.writestr("__MACOSX/._log.csv", b"\0")
    return buffer.getvalue()


PACKERS = {
    "csv.gz": gzip.compress,
    "CSV.bz2": bz2.compress,
    "tsv.xz": lzma.compress,
    "csv.zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "csv.zip": _zipped,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_reads_as_the_plain_one(tmp_path, suffix):
    (tmp_path / "runs").mkdir()
    packed = PACKERS[suffix](CLEAN.encode("utf-16"))
    (tmp_path / f"runs/a.{suffix}").write_bytes(packed)
    ingest(tmp_path / "runs", tmp_path / "packed")
    for ours, plain in zip(in_order(Lake(tmp_path / "packed")), read(tmp_path, CLEAN), strict=True):
        assert_same(ours.columns, plain.columns)
    (tmp_path / f"runs/b.{suffix}").write_bytes(packed[:-20])
    with pytest.raises(DataError, match=r"b\..*truncated"):
        ingest(tmp_path / "runs", tmp_path / "packed")


def test_a_zip_of_any_name_is_known_by_the_file_in_it(tmp_path):
    (tmp_path / "export.zip").write_bytes(_zipped(CLEAN))
    assert ingest(tmp_path / "export.zip", tmp_path / "lake").steps == 3
    with zipfile.ZipFile(tmp_path / "export.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(DataError, match="Unpack it"):
        ingest(tmp_path / "export.zip", tmp_path / "other")


def test_many_rows_that_are_too_wide_are_refused_at_the_first_unless_they_are_another_table(tmp_path):
    good, wide = "obs,action\n" + "1,5\n" * 5_000, "1,5,2\n" * 11_000
    (path := tmp_path / "a.csv").write_text(good + wide + '"never closed\n\nx\n')
    with pytest.raises(DataError, match="line 5002 has 3 values, but the header has 2"):
        ingest(path, tmp_path / "lake")
    path.write_text(good + "\nfloor,room,area\n" + wide)
    (question,) = ingest(path, tmp_path / "lake", skip_bad=True).questions
    assert ingest(path, tmp_path / "lake", **question.answers[0].options).steps == 5_000
