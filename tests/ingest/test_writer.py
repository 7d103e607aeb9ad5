import operator
import os

import numpy as np
import polars as pl
import pytest

from trajlake.cli import main
from trajlake.ingest import Writer, compact
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import assert_same, episode, lake_of, python


def test_a_writer_copies_keeps_equal_episodes_and_lands_all_or_nothing(tmp_path):
    obs = np.zeros((4, 1))
    for _ in range(2):
        with Writer(tmp_path) as writer:
            for value in (1, 1, 2):
                obs[:] = value
                writer.add(Episode(obs, np.ones(4)))
    with pytest.raises(KeyError), Writer(tmp_path) as writer:
        writer.add(episode())
        raise KeyError
    assert sorted(item.obs[0, 0] for item in Lake(tmp_path)) == [1, 1, 1, 1, 2, 2]
    assert Lake(tmp_path).episodes()["episode_id"].n_unique() == 6
    assert Lake(tmp_path).episodes()["return_total"].null_count() == 6


def test_a_label_keeps_one_kind(tmp_path):
    with Writer(tmp_path) as writer:
        writer.add(episode(labels={"seed": 1}))
        with pytest.raises(DataError, match="'seed' holds number"):
            writer.add(episode(labels={"seed": "one"}))
    assert len(Lake(tmp_path)) == 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda item: item.columns["reward_total"].fill(2),
        lambda item: item.columns.update(obs_new=np.arange(5.0)),
        lambda item: item.columns.update(obs_hour=item.columns["obs_hour"].view(np.int32)),
        lambda item: item.columns.pop("obs_hour"),
        lambda item: setattr(item, "terminated", True),
    ],
)
def test_an_edited_episode_is_stored_as_edited_under_a_new_id(tmp_path, edit):
    lake = lake_of(tmp_path, episode(5))
    (item,), (same,) = lake, lake
    assert item.layout == same.layout
    edit(item)
    same.labels["seen"] = True
    with Writer(lake.path) as writer:
        writer.add(item)
        writer.add(same)
    (new,) = (stored for stored in Lake(lake.path) if stored.id != same.id)
    assert_same(new.columns, item.columns)
    assert new.terminated == item.terminated and len(Lake(lake.path)) == 2


def scored(**rewards):
    return Episode(np.arange(6.0).reshape(3, 2), [1, 2, 3], {"a": [-1, -2, -3], "b": [10, 20, 30], **rewards})


def shortened(item):
    item.columns = {name: values[:2] for name, values in item.columns.items()}
    item.columns["reward_a"] = item.columns["reward_a"] * 10


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("edit", "total"),
    [
        (lambda item: item.columns["reward_a"].fill(0), [10, 20, 30]),
        (lambda item: item.rewards.__setitem__("a", [1, 1, 1]), [11, 21, 31]),
        (lambda item: item.columns.update(reward_c=np.ones(3)), [10, 19, 28]),
        (lambda item: item.columns.pop("reward_b"), [-1, -2, -3]),
        (shortened, [0, 0]),
        (lambda item: item.columns.update(reward_a=np.ones(3), reward_total=np.full(3, 9)), [9, 9, 9]),
    ],
)
def test_a_total_that_was_the_sum_is_summed_again_unless_it_was_set(tmp_path, is_stored, edit, total):
    (item,) = lake_of(tmp_path, scored()) if is_stored else [scored()]
    edit(item)
    (written,) = (lake := lake_of(tmp_path, item))
    assert written.rewards["total"].tolist() == total and lake.episodes()["return_total"].item() == sum(total)


def test_a_weighted_total_is_kept_until_an_objective_changes_and_is_then_asked_for(tmp_path):
    (item,) = lake_of(tmp_path, scored(total=[0, 0, 0]))
    item.columns["obs_0"] = np.ones(3)
    assert lake_of(tmp_path, item).episodes()["return_total"].item() == 0
    item.columns["reward_a"] = np.ones(3)
    with pytest.raises(DataError, match="reward_a changed, and reward_total is not the plain sum"):
        lake_of(tmp_path, item)


def test_edits_of_obs_actions_and_the_final_observation_are_written(tmp_path):
    (item,) = lake_of(tmp_path, Episode(np.arange(8).reshape(4, 2), [1, 2, 3]))
    item.obs[:, 1] = -1
    item.actions = item.actions / 2
    item.final_obs[0] = 99
    (written,) = lake_of(tmp_path, item)
    assert written.obs.tolist() == [[0, -1], [2, -1], [4, -1]] and written.final_obs.tolist() == [99, 7]
    assert written.actions.ravel().tolist() == [0.5, 1, 1.5] and written.id != item.id
    item.columns["obs_0"] = np.ones(3)
    with pytest.raises(DataError, match="Both obs and columns were edited"):
        lake_of(tmp_path, item)
    item.obs = np.ones((3, 5))
    with pytest.raises(DataError, match=r"obs has the shape \(3, 5\)"):
        lake_of(tmp_path, item)


@pytest.mark.filterwarnings("error")
def test_a_writer_that_is_dropped_commits(tmp_path):
    Writer(tmp_path).add(episode())
    assert Lake(tmp_path).episodes()["length"].to_list() == [60]


UNCLOSED = """
import multiprocessing, os, sys
import numpy as np
from trajlake.ingest import Writer
from trajlake.schema import Episode

def write(name, ending=int):
    kept.append(writer := Writer(os.path.join(sys.argv[1], name)))
    for steps in (3, 300_000):
        writer.add(Episode(np.zeros(steps), np.zeros(steps)))
        steps > 3 or writer.commit()
    ending()

kept = []
write("parent")
if hasattr(os, "fork"):
    for name, ending in {"child": int, "exits": sys.exit, "fails": lambda: 1 / 0}.items():
        child = multiprocessing.get_context("fork").Process(target=write, args=(name, ending))
        child.start(), child.join()
    os.wait() if os.fork() else sys.exit()
"""


@pytest.mark.parametrize(("ending", "lengths"), [("", [3, 300_000]), ("1 / 0", [3])])
def test_a_writer_that_is_left_open_commits_once_unless_an_exception_ends_the_program(tmp_path, ending, lengths):
    python(UNCLOSED + ending, tmp_path, check=not ending)
    children = {"child": [3, 300_000], "exits": [3, 300_000], "fails": [3]} if hasattr(os, "fork") else {}
    found = {path.name: sorted(Lake(path).episodes()["length"]) for path in tmp_path.iterdir()}
    assert found == {"parent": lengths} | children


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"reward_total": np.full(5, np.nan)}, "must be finite"),
        ({"extra_x": np.ones(4)}, "has 4 rows"),
        ({"price": np.ones(5)}, "has no role"),
        ({"time": np.ones(5)}, "needs a datetime64"),
        ({"obs_new": np.ones(5)}, "final_columns lacks obs_new"),
    ],
)
def test_an_edited_episode_is_checked_again(tmp_path, columns, cause):
    (item,) = lake_of(tmp_path, episode(5, final_obs=np.ones(5)))
    item.columns |= columns
    with pytest.raises(DataError, match=cause):
        lake_of(tmp_path, item)


@pytest.mark.parametrize("is_reopened", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"n": 1}, {"n": 2**63 + 5}, "too large"),
        ({"n": 2**53 + 1}, {"n": 0.5}, "which a float rounds"),
        ({"n": 0.5}, {"n": -(2**53) - 1}, "which a float rounds"),
    ],
)
def test_a_label_that_cannot_be_kept_exactly_is_refused_alone(tmp_path, is_reopened, first, second, cause):
    if is_reopened:
        with Writer(tmp_path) as writer:
            writer.add(episode(labels=first))
    with Writer(tmp_path) as writer:
        writer.add(episode(labels={"n": 2} if is_reopened else first))
        with pytest.raises(DataError, match=cause):
            writer.add(episode(labels=second))
        writer.add(episode(labels={"n": 3}))
    compact(tmp_path)
    assert set(Lake(tmp_path).episodes()["n"]) == {first["n"], 3, *[2] * is_reopened}


def test_large_numbers_and_floats_do_not_meet_through_two_writers_or_a_later_label(tmp_path):
    with pytest.raises(DataError, match="which a float rounds"), Writer(tmp_path) as slow:
        slow.add(episode(labels={"n": 0.5}))
        with Writer(tmp_path) as fast:
            fast.add(episode(5, labels={"n": 2**53 + 1}))
            fast.add(episode(6, labels={"n": 1}))
    with pytest.raises(DataError, match="which a float rounds"):
        Lake(tmp_path).filter("length = 6").add_labels(n="AVG(obs_hour)")
    with pytest.raises(DataError, match="too large"):
        Lake(tmp_path).add_labels(m=pl.col("length").cast(pl.UInt64) + 2**63)
    assert sorted(Lake(tmp_path).add_labels(n="AVG(obs_hour)").episodes()["n"]) == [2, 2.5]


def test_a_lake_with_labels_that_format_1_let_in_opens_and_compacts(tmp_path, monkeypatch, capsys):
    values = [2**53 + 1, 0.5, 2**53 + 3, 1.5]
    with monkeypatch.context() as patch, Writer(tmp_path) as writer:
        patch.setattr("trajlake.ingest.writer.merge_label_kinds", operator.or_)
        for value in values:
            writer.add(episode(labels={"n": value, "^a.*$": "x"}))
            writer.commit()
    assert compact(tmp_path) == (4, 2)
    assert {value for file in (tmp_path / "episodes").iterdir() for value in pl.read_parquet(file)["n"]} == set(values)
    assert sorted(Lake(tmp_path).episodes()["n"]) == sorted(map(str, values))
    assert main(["info", str(tmp_path)]) == main(["episodes", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("^a.*$") == 2
