import numpy as np
import pytest

from trajlake.schema import DataError

from reading import read


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize("axis", [0, 1])
def test_batches_need_their_time_axis(tmp_path, suffix, axis):
    values = np.arange(12.0).reshape(4, 3)
    content = {"obs": np.stack([values, -values], 2), "actions": values, "rewards": values, "dones": values == 4}
    content = {name: array.swapaxes(0, axis) for name, array in content.items()}
    with pytest.raises(DataError, match="--time-axis"):
        read(tmp_path, content, suffix)
    episodes = read(tmp_path, content, suffix, time_axis=axis)
    assert [item.obs[:, 0].tolist() for item in episodes] == [[0, 3, 6, 9], [1, 4], [7, 10], [2, 5, 8, 11]]


def test_one_more_observation_gives_the_time_axis_away(tmp_path):
    episodes = read(
        tmp_path, {"obs": np.arange(12.0).reshape(3, 4, 1), "actions": np.ones((3, 3, 2)), "rewards": np.ones((3, 3))}
    )
    assert [item.final_obs.tolist() for item in episodes] == [[3], [7], [11]]
