import numpy as np
import pytest

from trajlake.ingest import Writer
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import assert_same, episode, lake_of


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
