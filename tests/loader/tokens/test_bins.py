import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizing import first_window

from trajlake.loader import Tokenizer, WindowDataset
from trajlake.schema import DataError, Episode

from support import ACTION_KEYS, assert_same, episode, in_order, lake_of

pytestmark = pytest.mark.filterwarnings("ignore:Some actions lie outside")


def acting(folder, **actions):
    steps = len(next(iter(actions.values())))
    return lake_of(folder, Episode(np.zeros(steps), actions))


def round_trip(lake, tokenizer):
    """Each action as it is decoded from its target; NaN where it has none."""
    (item,) = lake
    bins = first_window(lake, tokenizer, length=len(item), compact=True)["target_action_tokens"].numpy()
    return np.where(bins < 0, np.nan, tokenizer.decode(bins.clip(0), item.action_keys)).T


def test_decode_inverts_the_bins(sample):
    tokenizer = Tokenizer.fit(sample)
    lake = sample.filter("policy = 'noisy' AND building = 'officesmall'")
    item = in_order(lake)[0]
    actions = tokenizer.decode(first_window(lake, tokenizer)["target_action_tokens"][:, 46:56], item.action_keys)
    assert item.actions.min() == 12
    assert (actions - torch.from_numpy(item.actions[:48])).abs().max() <= (23.25 - 12) / 63 / 2 + 1e-5
    assert tokenizer.decode([0, 63], item.action_keys[:2]).tolist() == [12, 30]
    with pytest.raises(ValueError, match="from 0 to 63"):
        tokenizer.decode([-100, 0], item.action_keys[:2])


@given(
    st.sampled_from([1, 0.5, 0.1, 0.025, 1 / 3, 5 / 9, 250, 1e-5]),
    st.integers(-70, 200),
    st.sampled_from([2, 3, 10, 64, 1000]),
    st.sampled_from([np.float32, np.float64]),
    st.data(),
)
def test_values_on_a_grid_that_fits_decode_exactly(tmp_path_factory, step, first, bins, dtype, data):
    points = np.array(data.draw(st.lists(st.integers(0, bins - 1), min_size=1, max_size=70)))
    values, folder = (first + points).astype(dtype) * dtype(step), tmp_path_factory.getbasetemp()
    lake = acting(folder, a=values)
    Tokenizer.fit(lake, bins=bins).save(folder / "tokens.json")
    tokenizer = Tokenizer.load(folder / "tokens.json")
    assert round_trip(lake, tokenizer)[0].tolist() == values.astype(np.float32).tolist()
    assert (np.diff(tokenizer.decode(np.arange(bins)[:, None], ["a"])[:, 0]) >= 0).all()


def test_a_grid_holds_for_points_and_zones_that_the_fit_did_not_see(tmp_path):
    tokenizer = Tokenizer.fit(acting(tmp_path, zone_1_htg_setpoint=[18, 18.1], zone_2_htg_setpoint=[20, 22.0]))
    (found,) = round_trip(acting(tmp_path, zone_3_htg_setpoint=[19.7, 20.5, 21.234]), tokenizer)
    assert found[:2].tolist() == np.float32([19.7, 20.5]).tolist() and abs(found[2] - 21.234) < 4 / 63


def test_rounding_does_not_hide_a_grid_and_a_fine_grid_is_not_taken_for_rounding(tmp_path):
    twice, fine = np.float32([20, 20.1, 20.100002, 20.7]), 1e6 + np.float32([0, 0.125, 0.25, 0.625])
    lake = acting(tmp_path, twice=twice, fine=fine)
    assert round_trip(lake, Tokenizer.fit(lake)).tolist() == [twice[[0, 1, 1, 3]].tolist(), fine.tolist()]


def test_a_zone_keeps_its_grid_beside_one_that_has_none(tmp_path):
    steady, noisy = np.arange(200) % 5 / 2 + 20, np.linspace(12, 30, 200)
    lake = acting(tmp_path, zone_1_htg_setpoint=steady, zone_2_htg_setpoint=noisy)
    found = round_trip(lake, Tokenizer.fit(lake))
    assert found[0].tolist() == steady.tolist() and np.abs(found[1] - noisy).max() <= 18 / 63 / 2 + 1e-5


def test_discrete_actions_are_their_own_tokens(tmp_path):
    lake = lake_of(tmp_path, Episode(np.arange(3.0), [2, 70, 5], np.ones(3)))
    with pytest.raises(DataError, match="bins=71"):
        Tokenizer.fit(lake)
    tokenizer = Tokenizer.fit(lake, bins=100)
    window = first_window(lake, tokenizer)
    assert window["target_action_tokens"][:3, 1].tolist() == [2, 70, 5] and "rtg_total" in window
    assert tokenizer.decode([[5], [70]], ["0"]).tolist() == [[5], [70]]


@pytest.mark.parametrize("values", [[68, 72, 69], [72], [0, 35, 100], [-500, 0, 1500]])
def test_whole_numbers_on_a_grid_that_fits_need_no_more_bins(tmp_path, values):
    tokenizer = Tokenizer.fit(lake := acting(tmp_path, a=values))
    assert round_trip(lake, tokenizer)[0].tolist() == values and tokenizer.decode([1], ["a"]).dtype == np.int64


def test_an_action_range_that_clips_is_reported(tmp_path):
    lake = lake_of(tmp_path, episode())
    with pytest.warns(UserWarning, match="clipped.*zone_1_htg_setpoint"):
        tokenizer = Tokenizer.fit(lake, action_range={"heating setpoint": (20, 22), "zone_1_clg_setpoint": (0, 63)})
    assert tokenizer.decode([63, 17], ACTION_KEYS).tolist() == [22, 17]


def test_held_out_actions_beyond_the_bins_are_masked_unless_a_range_was_given(tmp_path):
    train = acting(tmp_path, a=[15.6, 21, 21], b=[15.6, 21, 21], mode=[0, 1, 2], fixed=[0.001] * 3)
    held = acting(tmp_path, a=[12, 21.01, 22], b=[12, 21.01, 22], mode=[3, 2, -1], fixed=[0.002, 0.001, 0])
    Tokenizer.fit(train, action_range={"b": (15.6, 21)}).save(tmp_path / "tokens.json")
    tokenizer, nan = Tokenizer.load(tmp_path / "tokens.json"), np.nan
    with pytest.warns(UserWarning, match=r"masked outside 15.6 to 21 for a \(12 to 22\), clipped to 15.6 to 21 for b"):
        found = round_trip(held, tokenizer)
    np.testing.assert_allclose(found, [[nan, 21, nan], [15.6, 21, 21], [nan, 2, nan], [nan, 0.001, nan]], rtol=1e-6)
    assert "66.7% of its values (2) get no target" in str(tokenizer.audit(held).rows())
    tokenizer.vocabulary = tokenizer.vocabulary.with_columns(low=pl.when(key="a").then(14).otherwise("low"))
    np.testing.assert_allclose(round_trip(held, tokenizer)[[0, 2]], [[14, 21, 21], [nan, 2, nan]])


def test_all_kinds_of_batch_mask_the_same_targets(tmp_path):
    tokenizer = Tokenizer.fit(lake_of(tmp_path, Episode({"x": [0.0, 1], "y": [0.0, 1]}, {"a": [0.0, 4]})))
    values = np.arange(7.0)
    lake = lake_of(tmp_path, *(Episode(dict.fromkeys(keys, values), {"a": values}) for keys in ("x", "xy")))
    options = {"length": 8, "batch_size": 2, "sampling": "sweep", "preference": 0.5}
    kinds = [(compact, kernel) for compact in (False, True) for kernel in ("numpy", "numba")]
    full, *others = (next(iter(WindowDataset(lake, tokenizer, compact=c, kernel=k, **options))) for c, k in kinds)
    assert full["target_mask"].sum(2).tolist() == [[1] * 5 + [0] * 3] * 2
    assert torch.equal(full["target_mask"] > 0, full["target_action_tokens"] != -100)
    for batch in others:
        assert_same(tokenizer.expand(batch) if "future_obs" in batch else batch, full)
