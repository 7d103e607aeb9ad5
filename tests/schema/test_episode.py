import numpy as np
import pytest

from trajlake.schema import DataError, Episode


def test_its_repr_shows_tensors_beside_plain_features():
    item = Episode({"pos": np.zeros((3, 2)), "camera": np.zeros((3, 8, 8, 3), np.uint8)}, np.zeros(3), np.ones(3))
    assert "3 steps, obs (2,), actions (1,), obs_camera uint8[8, 8, 3], rewards ['total']" in repr(item)


@pytest.mark.parametrize(
    ("value", "cause"), [(2**63, "too large"), ("\udc80", "not valid Unicode"), ([1], "is a list")]
)
def test_a_label_that_parquet_cannot_hold_is_refused_at_once(value, cause):
    with pytest.raises(DataError, match=cause):
        Episode([0], [0], labels={"seed": value})
