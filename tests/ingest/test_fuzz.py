"""Whatever a file holds, the only outcomes are a right lake or DataError."""

import io
import pickle

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from trajlake.ingest import Limits, ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from support import arrays, in_order

CONTENT = arrays(6)
TABLE = pl.DataFrame(
    {"obs": CONTENT["observations"][:, 1], "action": CONTENT["actions"][:, 0], "episode": list("aaabbb")}
)


def _bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


SEEDS = {
    "npz": _bytes(lambda file: np.savez_compressed(file, **CONTENT)),
    "pkl": pickle.dumps([CONTENT], 4),
    "parquet": _bytes(TABLE.write_parquet),
    "csv": TABLE.write_csv().encode(),
}


def outcome(folder, name, content, *, is_intact=False, **options):
    (folder / name).write_bytes(content)
    try:
        report = ingest(folder / name, folder / "lake", limits=Limits(decoded_bytes=1 << 26), **options)
    except DataError as error:
        assert name in str(error) and not (folder / "lake").exists()
        assert not (is_intact and "damaged" in str(error))
        return None
    lake = Lake(folder / "lake")
    episodes = in_order(lake)
    assert sum(map(len, episodes)) == report.steps == lake.steps().collect().height > 0
    assert all(np.isfinite(item.actions).all() for item in episodes) and len(lake.stats().table)
    return episodes


@settings(max_examples=400)
@given(
    st.sampled_from(sorted(SEEDS)),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3),
)
def test_damaged_bytes(tmp_path_factory, suffix, edits):
    content = bytearray(SEEDS[suffix])
    for where, removed, inserted in edits:
        start = int(where * len(content))
        content[start : start + removed] = inserted
    episodes = outcome(tmp_path_factory.mktemp("fuzz"), f"a.{suffix}", bytes(content))
    if episodes and suffix == "npz":  # The only one of these with checksums.
        assert np.array_equal(episodes[0].obs, CONTENT["observations"])


NAMES = ["obs", "obs_x", "next_obs", "rewards", "rewards_a", "dones", "timeouts", "episode_starts", "indices"]
NAMES += ["episode_id", "step", "episode_lengths", "state_keys", "infos", "note", "obs_\udc80"]
NAMES += ["is_first", "is_last", "discount", "pos", "full", "T", "time", "time_clock"]
ARRAYS = (
    npst.arrays(
        st.sampled_from(["f4", "i8", "u1", "?"]),
        st.sampled_from([(), (0,), (1,), (2,), (4,), (4,), (4,), (5,), (4, 0), (4, 1), (4, 2), (5, 2), (4, 2, 2)]),
        elements=st.booleans(),
    )
    | st.lists(st.integers(0, 4) | st.none(), min_size=4, max_size=4)
    | st.lists(st.sampled_from("aab\udc80"), min_size=4, max_size=4)
)
TREES = st.recursive(
    ARRAYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(NAMES), ARRAYS | TREES, max_size=3))
def test_odd_structures(tmp_path_factory, fields):
    content = {"obs": np.ones((4, 2)), "actions": np.arange(4)} | fields
    episodes = outcome(tmp_path_factory.mktemp("fuzz"), "a.pkl", pickle.dumps(content), is_intact=True)
    if episodes and not fields.keys() & {"pos", "is_first", "discount"}:
        assert sorted(np.concatenate([item.actions[:, 0] for item in episodes])) == [0, 1, 2, 3]
