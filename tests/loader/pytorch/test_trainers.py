"""Lightning, Accelerate and the Hugging Face Trainer themselves, on two CPU processes over loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import counting, free_port, isolated, lake_of, needs_fork

pytestmark = needs_fork  # For the workers of training.py.
EVERY = [[episode, start] for episode in range(4) for start in range(8)]  # Four batches of 4 on each of two ranks.


def train(name, folder):
    lake = lake_of(folder, *(counting(9, 10 * number) for number in range(4)))
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={free_port()}", Path(__file__).with_name("training.py"), name, lake.path, folder]
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        isolated(command), env=os.environ | quiet, cwd=folder, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def check(ranks, name, *resumed):
    """Each epoch gives every sample to one rank, in a new order, and a resumed run gives the rest of the whole one."""
    epochs = [
        [pair for rank in ranks for batch in rank[name]["batches"][n : n + 4] for pair in batch] for n in (0, 4, 8)
    ]
    assert all(sorted(epoch) == EVERY for epoch in epochs) and epochs[0] != epochs[1] != epochs[2]
    for rank in ranks:
        assert len(rank[name]["batches"]) == 12 and rank[name]["warnings"] == []
        for case, steps in resumed:
            assert rank[case] == {"batches": rank[name]["batches"][steps:], "warnings": []}, case


def pairs(ranks, name, first=0):
    """Of each step, over both ranks."""
    return [sorted(a + b) for a, b in zip(*(rank[name]["batches"][first:] for rank in ranks), strict=True)]


def test_lightning(tmp_path):
    ranks = train("lightning", tmp_path)
    check(ranks, "samples", ("samples resumed", 4))
    check(ranks, "stream", ("stream resumed", 6), ("stream resumed at an epoch", 4), ("stream in workers", 0))
    check(ranks, "stream", ("plain loader resumed at 4", 4), ("plain loader resumed at 7", 7))
    check(ranks, "stream", ("plain loader resumed at an epoch", 8), ("stateful", 0), ("stateful resumed", 4))
    assert pairs(ranks, "single windows resumed") == pairs(ranks, "stream", 7)


@pytest.mark.parametrize("trainer", ["accelerate", "transformers"])
def test_hugging_face(tmp_path, trainer):
    ranks = train(trainer, tmp_path)
    check(ranks, "samples", ("samples resumed", 6))
    check(ranks, "stream", ("stream resumed", 6))
    if trainer == "accelerate":
        for name in ("stream not dispatched", "stream in spawned workers", "stream of batches", "stream unprepared"):
            check(ranks, name)
        check(ranks, "stream", ("restored", 5))
        for rank in ranks:
            whole = rank["stream"]["batches"]
            assert rank["left early"]["batches"] == whole[::4] and rank["validation"]["batches"] == whole[:4] * 3
            assert "sharing it twice" in rank["shared twice"]
        assert "reads ahead" in ranks[0]["saved midway"]
        for name in ("transitions", "mix", "buffer mix"):
            assert sorted(ranks[0][name][0]) != sorted(ranks[1][name][0])
            assert all(rank[name][0] != rank[name][1] == rank[name][2] for rank in ranks)
