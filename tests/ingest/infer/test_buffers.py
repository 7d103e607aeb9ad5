import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trajlake.ingest import ingest

from reading import lengths, read, read_all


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


def test_rows_of_zeros_after_measurements_are_padding(tmp_path):
    content = {name: values * 1.1 for name, values in ring(3, environments=1).items()}
    assert lengths(read(tmp_path, content)) == [3]
    assert ingest(tmp_path / "data.npz", tmp_path / "kept", format="flat").steps == 6


def test_episodes_that_are_each_padded_to_one_length(tmp_path):
    steps = np.array([[1.5, 2.5, 3.5, 0], [4.5, 5.5, 0, 0], [6.5, 7.5, 8.5, 9.5], [1.5, 0, 0, 0]])
    batch = {"obs": steps[..., None], "actions": steps, "rewards": steps}
    flat = {name: values.reshape(16, -1) for name, values in batch.items()} | {
        "dones": np.isin(range(16), [2, 5, 11, 12])
    }
    counted = {name: values + 1 for name, values in batch.items()} | {"lengths": [3, 2, 4, 1]}
    assert lengths(read_all(tmp_path, [batch, flat, counted], time_axis=1)) == [3, 2, 4, 1] * 3


def test_a_counter_past_the_last_slot_shows_a_full_ring(tmp_path):
    assert read(tmp_path, ring(8) | {"mem_cntr": 8})[0].obs[:, 0].tolist() == [3, 4, 5, 6, 7, 8]


def test_zeros_are_kept_where_they_are_ordinary_values(tmp_path):
    assert lengths(read(tmp_path, {"obs": [1, 0, 2, 0, 0], "action": [1, 0, 1, 0, 0], "idx": 2})) == [5]
