import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trajlake.schema.arrays import run_taker


@given(st.lists(st.tuples(st.sampled_from([0, 0, 3]), st.sampled_from([1, 7, 900])), min_size=1, max_size=5))
def test_runs_are_taken_whether_they_are_short_long_or_adjoining(runs):
    firsts, expected, at = [], [], 0
    for gap, length in runs:
        firsts.append(at + gap)
        expected += range(at + gap, at := at + gap + length)
    take = run_taker(np.array(firsts), np.array([length for _, length in runs]))
    assert take(np.arange(at + 5)).tolist() == expected
