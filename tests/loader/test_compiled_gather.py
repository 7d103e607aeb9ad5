import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.loader import ReplayBuffer, Take, WindowDataset
from trajlake.loader.buffers import BufferPool
from trajlake.loader.columns import raw_columns
from trajlake.loader.compiling import KernelChoice
from trajlake.loader.gather import Positions, Rows, has_final_obs
from trajlake.loader.replay import packing
from trajlake.query.lake import selection_of
from trajlake.schema import Episode

from support import assert_same, in_order, lake_of, numbered_files

KEYS = "abcdefghijklmnopqrst"
LAYOUTS = [KEYS, KEYS[::-1], "ac", "t"]


def made(number, keys, steps, has_final):
    rows = 1000 * number + np.arange(1, steps + has_final + 1)
    obs = {key: rows + KEYS.index(key) / 32 for key in keys}
    obs |= {"im": (rows[:, None, None] + np.arange(7)).astype(np.uint8)} if "c" in keys else {}
    return Episode(obs, rows[:steps], rows[:steps] / 2)


@pytest.fixture(scope="module", params=[1, 4], ids=["one layout", "four"])
def world(request, tmp_path_factory):
    sizes = [1, 2, 9, 40, 130, 3, 70, 41]
    episodes = [made(n, LAYOUTS[n % request.param], steps, n % 3 == 0) for n, steps in enumerate(sizes)]
    selection = selection_of(lake := lake_of(tmp_path_factory.mktemp("lake"), *episodes))
    columns = raw_columns(list(lake.layouts.values()))
    return Rows(selection, columns.values()), columns, has_final_obs(selection)


def dirty(shift):
    """Memory that is neither zero nor aligned to a line, with guards on both sides."""
    made = []

    def allocate(shape, dtype):
        size, start = int(np.prod(shape)) * dtype.itemsize, 64 + shift * dtype.itemsize
        memory = np.full(start + size + 64, 0xAB, np.uint8)
        made.extend([memory[:start], memory[start + size :]])
        return memory[start : start + size].view(dtype).reshape(shape)

    return allocate, made


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 33, 400]),
    st.sampled_from(["run", "list", "each"]),
    st.sampled_from([1, 2, 5, 17, 30]),
    st.booleans(),
)
def test_the_compiled_gather_equals_numpy_s(world, seed, size, kind, count, edge):
    (rows, columns, has_final), rng = world, np.random.default_rng(seed)
    episodes = rng.integers(0, len(rows.lengths), size)
    starts, first = rng.integers(0, rows.lengths[episodes]), int(rng.integers(-3, 3))
    offsets = {"run": range(first, first + count), "list": rng.integers(-9, 9, count)}.get(kind)
    offsets = rng.integers(-9, 9, (size, count)) if offsets is None else offsets
    for name, column in columns.items():
        final = has_final[episodes] if name.startswith("obs") and seed % 2 else False
        allocate, guards = dirty(seed % 17)
        theirs = Positions(rows, episodes, starts, is_compiled=True, allocate=allocate)
        found = theirs.gather(column, offsets, final=final, edge=edge)
        assert_same(
            {name: found}, {name: Positions(rows, episodes, starts).gather(column, offsets, final=final, edge=edge)}
        )
        assert guards and all((guard == 0xAB).all() for guard in guards)


@pytest.mark.parametrize(("width", "length"), [(7, 48), (333, 1), (333, 40)])
def test_large_batches_hold_the_recorded_values_also_in_blocks(tmp_path, width, length):
    lake = numbered_files(tmp_path, [60, 90, 45, 120], width)
    episodes, takes = in_order(lake), {"past": Take("obs", range(-2, length))}
    for block_files in (None, 1):
        options = {"batch_size": 256, "windows": 1024, "block_files": block_files, "kernel": "numba"}
        for batch in WindowDataset(lake, length=length, takes=takes, **options):
            for row, (number, start) in enumerate(zip(batch["episode"], batch["start"], strict=True)):
                padded = np.pad(episodes[number].obs, ((2, length), (0, 0)))[start : start + length + 2]
                assert np.array_equal(batch["past"][row], padded) and np.array_equal(batch["obs"][row], padded[2:])


@pytest.mark.parametrize("kernel", ["numpy", "numba"])
def test_a_buffer_s_sample_holds_its_rows_with_either_kernel(monkeypatch, kernel):
    monkeypatch.setattr(packing, "_kernel", KernelChoice(kernel))
    rng, buffer = np.random.default_rng(0), ReplayBuffer(500)
    fields = {"n": np.arange(500), "flag": rng.random(500) < 0.5, "none": np.zeros((500, 0))}
    fields |= {"frame": rng.integers(0, 255, (500, 37, 31), np.uint8), "obs": rng.random((500, 17), np.float32)}
    buffer.extend(**fields)
    for size in (1, 3, 300):
        batch = {name: values.numpy() for name, values in buffer.sample(size).items()}
        assert_same(batch, {name: values[batch["n"]] for name, values in fields.items()})


def test_batches_of_ever_new_sizes_do_not_pile_up():
    pool = BufferPool()
    for rows in range(1000, 1200):
        pool.empty((rows, 200), np.uint8)
    assert sum(len(memory) for free in pool._free.values() for memory in free) < 33 * 1200 * 200
