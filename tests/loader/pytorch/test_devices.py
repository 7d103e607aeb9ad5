"""The path to a device, with stand-ins for those that this machine may lack."""

import contextlib
import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from trajlake.ingest import ingest
from trajlake.loader import Take, Tokenizer, WindowDataset
from trajlake.loader.pytorch import devices
from trajlake.loader.pytorch.tensors import stacked
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import assert_same, lake_of

TAKES = {"policy": Take("policy"), "past": Take("action", range(-3, 0))}
PINNED = []


@pytest.fixture
def copies(monkeypatch):
    """Each tensor that is sent to a device, and the thread that sent it. All but `meta` are the CPU."""
    sent, to = [], torch.Tensor.to

    def recorded(tensor, where, **options):
        if isinstance(where, torch.dtype):
            return to(tensor, where, **options)
        sent.append((tensor.nbytes, tensor.data_ptr(), threading.current_thread()))
        assert not (torch.device(where).type == "mps" and tensor.dtype == torch.float64)
        return to(tensor, where) if torch.device(where).type == "meta" else tensor.clone()

    monkeypatch.setattr(torch.Tensor, "to", recorded)
    return sent


def counted_bytes(size):
    PINNED.append(np.empty(size, np.uint8))
    return PINNED[-1]


def is_pinned(address):
    return any(0 <= address - memory.ctypes.data < len(memory) for memory in PINNED)


@pytest.fixture
def cuda(monkeypatch, copies):
    """The sizes of the tensors that had to be copied to be pinned."""
    stream, late = SimpleNamespace(device=torch.device("cuda", 0), synchronize=lambda: None), []
    PINNED.clear()
    monkeypatch.setattr(devices, "pinned_bytes", counted_bytes)
    for name, value in {"is_available": True, "Stream": stream, "current_stream": stream}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: (is_pinned(t.data_ptr()) or late.append(t.nbytes), t)[1])
    return late


def test_full_tokens_travel_compact(sample, copies):
    options = {"tokenizer": Tokenizer.fit(sample), "batch_size": 16, "windows": 16}
    (batch,), (expected,) = WindowDataset(sample, device="meta", **options), WindowDataset(sample, **options)
    assert {name: (v.shape, v.dtype, v.is_meta) for name, v in batch.items()} == {
        name: (v.shape, v.dtype, True) for name, v in expected.items()
    }
    assert sum(size for size, *_ in copies) < sum(values.nbytes for values in expected.values()) / 6


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 50, "sampling": "sweep", "length": 100, "takes": TAKES},
        {"batch_size": 4, "windows": 40, "rtg_noise": 0.1, "threads": 2},
        {"batch_size": 4, "windows": 8, "compact": True},
        {"batch_size": 4, "windows": 8, "takes": {"future_obs": Take("obs", [50])}},
        {"windows": 5},
    ],
)
def test_a_device_gets_the_host_s_batches(sample, cuda, device, options):
    theirs, ours = (WindowDataset(sample, Tokenizer.fit(sample), device=where, **options) for where in (device, None))
    for sent, kept in zip(theirs, ours, strict=True):
        assert_same(sent, kept)
    name = sample.episodes()["episode_id"][0]
    assert_same(theirs.window(name, 400), ours.window(name, 400))
    assert sorted(repr(theirs)) == sorted(repr(ours))


@pytest.mark.parametrize("kind", ["raw", "tokens"])
@pytest.mark.parametrize("is_pickled", [False, True])
def test_batches_for_cuda_are_built_in_pinned_memory_that_is_used_again(sample, cuda, copies, kind, is_pickled):
    tokenizer = Tokenizer.fit(sample) if kind == "tokens" else None
    options = {"batch_size": 1024, "windows": 12 * 1024, "kernel": "numba", "prefetch": 1}
    dataset = WindowDataset(sample, tokenizer, device="cuda", takes={"later": Take("obs", range(48, 60))}, **options)
    for _ in pickle.loads(pickle.dumps(dataset)) if is_pickled else dataset:
        pass
    total = sum(size for size, *_ in copies)
    assert sum(cuda) < total / 5 and sum(map(len, PINNED)) < total / 4
    assert threading.current_thread() not in {thread for *_, thread in copies}


def test_mps_is_used_by_the_consumer_s_thread_alone(sample, copies):
    assert (
        len(list(WindowDataset(sample, Tokenizer.fit(sample), batch_size=4, windows=600, threads=2, device="mps")))
        == 150
    )
    assert {thread for *_, thread in copies} == {threading.current_thread()}


def test_mps_gets_float32_for_float64_unless_that_would_lose_what_matters(tmp_path, copies):
    steps = np.arange(40.0)
    extras = {"meter": 1.2e8 + steps, "small": steps / 4}
    lake = lake_of(tmp_path, Episode({"a": steps, "grid": np.full((40, 2, 2), 0.5)}, steps, steps, extras=extras))
    takes = {"sum": Take("return_total"), "small": Take("extra_small", [0, 1])}
    batch = next(iter(WindowDataset(lake, length=40, batch_size=1, takes=takes, device="mps")))
    assert [batch[name].dtype for name in ("sum", "small", "obs_grid")] == [torch.float32] * 3
    assert (batch["sum"].item(), batch["small"].tolist(), batch["obs_grid"].mean()) == (780, [[0, 0.25]], 0.5)
    assert stacked([steps, steps], "mps").dtype == torch.float32
    rows = "".join(f"2024-01-01 00:{minute:02},{minute},1\n" for minute in range(9))
    (tmp_path / "run.csv").write_text(f"time,obs_a,action_b\n{rows}", "utf-8")
    ingest(tmp_path / "run.csv", tmp_path / "clocked")
    for take in (Take("time"), Take("start_time"), Take("obs_a", dtype="float64")):
        with pytest.raises(ValueError, match=r"has no float64, which takes\['x'\] needs"):
            WindowDataset(Lake(tmp_path / "clocked"), takes={"x": take}, device="mps")
    with pytest.raises(DataError, match="cannot tell the values of extra_meter"):
        WindowDataset(lake, takes={"x": Take("extra_meter")}, device="mps")


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_batches_on_a_real_device_equal_those_on_the_host(sample, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    options = {"tokenizer": Tokenizer.fit(sample), "batch_size": 64, "windows": 1280}
    sent, kept = (list(WindowDataset(sample, device=where, **options)) for where in (device, None))
    for theirs, ours in zip(sent, kept, strict=True):
        assert theirs["rtg"].device.type == device
        assert_same({name: value.cpu() for name, value in theirs.items()}, ours)
