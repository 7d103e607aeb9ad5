"""A recorder that nobody closes."""

import _thread
import errno
import time

import gymnasium as gym
import pytest

from trajlake.ingest import Writer, record_env
from trajlake.query import Lake
from trajlake.schema.format.segments import SegmentPool

from support import needs_fork, python

PROGRAM = """
import multiprocessing, os, signal, sys, time
import gymnasium as gym
from trajlake.ingest import record_env

def play(seconds=600):
    env = record_env(gym.make("Pendulum-v1", max_episode_steps=3), sys.argv[1], commit_seconds=seconds)
    for _ in range(10):
        env.reset()
        for _ in range(3):
            env.step([0.0])
"""
ENDINGS = {
    "exit": "play()",
    "exception": "play(); 1 / 0",
    "child": "child = multiprocessing.get_context('fork').Process(target=play); child.start(); child.join()",
    "fork that exits": "play(); os.wait() if os.fork() else sys.exit()",
}


@pytest.mark.parametrize("ending", [pytest.param(e, marks=[needs_fork] * ("fork" in ENDINGS[e])) for e in ENDINGS])
def test_every_finished_episode_is_kept_once_however_the_program_ends(tmp_path, ending):
    done = python(PROGRAM + ENDINGS[ending], tmp_path, check=False)
    assert Lake(tmp_path).episodes()["length"].to_list() == [3] * 10
    assert done.stderr.count("Traceback") == (ending == "exception")


def play(env, episodes):
    for _ in range(episodes):
        env.reset()
        env.step([0.0])


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def recorded(folder, seconds):
    return record_env(gym.make("Pendulum-v1", max_episode_steps=1), folder, commit_seconds=seconds)


def test_an_idle_recorder_commits_by_itself(tmp_path):
    with recorded(tmp_path, 0.3) as env:
        play(env, 10)
        wait_for(lambda: len(Lake(tmp_path)) == 10)


def test_ctrl_c_in_the_middle_of_a_write_loses_nothing(tmp_path, monkeypatch):
    append = SegmentPool.append

    def interrupted(pool, *blocks):
        _thread.interrupt_main()
        append(pool, *blocks)

    with pytest.raises(KeyboardInterrupt), recorded(tmp_path, 600) as env:
        play(env, 5)
        monkeypatch.setattr(SegmentPool, "append", interrupted)
        play(env, 1)
    assert len(Lake(tmp_path)) == 6


def test_a_commit_that_failed_while_idle_is_raised_by_the_next_call(tmp_path, monkeypatch):
    env, attempts = recorded(tmp_path, 600), []
    play(env, 2)

    def full(*_):
        attempts.append(1)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Writer, "_commit_staged", full)
    env.recorder._writer._due = time.monotonic() + 1
    play(env, 1)
    wait_for(lambda: attempts)
    with pytest.raises(OSError, match="No space"):
        env.close()
