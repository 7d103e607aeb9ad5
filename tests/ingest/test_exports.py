import h5py
import minari
import numpy as np
import pytest

from trajlake.cli import SAMPLE
from trajlake.ingest import export, ingest
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import LABELS, counting, episode, files_in, lake_of, reference

TARGETS = {"lake": "out", "npz": "out", "d4rl": "out.hdf5", "minari": "out-v0"}


def content(lake):
    def described(item):
        columns = {
            name: (array.dtype, array.tolist())
            for name, array in item.columns.items()
            if name.startswith(("obs", "action", "reward_total"))
        }
        return str(
            [
                sorted(columns.items()),
                sorted((name, array.tolist()) for name, array in item.final_columns.items()),
                item.terminated,
                item.truncated,
            ]
        )

    return sorted(map(described, lake))


def pictures(seed):
    return Episode(
        np.random.default_rng(seed).integers(0, 256, (4, 32, 32, 3), np.uint8), [0, 2, 1], np.ones(3), terminated=True
    )


def ended(seed):
    return episode(5 + seed, seed, final_obs=np.full(5, seed), terminated=seed == 0, truncated=seed > 0)


@pytest.mark.parametrize("make", [ended, pictures])
@pytest.mark.parametrize(("format", "name"), [*TARGETS.items(), ("d4rl", "out.npz")])
def test_every_format_ingests_back(tmp_path, format, name, make):
    lake = lake_of(tmp_path, make(0), make(1), make(1))
    assert export(lake, tmp_path / name, format=format).episodes == 3
    ingest(tmp_path / name, tmp_path / "back")
    assert content(Lake(tmp_path / "back")) == content(lake)
    with pytest.raises(DataError, match="exists already"):
        export(lake, tmp_path / name, format=format)


def test_a_lake_keeps_ids_and_labels_and_gets_a_card(tmp_path, sample):
    chosen = sample.filter("climate = 'hot'")
    export(chosen, tmp_path / "out")
    assert Lake(tmp_path / "out").episodes().equals(chosen.episodes())
    assert (
        "12 episodes, 5,184 steps" in (card := (tmp_path / "out/README.md").read_text("utf-8"))
        and "warehouse (2)" in card
    )


def test_npz_files_keep_their_paths_and_the_old_loader_reads_them(tmp_path, sample):
    chosen = sample.filter("building = 'warehouse'")
    export(chosen, tmp_path / "out", format="npz")
    ingest(tmp_path / "out", tmp_path / "back", labels=LABELS)
    assert (
        Lake(tmp_path / "back")
        .episodes()
        .drop("episode_id")
        .sort("source")
        .equals(chosen.episodes().drop("episode_id").sort("source"))
    )
    old = reference("npz_loader")
    old.INDEX_CACHE_PATH, old.NORM_CACHE_PATH = str(tmp_path / "index.json"), str(tmp_path / "stats.npz")
    dataset = old.GeneralistDataset([str(tmp_path / "out" / source) for source in chosen.episodes()["source"]])
    assert dataset.index.returns_energy == pytest.approx(chosen.episodes()["return_energy"].to_list(), rel=1e-5)
    assert dataset[0]["attention_mask"][0].sum() == 36


def test_a_source_s_text_cannot_lead_out_of_the_folder(tmp_path):
    export([episode(source="../escaped.npz")], tmp_path / "deep/out", format="npz")
    assert files_in(tmp_path) == ["deep/out/episode-00000000.npz", "deep/out/episodes.json"]


def test_a_missing_final_observation_is_said_and_never_invented(tmp_path, sample, monkeypatch):
    chosen = sample.filter("building = 'warehouse'")
    notes = export(chosen, tmp_path / "flat.npz", format="d4rl").notes
    assert "next_observations" not in np.load(tmp_path / "flat.npz") and any(
        "no final observation" in note for note in notes
    )
    with pytest.raises(DataError, match=r"final observation.*--drop-last-step"):
        export(chosen, tmp_path / "warehouse-v0", format="minari")
    with pytest.raises(DataError, match="one layout"):
        export(sample, tmp_path / "all.npz", format="d4rl")
    assert files_in(tmp_path) == ["flat.npz"]
    export(chosen, tmp_path / "warehouse-v0", format="minari", drop_last_step=True)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.load_dataset("warehouse-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (4, 4 * 431)
    for theirs, ours in zip(dataset.iterate_episodes(), chosen, strict=True):
        assert np.array_equal(theirs.observations, ours.obs) and np.array_equal(
            theirs.rewards, ours.rewards["total"][:-1]
        )
        assert dataset.action_space.contains(theirs.actions[0])


def test_an_exported_lake_is_partitioned_like_its_source(tmp_path):
    ingest(SAMPLE, tmp_path / "lake", labels=LABELS, partition_by=["climate"])
    export(Lake(tmp_path / "lake").filter("building = 'warehouse'"), tmp_path / "out")
    assert len(list(tmp_path.glob("out/steps/layout=*/climate=*"))) == 2


def test_a_view_s_card_says_what_it_came_from(tmp_path, sample):
    chosen = sample.filter("building = 'warehouse'")
    export(chosen, tmp_path / "plain")
    export(chosen.with_columns(reward_cold="-obs_hour").cut(96), tmp_path / "view")
    card = (tmp_path / "view/README.md").read_text("utf-8")
    assert sample.path.replace("\\", "\\\\") in card and "obs_hour" in card and "cut(96)" in card
    assert "Origin" not in (tmp_path / "plain/README.md").read_text("utf-8")


@pytest.mark.parametrize("lacks_final", [False, True])
def test_d4rl_arrays_are_whole_across_batches_and_if_a_late_episode_lacks_its_final(tmp_path, monkeypatch, lacks_final):
    monkeypatch.setattr("trajlake.ingest.exports.arrays._BATCH_BYTES", 2000)
    episodes = [counting(4, 4 * n, final_obs=None if lacks_final and n == 8 else 4.0 * n + 5) for n in range(10)]
    report = export(episodes, tmp_path / "flat.hdf5", format="d4rl")
    with h5py.File(tmp_path / "flat.hdf5") as file:
        assert file["observations"][:, 0].tolist() == list(range(1, 41)) and (report.episodes, report.steps) == (10, 40)
        assert np.flatnonzero(file["timeouts"][:]).tolist() == list(range(3, 40, 4))
        if lacks_final:
            assert "next_observations" not in file and any("1 episodes have no final" in n for n in report.notes)
        else:
            assert file["next_observations"][:, 0].tolist() == list(range(2, 42))


@pytest.mark.parametrize(("actions", "shape"), [([0, 2, 1], (3,)), ([0.5, 2, 1], (3, 1))])
def test_every_dataset_of_a_d4rl_file_has_a_row_a_step_in_the_shape_of_its_space(tmp_path, actions, shape):
    names = [f"sensor_{number}" for number in range(5000)]
    made = Episode(np.ones((4, 5000)), actions, np.ones(3), obs_keys=names, action_keys=["fan"], terminated=True)
    export([made], tmp_path / "flat.hdf5", format="d4rl")
    with h5py.File(tmp_path / "flat.hdf5") as file:
        assert {len(dataset[:]) for dataset in file.values()} == {3} and file["actions"].shape == shape
        assert file.attrs["action_keys"].tolist() == ["fan"]
    ingest(tmp_path / "flat.hdf5", tmp_path / "back")
    (item,) = Lake(tmp_path / "back")
    assert (item.obs_keys, item.action_keys, item.labels) == (names, ["fan"], {})


@pytest.mark.parametrize(("name", "advice"), [("runs", "runs-v0"), ("my runs-v1", "my_runs-v0")])
def test_a_name_that_minari_cannot_list_is_refused(tmp_path, name, advice):
    with pytest.raises(DataError, match=advice):
        export([ended(0)], tmp_path / name, format="minari")
    assert files_in(tmp_path) == []


def test_minari_lists_an_export_in_a_namespace(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    export([ended(0)], tmp_path / "hvac/runs-v0", format="minari")
    assert list(minari.list_local_datasets()) == ["hvac/runs-v0"]
