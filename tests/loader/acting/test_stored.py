"""What a saved tokenizer holds of its view: no code, and a probe."""

import base64
import contextlib
import json
import pickle

import numpy as np
import polars as pl
import pytest
from acting import assert_live_is_the_view
from tokenizing import VIEW_CALLS, building, inputs_of_view

from trajlake.loader import LiveWindow, Tokenizer
from trajlake.query import Lake
from trajlake.query.packing import packed, unpacked
from trajlake.schema import DataError

from support import ACTION_KEYS, OBS_KEYS, ROOT, assert_same, episode, in_order, lake_of

OUTSIDE, TARGET = pl.col("obs_outdoor_temperature"), {"energy": -30, "comfort": -30}
CALLED = []


def note(series=None):
    CALLED.append(True)
    return series


class Noting:
    """A function whose pickle calls `note` as it is loaded."""

    def __call__(self, *values):
        return values[0]

    def __reduce__(self):
        return note, (abs,)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return lake_of(tmp_path_factory.mktemp("stored"), episode(30))


def with_expression(tokenizer, path, content):
    """Loaded from a file in which obs_y has this one."""
    tokenizer.save(path)
    saved = json.loads(path.read_text())
    saved["derivations"][0]["calls"][0]["arguments"]["columns"]["obs_y"] = base64.b64encode(content).decode()
    path.write_text(json.dumps(saved))
    return Tokenizer.load(path)


@pytest.mark.parametrize("is_saved", [False, True])
def test_only_a_python_function_is_passed_again(lake, is_saved):
    function = {"obs_y": OUTSIDE.map_batches(lambda values: values.diff(), pl.Float32)}
    view = lake.with_columns(**function, obs_z=OUTSIDE * 2).with_columns(obs_both=pl.col("obs_y") + pl.col("obs_z"))
    if is_saved:
        view.save("function")
    tokenizer = Tokenizer.fit(Lake(lake.path, "function") if is_saved else view)
    with pytest.raises(DataError, match=r"derives obs_y.*Python function.*columns="):
        LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
    for other in (OUTSIDE.diff(2), pl.col("obs_hour")):
        with pytest.raises(DataError, match=r"obs_y.* not come out as it did in training: columns="):
            LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns={"obs_y": other})
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=function)
    assert_live_is_the_view(view, live, tokenizer, in_order(lake)[0].obs[:4])


@pytest.mark.parametrize(
    "expr",
    [
        OUTSIDE.map_batches(Noting(), pl.Float32),
        OUTSIDE.rolling_map(Noting(), 2),
        OUTSIDE.name.map(Noting()),
        pl.fold(pl.lit(0), Noting(), [OUTSIDE]),
    ],
    ids=["map_batches", "rolling_map", "name.map", "fold"],
)
def test_a_stored_pickle_is_never_loaded(lake, tmp_path, expr):
    CALLED.clear()
    tokenizer = Tokenizer.fit(lake.with_columns(obs_y=OUTSIDE + 1))
    with pytest.raises(DataError, match="columns="):
        LiveWindow(
            with_expression(tokenizer, tmp_path / "t.json", expr.meta.serialize()), OBS_KEYS, ACTION_KEYS, 1, TARGET
        )
    assert not CALLED
    with contextlib.suppress(Exception):  # Polars alone would have loaded it, whatever it then computes.
        pl.DataFrame({"obs_outdoor_temperature": [1.0]}).select(pl.Expr.deserialize(expr.meta.serialize()))
    assert CALLED


@pytest.mark.parametrize("content", [OUTSIDE.rolling_mean(19).meta.serialize(), b"\x81\xa5Newer\x01", b"\x81"])
def test_an_expression_that_has_changed_or_does_not_load_is_refused_until_it_is_given(lake, tmp_path, content):
    columns = {"obs_y": OUTSIDE.rolling_mean(20)}
    view = lake.with_columns(**columns)
    tokenizer = with_expression(Tokenizer.fit(view), tmp_path / "t.json", content)
    with pytest.raises(DataError, match="Pass columns="):
        LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=columns)
    assert_live_is_the_view(view, live, tokenizer, in_order(lake)[0].obs)


def test_messagepack_is_read_as_its_specification_has_it_and_written_back():
    content = b"\x82\xa1a\x95\xff\xcd\x01\x00\xd0\x80\xca\x3f\xc0\x00\x00\xc0\xd9\x01b\x92\xc3\xc4\x02\x00\x01"
    tree = {"a": [-1, 256, -128, 1.5, None], "b": [True, b"\x00\x01"]}
    assert unpacked(content) == tree == unpacked(packed(tree))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tokenizer_of_a_view_in_format_1_acts_as_it_did(tmp_path):
    folder = ROOT / "tests/frozen/2/tokenizers"
    pickle.loads((folder / "view.pkl").read_bytes()).save(tmp_path / "again.json")
    for path in (folder / "view.json", tmp_path / "again.json"):
        with np.load(folder / "view.npz") as frozen:
            assert_same(inputs_of_view(Tokenizer.load(path)), dict(frozen), atol=1e-6)
    item, tokenizer = building(), Tokenizer.load(folder / "view.json")
    for columns, message in ((None, "derives"), (VIEW_CALLS[1], "derives obs_trend")):
        with pytest.raises(DataError, match=message):
            LiveWindow(tokenizer, item.obs_keys, item.action_keys, 4, tokenizer.target_return(), columns=columns)
