import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reading import lengths, pasted, read, warned


def ring(written, slots=6, environments=2):
    """A buffer as Stable-Baselines3 fills it. Environment e sees 100 * e + 1, + 2, and so on."""
    obs = np.zeros((slots, environments, 1))
    for step in range(written):
        obs[step % slots, :, 0] = 100 * np.arange(environments) + step + 1
    return {"observations": obs, "actions": -obs, "rewards": obs[..., 0]}


@given(st.integers(1, 15), st.sampled_from(["pos", "size", "zeros"]), st.sampled_from([".npz", ".h5"]))
def test_a_ring_is_read_from_its_oldest_slot_to_its_newest(tmp_path_factory, written, style, suffix):
    written = min(written, 5) if style == "zeros" else written
    marks = {"pos": {"full": written >= 6}, "size": {"size": min(written, 6)}, "zeros": {}}[style]
    episodes = read(tmp_path_factory.mktemp("ring"), ring(written) | marks | {"ptr": written % 6}, suffix)
    kept = np.arange(written)[-6:] + 1
    assert [item.obs[:, 0].tolist() for item in episodes] == [kept.tolist(), (kept + 100).tolist()]
    assert all(np.array_equal(item.obs, -item.actions) and not item.labels for item in episodes)


def test_a_ring_that_shares_its_observations_has_lost_the_oldest(tmp_path):
    episodes = read(tmp_path, ring(8) | {"pos": 2, "full": True, "optimize_memory_usage": True})
    assert episodes[0].obs[:, 0].tolist() == [4, 5, 6, 7, 8]


def test_blank_rows_at_the_end_are_left_out_with_a_warning(tmp_path):
    episodes, warning = warned(tmp_path, ring(3, environments=1), match="nothing but zeros")
    assert lengths(episodes) == [3] and lengths(pasted(tmp_path, warning)) == [6]


def test_zeros_are_kept_where_they_are_ordinary_values(tmp_path):
    assert lengths(read(tmp_path, {"obs": [1, 0, 2, 0, 0], "action": [1, 0, 1, 0, 0], "idx": 2})) == [5]
