"""Storage that misbehaves, and writers that get in each other's way."""

import errno
import os
import time

import pytest

from trajlake.ingest import Writer, compact, ingest, remove, vacuum, verify
from trajlake.query import Lake, labels
from trajlake.schema import DataError
from trajlake.schema.format import staging, summaries
from trajlake.schema.storage import LocalStore

from reading import assert_tidy, lengths
from support import episode, files_in, save


def committed(path, *steps):
    with Writer(path) as writer:
        for count in steps:
            writer.add(episode(count))
            writer.commit()


def before_first(monkeypatch, owner, name, action):
    """Run `action` just before the next call of `owner.name`."""
    call = getattr(owner, name)

    def interrupted(*args, **options):
        monkeypatch.setattr(owner, name, call)
        action()
        return call(*args, **options)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize("code", [errno.EEXIST, errno.EIO])
def test_a_link_that_reports_a_fault_though_it_was_made_commits_once(tmp_path, monkeypatch, code):
    link = os.link

    def as_on_nfs(source, target):
        link(source, target)
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", as_on_nfs)
    committed(tmp_path, 5, 6)
    assert lengths(Lake(tmp_path)) == [5, 6]
    assert_tidy(tmp_path)


def test_whenever_the_disk_fills_the_caller_learns_whether_the_episode_landed(tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr("trajlake.schema.format.transaction.BACKLOG", 1)
    outcomes = []
    while "clean" not in outcomes:
        path, calls = tmp_path / str(len(outcomes)), []
        committed(path, 5)

        def failing(call, calls=calls):
            def fail_from_now_on(*args, **options):
                calls.append(call)
                if len(calls) > len(outcomes):
                    raise OSError(errno.ENOSPC, "No space left on device")
                return call(*args, **options)

            return fail_from_now_on

        recwarn.clear()
        with monkeypatch.context() as patch:
            for name in ("fsync", "link", "rename", "replace"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                committed(path, 6)
                outcomes.append("warned" if any("landed" in str(w.message) for w in recwarn) else "clean")
            except OSError:
                outcomes.append("raised")
        assert lengths(Lake(path)) == ([5] if outcomes[-1] == "raised" else [5, 6])
        vacuum(path)
        assert_tidy(path)
    assert outcomes.count("raised") > 4 and outcomes.count("warned") > 4


@pytest.mark.parametrize("job", ["add", "remove", "label", "replace", "open"])
def test_work_begins_again_after_a_compaction_and_vacuum(tmp_path, monkeypatch, job):
    path = tmp_path / "lake"
    for steps in (5, 6):
        save(tmp_path / f"in/{steps}.npz", steps, rewards=None)
        ingest(tmp_path / "in", path)
    lake, writer = Lake(path), Writer(path)
    writer.add(episode(7))
    committed(path, 8)
    save(tmp_path / "in/5.npz", 9, rewards=None)
    before_first(
        monkeypatch, labels if job == "label" else summaries, "read_table", lambda: (compact(path), vacuum(path))
    )
    act, expected = {
        "add": (writer.commit, [5, 6, 7, 8]),
        "remove": (lambda: remove(path, lake.filter("length = 5").episodes()["episode_id"]), [6, 8]),
        "label": (lambda: lake.add_labels(n="COUNT(step)"), [5, 6, 8]),
        "replace": (lambda: ingest(tmp_path / "in", path, replace=True), [6, 8, 9]),
        "open": (lambda: Lake(path), [5, 6, 8]),
    }[job]
    act()
    assert len(files_in(path / "steps")) <= 2 and sorted(lengths(Lake(path))) == expected
    writer.close()
    assert verify(path) == []


def test_a_file_that_is_really_missing_is_an_error_and_no_reason_to_begin_again(tmp_path):
    committed(tmp_path, 5)
    next((tmp_path / "episodes").iterdir()).unlink()
    with pytest.raises(DataError, match="is missing"):
        Lake(tmp_path)


@pytest.mark.parametrize(("moment", "expected"), [("exists", [5]), ("create", [5]), ("move", [5, 6])])
def test_a_live_writer_that_is_taken_for_dead_never_harms_the_lake(tmp_path, monkeypatch, moment, expected):
    committed(tmp_path, 5)
    monkeypatch.setattr(staging, "lock", lambda _: None)  # Locks that hold nothing.
    try:
        with Writer(tmp_path) as writer:
            writer.add(episode(6))
            before_first(monkeypatch, LocalStore, moment, lambda: vacuum(tmp_path))
    except DataError:
        assert expected == [5]
    assert lengths(Lake(tmp_path)) == expected
    assert_tidy(tmp_path)


def test_a_namesake_on_another_machine_is_left_alone_until_a_week_of_silence(tmp_path, monkeypatch):
    committed(path := tmp_path / "lake", 5)
    with monkeypatch.context() as patch:
        patch.setattr(staging, "boot_id", lambda: "another kernel, whose locks do not reach this one")
        patch.setattr(staging, "lock", lambda _: None)
        writer = Writer(path)
    writer.add(episode(6))
    writer._pool.finish()
    staged = files_in(path / "_meta/staging")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 30 * 86400)  # This machine's clock is wrong.
        vacuum(path)
    assert len(staged) == 5 and files_in(path / "_meta/staging") == staged
    writer._transaction._lease._file.close()
    for name in staged:
        os.utime(path / "_meta/staging" / name, (0, time.time() - 8 * 86400))
    vacuum(path)
    assert_tidy(path)


def test_a_lease_that_is_cleared_before_it_is_locked_is_taken_again(tmp_path, monkeypatch):
    committed(tmp_path, 5)
    before_first(monkeypatch, staging, "lock", lambda: vacuum(tmp_path))
    writer = Writer(tmp_path)
    writer.add(episode(6))
    writer._pool.finish()
    writer._transaction._lease._file.close()  # As when its process is killed.
    vacuum(tmp_path)
    assert_tidy(tmp_path)
