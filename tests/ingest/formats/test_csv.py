import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from support import in_order

CLEAN = """episode,obs_temp,obs_größe,action,reward,done,policy
1,20.5,1234.25,1,-0.5,false,"rule, based"
1,,3,0,-1e-3,true,"rule, based"
2,-4.125,2,2,7,false,007
"""
SEMICOLONS = CLEAN.replace(", ", "@").replace(",", ";").replace("@", ", ")


def read(folder, text, encoding="utf-8", **options):
    (folder / "a.csv").write_bytes(text.encode(encoding))
    ingest(folder / "a.csv", folder / "lake", **options)
    return in_order(Lake(folder / "lake"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN, "cp1252"),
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
        ("obs,action\n1,2\n21 °C,3\n", "line 3: '21 °C' in column 'obs' is not a number"),
        ("obs;action\n1,234;1\n", "line 2: '1,234' .* decimal mark or a thousands mark"),
        ("obs;action\n1,5;1\n2.5;1\n", "decimal comma, but other numbers have points"),
        ("obs;action\n1,5;1\n2.500;1\n", "line 3: '2.500' .* --decimal"),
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
