"""Each system's branch of system.py, on every system as far as it can be simulated."""

import errno
import ntpath
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from trajlake.schema import shell, system

from support import shell_words

WORDS = ["obs=Zone Temp", "a,b", "-999=none", "x&y|z<1>^2", "it's", 'Duct ("WC)', "RH %", "obs=Zone$20Temp$2dSP", "°C"]


@pytest.fixture
def pretend(monkeypatch):
    def be(platform, **modules):
        for name, module in {"sys": SimpleNamespace(platform=platform), **modules}.items():
            monkeypatch.setattr(system, name, module, raising=False)

    return be


@pytest.fixture
def windows_paths(pretend):
    pretend("win32", os=SimpleNamespace(path=ntpath, sep="\\"))


@pytest.mark.parametrize(("has_full_sync", "expected"), [(True, [51]), (False, [51, "fsync"])])
def test_macos_flushes_the_drive_s_cache_where_it_can(pretend, has_full_sync, expected):
    calls = []

    def control(_, command):
        calls.append(command)
        if not has_full_sync:
            raise OSError(errno.ENOTSUP, "as on a network drive")

    fcntl = SimpleNamespace(F_FULLFSYNC=51, fcntl=control)
    pretend("darwin", fcntl=fcntl, os=SimpleNamespace(fsync=lambda _: calls.append("fsync")))
    system.flush(3)
    assert calls == expected


@pytest.mark.parametrize(
    ("platform", "folder"), [("linux", "~/.cache"), ("darwin", "~/Library/Caches"), ("win32", "C:/Users/a/Local")]
)
def test_the_cache_lies_where_the_system_keeps_caches(pretend, monkeypatch, platform, folder):
    pretend(platform)
    monkeypatch.setenv("LOCALAPPDATA", "C:/Users/a/Local")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert system.user_cache_folder() == Path(folder)


@pytest.mark.usefixtures("windows_paths")
def test_drives_shares_and_long_paths():
    assert system.split_root(r"C:\runs\a.csv") == ("C:/", "runs/a.csv")
    assert system.split_root(r"\\server\share\runs\a.csv") == ("//server/share/", "runs/a.csv")
    urls = [("", "/C:/my runs"), ("localhost", "/C:/a"), ("C:", "/a"), ("server", "/share/a")]
    assert [system.path_of_url(*url) for url in urls] == ["C:/my runs", "C:/a", "C:/a", "//server/share/a"]
    long = "n" * 250
    assert system.reachable(r"C:\a") == r"C:\a"
    assert system.reachable(f"C:/a/{long}") == system.reachable(rf"\\?\C:\a\{long}") == rf"\\?\C:\a\{long}"
    assert system.reachable(rf"\\server\share\{long}") == rf"\\?\UNC\server\share\{long}"


def test_a_process_is_alive_until_it_ends_and_asking_does_not_harm_it():
    with subprocess.Popen([sys.executable, "-Sc", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as child:
        assert system.is_alive(child.pid)
    assert child.returncode == 0 and not system.is_alive(child.pid)


def test_a_lock_keeps_out_another_opening_and_bytes_stay_bytes(tmp_path):
    ours, theirs = (system.open_to_update(tmp_path / "lock") for _ in range(2))
    system.lock(ours)
    system.write_at(ours, b"a\r\n\x1a\n", 0)
    assert system.read_at(ours, 9, 1) == b"\r\n\x1a\n" and not system.lock_if_free(theirs)
    system.unlock(ours)
    assert system.lock_if_free(theirs)
    os.close(ours), os.close(theirs)


def test_flushing_leaves_a_file_that_ends_in_ctrl_z_whole(tmp_path):
    (tmp_path / "file").write_bytes(b"a\n\x1a")
    system.flush_path(tmp_path / "file"), system.flush_path(tmp_path)
    assert (tmp_path / "file").read_bytes() == b"a\n\x1a"


def test_this_system_s_shell_passes_on_what_was_quoted_for_it():
    words = [*WORDS, "", "C:\\my runs\\"]
    assert shell_words(shell.command_line(words)) == words


def test_flags_for_windows_are_in_the_quotes_that_cmd_and_powershell_share(monkeypatch):
    monkeypatch.setattr(system, "IS_WINDOWS_SHELL", True)
    line = shell.command_line(["--key", "obs=Zone Temp", "--every", "15m", "obs=Zone$20Temp,x", 'a "b"'])
    assert line == '--key "obs=Zone Temp" --every 15m obs"=Zone$"20Temp",x" "a ""b"""'
    assert [shell.as_meant(word) for word in ("'{site}/*'", "'a' = 'b'")] == ["{site}/*", "'a' = 'b'"]
