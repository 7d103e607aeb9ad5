import pickle
import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import Writer, compact, ingest, remove, vacuum, verify
from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.schema import DataError, Episode

from support import ROOT, assert_same, episode, files_in, save, trajlake


def contents(lake):
    """All that a user can see of it."""
    steps = [
        (e.id, {n: v.tolist() for n, v in (e.columns | {f"final {n}": v for n, v in e.final_columns.items()}).items()})
        for e in lake
    ]
    return repr((lake.episodes().to_dicts(), steps, lake.view, lake.stats().table.rows()))


def small_files(folder, count=4):
    with Writer(folder) as writer:
        for n in range(count):
            writer.add(episode(8, seed=n, labels={"n": n}, final_obs=np.ones(5) if n % 2 else None))
            writer.commit()
    return Lake(folder)


def priced(lake):
    return lake.with_columns(
        reward_energy="reward_energy * obs_hour",
        obs_lag=pl.col("obs_outdoor_temperature").shift(1),
        extra_note=pl.when(pl.col("step") > 2).then(pl.lit("late")),
    )


KINDS = {
    "plain": lambda lake: lake.filter("n > 0").boost(pl.col("n") == 2, 3).with_labels(m="AVG(obs_hour)"),
    "view": lambda lake: priced(lake.filter("n > 0")).rename_columns({"obs_hour": "obs_h"}).cut(3).balance("n"),
    "cut first": lambda lake: priced(lake.cut(5)).keep_steps("step > 0").drop_columns("obs_any*"),
    "empty": lambda lake: lake.filter("n > 9"),
}
CHANGES = {
    "compact": compact,
    "vacuum": vacuum,
    "label": lambda path: Lake(path).add_labels(n="n + 10", m=pl.lit(1)),
    "add": lambda path: small_files(path, 1),
    "other selection": lambda path: priced(Lake(path)).save("other", overwrite=True),
    "delete other": lambda path: "other" in Lake(path).selections and Lake(path).delete_selection("other"),
}


@settings(max_examples=15)
@given(st.sampled_from(list(KINDS)), st.lists(st.sampled_from(list(CHANGES)), max_size=5), st.booleans())
def test_a_saved_selection_never_changes(tmp_path_factory, kind, changes, is_stale):
    path = tmp_path_factory.mktemp("saved") / "lake"
    chosen = KINDS[kind](small_files(path))
    expected = contents(chosen)
    if is_stale:
        compact(path)
    chosen.save("kept")
    for name in (*changes, "compact", "vacuum"):
        CHANGES[name](path)
    moved = path.rename(path.with_name("moved"))
    assert contents(Lake(moved, "kept")) == expected and verify(moved) == []
    assert len(pl.read_parquet(moved / "episodes/*.parquet", missing_columns="insert")) == len(Lake(moved))


def test_a_saved_view_streams_and_resumes_without_running_an_expression(tmp_path, cache):
    calls = []

    def doubled(values):
        calls.append(1)
        return values * 2

    view = priced(small_files(tmp_path / "lake"))
    view = view.with_columns(obs_x=pl.col("obs_hour").map_batches(doubled, return_dtype=pl.self_dtype())).cut(4)
    view.save("view")
    options = {"length": 3, "batch_size": 4, "windows": 12}
    dataset = WindowDataset(view, Tokenizer.fit(view), **options)
    next(stream := iter(dataset))
    state, expected = dataset.state_dict(), next(stream)
    shutil.rmtree(cache, ignore_errors=True)  # Windows keeps what is open or mapped.
    calls.clear()
    saved = pickle.loads(pickle.dumps(Lake(view.path, "view")))
    resumed = WindowDataset(saved, Tokenizer.fit(saved), **options)
    resumed.load_state_dict(state)
    assert_same(next(iter(resumed)), expected)
    further = saved.with_columns(obs_y="obs_x + obs_lag").cut(2)
    assert not calls and further.steps().collect()["obs_x"].to_list() == [2.0 * t for t in range(8)] * 4


def test_replace_needs_no_force_and_vacuum_says_what_selections_hold(tmp_path):
    before = save(tmp_path / "runs/a.npz")
    ingest(tmp_path / "runs", path := tmp_path / "lake")
    Lake(path).save("old")
    save(tmp_path / "runs/a.npz", seed=1)
    ingest(tmp_path / "runs", path, replace=True)
    assert "Saved selections hold" in trajlake("vacuum", path).stdout
    (old,), (new,) = Lake(path, "old"), Lake(path)
    assert np.array_equal(old.obs, before["observations"]) and not np.array_equal(new.obs, old.obs)
    Lake(path).delete_selection("old")
    assert vacuum(path) > 1000 and not [name for name in files_in(path) if "retired" in name or "saved" in name]
    with pytest.raises(DataError, match="No saved selection 'old'"):
        Lake(path).delete_selection("old")


def test_only_a_forced_removal_takes_episodes_out(tmp_path):
    lake = small_files(tmp_path)
    compact(tmp_path)
    view = priced(Lake(tmp_path)).cut(3)
    view.save("view")
    gone = lake.episodes()["episode_id"][1]
    with pytest.raises(DataError, match="saved selections 'view'"):
        remove(tmp_path, [gone])
    remove(tmp_path, [gone], force=True)
    expected = contents(view.filter(pl.col("parent_id") != gone))
    vacuum(tmp_path)
    assert contents(Lake(tmp_path, "view")) == expected


def test_an_episode_that_only_a_selection_still_holds_can_be_removed(tmp_path):
    save(tmp_path / "a.npz")
    ingest(tmp_path / "a.npz", path := tmp_path / "lake")
    (lake := Lake(path)).save("old")
    save(tmp_path / "a.npz", seed=1)
    ingest(tmp_path / "a.npz", path, replace=True)
    assert remove(path, lake.episodes()["episode_id"], force=True) == 1
    assert (len(Lake(path, "old")), len(Lake(path))) == (0, 1)


@pytest.mark.parametrize("kind", ["values", "steps"])
def test_verify_checks_what_only_a_selection_holds_and_can_drop_it(tmp_path, kind):
    priced(small_files(tmp_path)).save("view")
    compact(tmp_path)
    part = selection_of(Lake(tmp_path, "view")).parts[0]
    key = part.segment.steps.retired if kind == "steps" else part.origins["obs_lag"].result.files["values"].path
    (tmp_path / key).chmod(0o644)
    (tmp_path / key).write_bytes(b"broken")
    assert len(verify(tmp_path)) == len(verify(tmp_path, selection="view")) == 1
    with pytest.raises(DataError, match="damaged"):
        list(Lake(tmp_path, "view"))
    verify(tmp_path, drop_damaged=True)
    assert verify(tmp_path) == [] and (len(list(Lake(tmp_path, "view"))), len(Lake(tmp_path))) == (3, 4)


def test_saving_again_is_harmless_and_a_different_one_needs_overwrite(tmp_path):
    lake = small_files(tmp_path)
    for _ in range(2):
        priced(lake).save("x")
    for other in (lake, priced(lake).with_labels(k=pl.lit(1)), lake.with_columns(reward_energy="obs_hour")):
        with pytest.raises(DataError, match="different selection named 'x'"):
            other.save("x")
    lake.save("x", overwrite=True)
    vacuum(tmp_path)
    assert Lake(tmp_path, "x").view == () and len(files_in(tmp_path / "_meta/saved")) == 1


@pytest.mark.parametrize("harm", ["label", "remove another"])
@pytest.mark.parametrize(("version", "name"), [(1, "train"), (2, "all")])
def test_selections_of_formats_1_and_2_are_pinned_by_the_first_commit_that_would_harm_them(
    tmp_path, version, name, harm
):
    path = shutil.copytree(ROOT / f"tests/frozen/{version}/lake", tmp_path / "lake")
    expected = contents(Lake(path, name))
    compact(path)
    assert "_meta/saved" not in " ".join(files_in(path))
    if harm == "label":
        Lake(path).add_labels(month=pl.lit(99))
    else:
        with Writer(path) as writer:
            writer.add(Episode([1], [1], labels={"building": "new"}))
        remove(path, set(Lake(path).episodes()["episode_id"]) - set(Lake(path, name).episodes()["episode_id"]))
    compact(path)
    vacuum(path)
    assert contents(Lake(path, name)) == expected and verify(path) == []


def test_the_shell_saves_views_splits_lists_and_deletes(tmp_path):
    small_files(tmp_path)
    trajlake("episodes", tmp_path, "--cut", 4, "--balance", "n", "--save", "days", check=True)
    done = trajlake("split", tmp_path, "--selection", "days", "--fraction", 0.25, "--exact", check=True)
    assert done.stdout.splitlines() == ["Saved 6 episodes (24 steps) as 'train'", "Saved 2 episodes (8 steps) as 'val'"]
    trajlake("selections", tmp_path, "--delete", "train", check=True)
    listed = pl.read_json(trajlake("selections", tmp_path, "--json").stdout.encode())
    assert listed["name", "episodes", "view"].rows() == [("days", 8, "cut(4)"), ("val", 2, "cut(4)")]
