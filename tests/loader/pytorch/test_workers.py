import errno
import gc
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from trajlake.loader import Samples, Take, Tokenizer
from trajlake.loader.pytorch import workers

from support import assert_same, needs_fork, needs_proc, python

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker processes|pin_memory)")


@pytest.fixture(scope="module")
def samples(sample):
    takes = {"policy": Take("policy")}
    return Samples(sample, takes, tokenizer=Tokenizer.fit(sample), length=8, stride=16, compact=True)


def check(batches, samples, size=16):
    assert len(batches) == -(-len(samples) // size)
    for number, batch in enumerate(batches):
        assert type(batch) is dict
        assert_same(batch, samples[number * size : (number + 1) * size])


def slots():
    return Path("/proc/self/maps").read_text().count("memfd:trajlake")


@pytest.mark.parametrize(
    ("context", "persistent", "pin"),
    [("fork", False, True), ("fork", True, False), ("spawn", True, True), ("spawn", False, False)],
)
def test_batches_that_are_kept_never_change(samples, context, persistent, pin):
    options = {"multiprocessing_context": context, "persistent_workers": persistent, "pin_memory": pin}
    loader = DataLoader(samples, batch_size=16, num_workers=2, timeout=200, **options)
    first = list(loader)
    assert len(first) > 2 * workers.MOST_SLOTS
    for batch in loader if context == "fork" or persistent else ():
        batch["feature_values"].fill_(-1)
    check(first, samples)


@needs_proc
def test_slots_are_used_again_but_not_while_any_view_is_held(samples):
    gc.collect()
    views, most, before = {}, 0, len(workers._received)
    for number, batch in enumerate(DataLoader(samples, batch_size=16, num_workers=2)):
        if number % 20 == 0:
            views[number] = batch["feature_values"].numpy()[1:, 2]
        views[-1 - number], most = batch["start"], max(most, slots())
    assert 3 < most <= 14 + before
    for number in (0, 20, 40):
        assert (views[number] == samples[16 * number + 1 : 16 * number + 16]["feature_values"][:, 2].numpy()).all()
    del batch, views
    assert slots() == 0


@needs_fork
def test_a_forked_child_does_not_free_its_parent_s_batch(samples):
    stream = iter(DataLoader(samples, batch_size=16, num_workers=1))
    kept = next(stream)
    if (child := os.fork()) == 0:
        del kept
        os._exit(0)
    os.waitpid(child, 0)
    for _ in stream:
        pass
    assert_same(kept, samples[:16])


@needs_fork
def test_a_forked_child_s_batch_stays_when_its_parent_moves_on(samples):
    stream, expected, children = iter(DataLoader(samples, batch_size=16, num_workers=1)), samples[:], []
    wait, go = os.pipe()
    for number in range(workers.MOST_SLOTS + 2):
        values = next(stream)["feature_values"].numpy()
        if (child := os.fork()) == 0:
            os.read(wait, 1)
            os._exit(values.tobytes() != expected["feature_values"].numpy()[16 * number :][:16].tobytes())
        children.append(child)
    del values
    assert min(slots() for _ in itertools.islice(stream, 10)) > 0  # They still come the fast way.
    os.write(go, bytes(len(children)))
    assert {os.waitpid(child, 0)[1] for child in children} == {0}


def in_bfloat16(items):
    batch = default_collate(items)
    batch["feature_values"] = batch["feature_values"].bfloat16()
    return batch


@needs_fork
def test_a_collate_function_may_change_the_batch_or_keep_the_samples(samples):
    batch = next(iter(DataLoader(samples, batch_size=16, num_workers=1, collate_fn=in_bfloat16)))
    assert torch.equal(batch["feature_values"], samples[:16]["feature_values"].bfloat16())
    items = next(iter(DataLoader(samples, batch_size=2, num_workers=1, collate_fn=lambda items: items)))
    assert type(items) is list
    assert_same(items[1], samples[1])


@needs_fork
def test_without_shared_memory_batches_come_through_the_pipe(samples, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "posix_fallocate", full)
    check(list(DataLoader(samples, batch_size=64, num_workers=2, timeout=200)), samples, 64)


SMALL_SHM = """
import sys, torch
from trajlake.loader import Samples
from trajlake.query import Lake
samples = Samples(Lake(sys.argv[1]), length=48, stride=20)
batches = list(torch.utils.data.DataLoader(samples, batch_size=128, num_workers=2, timeout=200))
assert torch.equal(torch.cat([batch["obs"] for batch in batches]), samples[:]["obs"])
"""


def test_a_small_dev_shm_is_enough(sample):
    prefix = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=256k tmpfs /dev/shm && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no mount namespace")
    assert subprocess.run([*prefix, sys.executable, "-c", SMALL_SHM, sample.path], timeout=280).returncode == 0


KILLED = """
import sys, torch
from trajlake.loader import WindowDataset
from trajlake.query import Lake
dataset = WindowDataset(Lake(sys.argv[1]), batch_size=32, windows=32 * 60, advance=False)
expected = list(dataset)
stream = iter(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2))
for number, (theirs, ours) in enumerate(zip(stream, expected)):
    print(torch.equal(theirs["obs"], ours["obs"]), flush=True)
    if number == 20:
        stream._workers[0].kill()
"""


def test_a_killed_worker_is_an_error_and_spoils_no_batch(sample):
    done = python(KILLED, sample.path, check=False)
    assert done.returncode == 1 and "DataLoader worker" in done.stderr
    assert set(done.stdout.split()) == {"True"} and 20 < len(done.stdout.split()) < 60


def where_it_lies(items):
    batch = default_collate(items)
    values = batch["feature_values"]
    batch["was_shared"] = workers._slot_of(values.numpy(), values.data_ptr()) is not None
    return batch


@needs_fork
def test_a_worker_builds_its_batch_in_the_slot(samples):
    batches = DataLoader(samples, batch_size=16, num_workers=1, collate_fn=where_it_lies, drop_last=True)
    assert {batch["was_shared"] for batch in batches} == {True}


class Keeping(torch.utils.data.IterableDataset):
    """Sends each batch, and again after many others."""

    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        kept = []
        for first in range(0, 640, 16):
            batch = self.samples[first : first + 16]
            kept += [batch] if first % 160 == 0 else []
            yield batch
        yield from kept


@needs_fork
def test_a_slot_stays_while_the_worker_keeps_its_batch(samples):
    firsts = [*range(0, 640, 16), *range(0, 640, 160)]
    for first, batch in zip(firsts, DataLoader(Keeping(samples), batch_size=None, num_workers=1), strict=True):
        assert_same(batch, samples[first : first + 16])


@needs_fork
def test_batches_that_grow_go_on_coming_the_fast_way(samples):
    sizes = [16 + 8 * number for number in range(3 * workers.MOST_SLOTS)]
    loader = DataLoader(samples, batch_sampler=[list(range(n)) for n in sizes], num_workers=1, collate_fn=where_it_lies)
    for size, batch in zip(sizes, loader, strict=True):
        assert batch.pop("was_shared")
        assert_same(batch, samples[:size])


@needs_fork
def test_where_descriptors_cannot_be_sent_batches_come_through_the_pipe(samples, monkeypatch):
    monkeypatch.setattr(workers.system, "CAN_SEND_DESCRIPTORS", False)
    before = set(workers._received)
    check(list(DataLoader(samples, batch_size=64, num_workers=2, timeout=200)), samples, 64)
    assert set(workers._received) <= before
