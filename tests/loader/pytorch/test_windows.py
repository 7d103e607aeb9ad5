import json
import subprocess
import sys
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from trajlake.loader import Tokenizer, WindowDataset
from trajlake.loader.stream import Conditioning
from trajlake.schema import DataError, Episode

from support import assert_same, free_port, isolated, lake_of, needs_fork, picks

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker processes|set_vital)")


def interleaved(ranks):
    return [batch for step in zip(*ranks, strict=True) for batch in step]


def test_the_first_indices_never_change(sample):
    pinned = {"steps": [(0, 323), (11, 262), (8, 123), (16, 82)], "reward": [(0, 209), (11, 369), (8, 263), (16, 352)]}
    tokenizer = Tokenizer.fit(sample)
    for sampling, expected in pinned.items():
        dataset = WindowDataset(sample, tokenizer, batch_size=4, seed=7, sampling=sampling)
        dataset.set_epoch(2)
        batch = next(iter(dataset))
        assert picks([batch]) == expected
    assert batch["pref_lambda"].tolist() == pytest.approx([0.720496, 0.536588, 0.863307, 0.512007], abs=1e-6)


def test_neighbouring_seeds_and_epochs_share_no_run_of_windows(sample):
    streams = []
    for seed, epoch in ((0, 0), (1, 0), (0, 1)):
        dataset = WindowDataset(sample, batch_size=200, windows=200, seed=seed)
        dataset.set_epoch(epoch)
        streams += picks(dataset)
    assert len(set(streams)) > 570


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 40), st.sampled_from(["steps", "reward"]))
def test_ranks_deal_out_one_stream(sample, world_size, batch_size, windows, sampling):
    options = {"windows": windows, "sampling": sampling, "length": 2, "rtg_noise": 0.1}
    ranks = [
        WindowDataset(sample, batch_size=batch_size, rank=r, world_size=world_size, advance=False, **options)
        for r in range(world_size)
    ]
    whole = list(WindowDataset(sample, batch_size=batch_size * world_size, **options))
    assert picks(interleaved(ranks)) == picks(whole) and {len(rank) for rank in ranks} == {len(whole)}
    assert torch.equal(*(torch.cat([batch["rtg"] for batch in stream]) for stream in (interleaved(ranks), whole)))


def test_a_sweep_covers_each_step_once_over_all_ranks(sample):
    batches = interleaved(
        [WindowDataset(sample, length=100, batch_size=7, sampling="sweep", rank=r, world_size=3) for r in range(3)]
    )
    expected = [(number, start) for number in range(34) for start in range(0, 432, 100)]
    assert picks(batches) == expected + [(-1, 0)] * (189 - 170)
    assert sum(batch["time_mask"].sum() for batch in batches) == 34 * 432 and not batches[-1]["obs"].any()


@pytest.mark.parametrize(
    ("context", "workers", "persistent"), [("fork", 3, False), ("fork", 2, True), ("spawn", 2, True)]
)
def test_workers_give_the_same_batches_in_each_epoch(sample, context, workers, persistent):
    dataset = WindowDataset(
        sample, Tokenizer.fit(sample, gamma=0.9), batch_size=8, windows=56, rtg_noise=0.1, sampling="reward"
    )
    loader = DataLoader(
        dataset,
        batch_size=None,
        num_workers=workers,
        multiprocessing_context=context,
        persistent_workers=persistent,
        timeout=120,
    )
    for epoch in (0, 1):
        dataset.set_epoch(epoch)
        expected = list(dataset)
        dataset.set_epoch(epoch)
        for theirs, ours in zip(list(loader), expected, strict=True):
            assert_same(theirs, ours)


def test_single_windows_in_an_ordinary_dataloader(sample):
    tokenizer = Tokenizer.fit(sample)
    batched, single = (
        WindowDataset(sample, tokenizer, windows=150, batch_size=size, advance=False) for size in (50, None)
    )
    for theirs, ours in zip(DataLoader(single, batch_size=50), batched, strict=True):
        assert_same(theirs, ours)
    assert len(single) == 150 and sorted(picks(DataLoader(single, batch_size=16, num_workers=2))) == sorted(
        picks(batched)
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prefetch": 3},
        {"threads": 2},
        {"batch_size": None},
        {"sampling": "sweep", "length": 400, "windows": None},
        {"block_files": 1},
    ],
)
def test_save_restore_save_restore_gives_the_uninterrupted_stream(sample, options):
    def make():
        return WindowDataset(sample, **{"batch_size": 4, "windows": 50, "advance": False} | options)

    dataset, seen = make(), []
    dataset.set_epoch(3)
    expected = picks(dataset)
    for _ in range(2):
        stream = iter(dataset)
        seen += [next(stream) for _ in range(4)]
        state = json.loads(json.dumps(dataset.state_dict()))
        dataset = make()
        dataset.load_state_dict(state)
        assert dataset.state_dict() == state
        dataset.set_epoch(3)
    assert picks(seen + list(dataset)) == expected == picks(dataset)


def test_resuming_replays_nothing(sample):
    dataset = WindowDataset(sample, batch_size=4, windows=10**15)
    dataset.load_state_dict(dataset.state_dict() | {"window": 10**15 - 8})
    assert sum(1 for _ in dataset) == 2


@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 8), (4, 2), (3, 4)])
def test_resuming_on_another_number_of_ranks(sample, world_size, batch_size):
    before = WindowDataset(sample, batch_size=4, windows=64, rank=1, world_size=2)
    stream = iter(before)
    next(stream), next(stream)
    ranks = [
        WindowDataset(sample, batch_size=batch_size, windows=64, rank=r, world_size=world_size)
        for r in range(world_size)
    ]
    for rank in ranks:
        rank.load_state_dict(before.state_dict())
    assert picks(interleaved(ranks)) == picks(WindowDataset(sample, batch_size=8, windows=64))[16:]


@pytest.mark.parametrize(
    ("stop", "workers", "options"),
    [
        *((stop, *loader) for stop in (3, 7, None) for loader in ((0, {}), (2, {}), (2, {"persistent_workers": True}))),
        (None, 1, {"multiprocessing_context": "spawn"}),
    ],
)
def test_resuming_through_a_stateful_dataloader(sample, workers, options, stop):
    def make():
        dataset = WindowDataset(sample, batch_size=4, windows=28)
        return dataset, StatefulDataLoader(dataset, batch_size=None, num_workers=workers, **options)

    (dataset, loader), expected = make(), []
    for epoch in (1, 2):
        dataset.set_epoch(epoch)
        expected += picks(dataset)
    dataset.set_epoch(1)
    stream = iter(loader)
    seen = list(stream) if stop is None else [next(stream) for _ in range(stop)]
    state = loader.state_dict()
    dataset, loader = make()
    loader.load_state_dict(state)
    for epoch in (2,) if stop is None else (1, 2):
        dataset.set_epoch(epoch)
        seen += list(loader)
    assert picks(seen) == expected


def test_state_from_another_stream_is_refused_saying_what_differs(sample):
    state = WindowDataset(sample, batch_size=4).state_dict()
    others = {
        "seed was 0 and is 1": WindowDataset(sample, batch_size=4, seed=1),
        "length was 48 and is 8; sampling was 'steps'": WindowDataset(
            sample, batch_size=4, length=8, sampling="reward"
        ),
        "batch_size was 4 and is 8": WindowDataset(sample, batch_size=8),
        "other episodes or weights": WindowDataset(sample.boost(sample.top_k(1, by="length"), 2), batch_size=4),
        "tokenizer differs": WindowDataset(sample, Tokenizer.fit(sample), batch_size=4),
    }
    for cause, dataset in others.items():
        with pytest.raises(DataError, match=cause):
            dataset.load_state_dict(state)
    for broken, cause in (({}, "not the state"), (state | {"format": 2}, "format version 2")):
        with pytest.raises(DataError, match=cause):
            dataset.load_state_dict(broken)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"preference": 0.5}, "Pass a tokenizer"), ({"rtg_noise": 0.1}, "no rewards"), ({"stats": True}, "scale=")],
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, options, words):
    lake = lake_of(tmp_path, Episode([1.0, 2], [0.0, 1]))
    with pytest.raises(ValueError, match=words):
        WindowDataset(lake, **options | ({"stats": lake.stats()} if "stats" in options else {}))


def test_a_state_loads_whatever_it_says_of_options_that_do_nothing(tmp_path):
    dataset = WindowDataset(lake_of(tmp_path, Episode([1.0, 2], [0.0, 1])), windows=5)
    dataset.load_state_dict(dataset.state_dict() | {"window": 3, "preference": 0.5, "rtg_noise": 0.1})
    assert len(picks(dataset)) == 2


def test_prefetch_passes_errors_on_and_leaks_no_thread(sample, monkeypatch):
    before, dataset = threading.active_count(), WindowDataset(sample, batch_size=4, threads=2, block_files=1)
    for _ in dataset:
        assert threading.active_count() > before
        break
    assert threading.active_count() == before
    build = Conditioning.build
    monkeypatch.setattr(Conditioning, "build", lambda *args: build(*args) if args[3].indices[0] != 8 else 1 / 0)
    monkeypatch.setattr("trajlake.loader.stream._BUILT_AT_ONCE", 2)
    with pytest.raises(ZeroDivisionError):
        list(dataset)
    assert (threading.active_count(), dataset.state_dict()["window"]) == (before, 8)


TRAINING = """
import json, sys
import torch, torch.distributed as dist
from trajlake.loader import WindowDataset
from trajlake.query import Lake

dataset = WindowDataset(Lake(sys.argv[1]), length=4, batch_size=2, windows=21)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(len(dataset.obs_keys), 1))
seen = []
for batch in torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2):
    model(batch["obs"]).mean().backward()
    seen.append(torch.stack([batch["episode"], batch["start"]], 1).tolist())
json.dump(seen, open(f"{sys.argv[2]}/{dist.get_rank()}.json", "w"))
dist.barrier()
dist.destroy_process_group()
"""


@needs_fork
def test_two_torchrun_ranks_with_two_workers_each(sample, tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(TRAINING)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={free_port()}", tmp_path / "train.py", sample.path, tmp_path]
    subprocess.run(isolated(command), check=True, timeout=250)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    assert [tuple(pair) for batch in interleaved(ranks) for pair in batch] == picks(
        WindowDataset(sample, length=4, batch_size=4, windows=21)
    )
