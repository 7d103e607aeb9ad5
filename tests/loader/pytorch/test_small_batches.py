"""Small batches are built several together, which must not show."""

import io
import itertools

import pytest
import torch
from torch.utils.data import DataLoader

from trajlake.loader import Take, Tokenizer, WindowDataset, stream

from support import assert_same, numbered_files

pytestmark = pytest.mark.filterwarnings("ignore:.*worker processes")
TAKES = {"policy": Take("policy"), "past": Take("action", range(-3, 0), scale="standard")}


@pytest.mark.parametrize(
    "options",
    [
        {"sampling": "sweep", "length": 100},
        {"sampling": "shuffle", "stride": 61, "rank": 2, "world_size": 3},
        {"sampling": "reward", "windows": 300, "rtg_noise": 0.1, "compact": True, "threads": 2},
        {"windows": 300, "block_files": 1},
    ],
)
@pytest.mark.parametrize("is_tokenized", [False, True])
def test_batches_are_those_that_are_built_one_by_one(sample, monkeypatch, options, is_tokenized):
    options = options | {"compact": is_tokenized and "compact" in options}
    tokenizer = Tokenizer.fit(sample) if is_tokenized else None
    dataset = WindowDataset(sample, tokenizer, batch_size=7, takes=TAKES, advance=False, **options)
    together = list(dataset)
    monkeypatch.setattr(stream, "_BUILT_AT_ONCE", 1)
    for theirs, ours in zip(together, dataset, strict=True):
        assert_same(theirs, ours)
        assert all(values.is_contiguous() for values in theirs.values() if torch.is_tensor(values))


def test_a_build_needs_no_more_files_than_its_first_batch_may(tmp_path, monkeypatch):
    dataset, files = (
        WindowDataset(numbered_files(tmp_path, [12] * 9), length=2, batch_size=3, sampling="shuffle", block_files=1),
        [],
    )
    build = stream.Conditioning.build
    monkeypatch.setattr(stream.Conditioning, "build", lambda *args: files.append({*args[3].episodes}) or build(*args))
    assert len(list(dataset)) == 33 and len(files) == 9 and max(map(len, files)) == 2


def test_the_state_counts_only_the_batches_that_were_yielded(sample):
    def make():
        return WindowDataset(sample, length=2, batch_size=4, windows=2100, advance=False)

    whole, dataset = list(make()), make()
    for count in (1, 255, 256, 257):
        batches = iter(dataset)
        for _ in range(count):
            next(batches)
        (resumed := make()).load_state_dict(dataset.state_dict())
        assert_same(next(iter(resumed)), whole[count])


def test_a_batch_shares_no_storage_with_its_neighbours(sample):
    first, second = itertools.islice(WindowDataset(sample, batch_size=4), 2)
    weight, before = torch.ones(first["obs"].shape[-1], requires_grad=True), first["obs"].clone()
    loss = (first["obs"] * weight).sum()
    second["obs"].zero_()
    loss.backward()
    torch.save(first["obs"], saved := io.BytesIO())
    assert torch.equal(first["obs"], before) and torch.equal(weight.grad, before.sum((0, 1)))
    assert saved.tell() < before.nbytes + 4096


@pytest.mark.parametrize("workers", [0, 2])
def test_a_small_batch_that_is_kept_never_changes(sample, workers):
    dataset = WindowDataset(sample, batch_size=4, windows=6000, kernel="numba", advance=False)
    kept = {}
    for number, batch in enumerate(DataLoader(dataset, batch_size=None, num_workers=workers)):
        if number % 333 == 7:
            kept[number] = batch["obs"][1:]
        else:
            batch["obs"].fill_(-1)
    assert len(kept) == 5
    assert all(torch.equal(kept[n], batch["obs"][1:]) for n, batch in enumerate(dataset) if n in kept)
