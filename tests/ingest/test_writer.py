import numpy as np
import pytest

from trajlake.ingest import Writer
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import episode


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
