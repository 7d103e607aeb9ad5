import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest import tasks
from trajlake.ingest.formats import hdf5
from trajlake.schema import DataError
from trajlake.schema.format import segments

from reading import ACTIONS, FLAT, OBS, REWARDS, lengths, read


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".pkl"])
@pytest.mark.parametrize(
    ("marks", "terminated", "truncated"),
    [
        ({"terminals": [0, 0, 1, 0, 0]}, [True, False], [False, False]),
        ({"Timeouts": [0, 0, 1, 0, 1.0]}, [False, False], [True, True]),
        ({"DONE": [[0], [0], [1], [0], [1]], "truncations": [0, 0, 0, 0, 1]}, [True, False], [False, True]),
        ({"episode_starts": [True, False, False, True, False]}, [False, False], [False, False]),
        ({"episode_starts": [0, 3]}, [False, False], [False, False]),
        ({"is_first": [1, 0, 0, 1, 0], "is_terminal": [0, 0, 0, 0, 1]}, [False, True], [False, False]),
        ({"indices": [3], "terminal": [False, True]}, [False, True], [False, False]),
        ({"episode_ends": [3, 5]}, [False, False], [False, False]),
        ({"episode_lengths": [3, 2]}, [False, False], [False, False]),
        ({"episode_id": [7, 7, 7, 2, 2]}, [False, False], [False, False]),
        ({"timestep": [0, 1, 2, 0, 1]}, [False, False], [False, False]),
        ({"next_obs": OBS + np.array([[2], [2], [50], [2], [2]])}, [False, False], [False, False]),
    ],
)
def test_every_kind_of_boundary_cuts_three_and_two(tmp_path, suffix, marks, terminated, truncated):
    episodes = read(tmp_path, FLAT | marks, suffix)
    assert [item.actions[:, 0].tolist() for item in episodes] == [[100, 101, 102], [103, 104]]
    assert ([item.terminated for item in episodes], [item.truncated for item in episodes]) == (terminated, truncated)


@given(
    sizes=st.lists(st.integers(1, 6), min_size=1, max_size=6),
    suffix=st.sampled_from([".npz", ".h5"]),
    finals=st.sampled_from(["none", "rows", "next"]),
    streamed=st.booleans(),
)
def test_steps_in_equals_steps_out(tmp_path_factory, sizes, suffix, finals, streamed):
    runs = [100.0 * number + np.arange(size + 1) for number, size in enumerate(sizes)]
    steps = np.concatenate([run[:-1] for run in runs])
    content = {"obs": np.concatenate(runs) if finals == "rows" else steps, "actions": -steps, "rewards": steps}
    content["dones"] = np.isin(np.arange(len(steps)), np.cumsum(sizes) - 1)
    content |= {"next_obs": steps + 1} if finals == "next" else {}
    with pytest.MonkeyPatch.context() as patch:
        if streamed:
            patch.setattr(tasks, "_SMALL_FILE_BYTES", 0)
            patch.setattr(segments, "_ROW_GROUP_BYTES", 300)
            patch.setattr(segments, "SEGMENT_BYTES", 1500)
            patch.setattr(hdf5, "_EAGER_DATASET_BYTES", 0)
        episodes = read(tmp_path_factory.mktemp("cut"), content, suffix)
    assert lengths(episodes) == sizes
    for item, run in zip(episodes, runs, strict=True):
        assert (
            item.obs[:, 0].tolist()
            == (-item.actions[:, 0]).tolist()
            == item.rewards["total"].tolist()
            == run[:-1].tolist()
        )
        assert item.final_obs is None if finals == "none" else item.final_obs.tolist() == [run[-1]]


def test_a_table_in_any_row_order(tmp_path):
    table = pl.DataFrame(
        {"episode": list("aaabb"), "step": [0, 1, 2, 0, 1], "obs": OBS, "action": ACTIONS, "reward": REWARDS}
        | {"policy": list("xxxyy"), "time": list("12345"), "source": list("sssss")}
    )
    episodes = sorted(read(tmp_path, table[[3, 2, 0, 4, 1]], ".parquet"), key=len, reverse=True)
    assert np.array_equal(np.concatenate([item.obs for item in episodes]), OBS)
    assert [item.labels for item in episodes] == [
        {"source_episode": "a", "policy": "x"},
        {"source_episode": "b", "policy": "y"},
    ]
    assert episodes[1].extras["time"].tolist() == ["4", "5"] and episodes[1].source == "data.parquet"


def test_ids_that_come_back_are_not_stitched_in_silence(tmp_path):
    table = {"episode": [0, 0, 0, 1, 1, 1, 0, 0], "obs": range(8), "action": range(8)}
    with pytest.raises(DataError, match="returns to an earlier value"):
        read(tmp_path, table, ".parquet")
    assert lengths(read(tmp_path, table | {"step": [0, 1, 2, 0, 1, 2, 0, 1]}, ".parquet")) == [3, 3, 2]


def test_row_numbers_are_not_taken_for_split_indices(tmp_path):
    with pytest.raises(DataError, match="--key extra=indices"):
        read(tmp_path, FLAT | {"indices": np.arange(5)})
    assert lengths(read(tmp_path, FLAT | {"indices": np.arange(5)}, keys={"ignore": "indices"})) == [5]


def test_a_flag_that_stays_set_to_the_end_of_a_stored_episode_does_not_cut(tmp_path):
    assert lengths(read(tmp_path, [FLAT | {"dones": [0, 1, 0, 1, 1]}], ".pkl")) == [2, 3]


def test_an_episode_is_cut_where_its_step_counter_skips(tmp_path):
    assert lengths(read(tmp_path, FLAT | {"step": [0, 1, 2, 7, 8]})) == [3, 2]
