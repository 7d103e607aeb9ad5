"""`Tokenizer.compat` against the old loader itself."""

import numpy as np
import polars as pl
import pytest
import torch

from trajlake.ingest import ingest
from trajlake.loader import Tokenizer, WindowDataset
from trajlake.loader.hvac import OldLoader
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import lake_of, reference, save, shared

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MASKS = {"next_obs": "next_obs_mask", "target_4h_delta": "delta_mask"}


def compare(tmp_path, monkeypatch, lake, folder, starts, *, gamma=1.0, drop_obs=(), normalize=True, length=48):
    old = reference("npz_loader")
    old.INDEX_CACHE_PATH, old.NORM_CACHE_PATH = str(tmp_path / "index.json"), str(tmp_path / "stats.npz")
    old.PREF_MODE, old.DROP_OBS_KEYS, old.USE_NORMALIZATION, old.CONTEXT_LEN = "fixed", drop_obs, normalize, length
    rows = lake.episodes().head(3)
    theirs = old.GeneralistDataset([str(folder / source) for source in rows["source"]], gamma_rtg=gamma)
    theirs.is_train = False
    stats = old.NORM_CACHE_PATH if normalize else None
    tokenizer = Tokenizer.compat(lake, norm_stats=stats, gamma=gamma, drop_obs=drop_obs, normalize=normalize)
    for kernel in ("numpy", "numba"):
        ours = WindowDataset(lake, tokenizer, preference=0.5, length=length, kernel=kernel)
        for number, name in enumerate(rows["episode_id"]):
            for start in starts:
                theirs.sel_eps = [number]
                monkeypatch.setattr(np.random, "choice", lambda *_, start=start, **__: start)
                expected, window = old.generalist_collate_fn([theirs[0]]), ours.window(name, start)
                assert len(expected) == 17
                for key, (value,) in expected.items():
                    assert (window[key].dtype, window[key].shape, window[key].is_contiguous()) == (
                        value.dtype,
                        value.shape,
                        True,
                    ), key
                    real = window[MASKS.get(key, "time_mask")].bool() if value.shape[:1] == (length,) else ...
                    torch.testing.assert_close(
                        window[key][real], value[real], rtol=2e-5 * value.is_floating_point(), atol=2e-5, msg=key
                    )
                assert window["delta_mask"].sum() == (
                    min(length, rows["length"][number] - start - 16) if rows["length"][number] >= length else 0
                )


@pytest.mark.parametrize(
    ("building", "options"),
    [
        ("officesmall", {}),
        ("warehouse", {"gamma": 0.99, "drop_obs": ["hour", "any_zone_ash55_notcomfortable"]}),
        ("warehouse", {"normalize": False, "length": 20}),
        ("officemedium", {}),
    ],
)
def test_all_17_keys_on_the_real_data(tmp_path, monkeypatch, hvac, building, options):
    lake = hvac.filter((pl.col("building") == building) & (pl.col("length") == 2976))
    compare(tmp_path, monkeypatch, lake, shared("data/hvac"), [0, 1, 1234, 2890, 2920, 2928], **options)


@pytest.mark.parametrize("steps", [30, 49])
def test_short_episodes_and_a_lone_reward(tmp_path, monkeypatch, steps):
    save(tmp_path / "in/a.npz", steps, rewards_energy=None, rewards_comfort=None)
    ingest(tmp_path / "in", tmp_path / "lake")
    compare(tmp_path, monkeypatch, Lake(tmp_path / "lake"), tmp_path / "in", [0])


def test_the_old_ids_for_other_spellings():
    names = [
        "Zone 3 Temp",
        "x(zone-40)",
        "z 2 rh",
        "zone_1_temp",
        "core_7_kw",
        "perim2 flow",
        "t_in",
        "valve",
        "Damper",
        "site fan",
        "ß",
    ]
    old = reference("npz_loader")
    for name in names:
        for role in ("obs", "action"):
            assert OldLoader().fixed_ids(role, name) == old.parse_feature_identity(name, role == "action")[:2]


def test_statistics_go_by_column_or_are_refused(tmp_path):
    def lake(*orders):
        return lake_of(tmp_path, *(Episode([[5.0, 5]], {"a": [20.0]}, [0.5], obs_keys=keys) for keys in orders))

    ones = dict.fromkeys(("act_mean", "act_std", "scale_energy", "scale_comfort"), np.ones(1))
    np.savez(path := tmp_path / "stats.npz", obs_mean=[1, 2], obs_std=[1, 1], **ones)
    agreeing = lake(["x", "y"], ["x", "z"])
    (batch,) = WindowDataset(agreeing, Tokenizer.compat(agreeing, norm_stats=path), batch_size=2, sampling="sweep")
    assert batch["feature_values"][:, 0, :2].tolist() == [[4, 3], [4, 3]]
    with pytest.raises(DataError, match=r"stats\.npz: .*not in the same column.*a tokenizer for each"):
        Tokenizer.compat(lake(["x", "y"], ["y", "x"]), norm_stats=path)


def test_what_the_old_loader_lost_in_silence_is_said(tmp_path, hvac):
    with pytest.warns(UserWarning, match="cuts 41 features"):
        Tokenizer.compat(hvac.filter("building = 'officemedium'"))
    with pytest.warns(UserWarning, match="clipped.*core_zn_htg_setpoint"):
        Tokenizer.compat(hvac.filter("building = 'officesmall'"))
    widths = {"obs_mean": 46, "obs_std": 46, "act_mean": 10, "act_std": 10, "scale_energy": 1, "scale_comfort": 1}
    np.savez(tmp_path / "stats.npz", **{name: np.ones(width) for name, width in widths.items()})
    with pytest.raises(DataError, match=r"stats\.npz: .*46 obs statistics.* has 31"):
        Tokenizer.compat(hvac.filter("building = 'warehouse'"), norm_stats=tmp_path / "stats.npz")
