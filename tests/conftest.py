import ctypes
import gc
import importlib
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from trajlake.cli import SAMPLE
from trajlake.ingest import ingest
from trajlake.query import Lake

from support import IS_WINDOWS, LABELS, ROOT, needs_fork, shared

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("few", settings.get_profile("quick"), max_examples=8)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption("--windows-files", action="store_true", help="on Linux: no renaming or deleting of open files")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore Ctrl-C.
    if IS_WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version"):
        importlib.import_module("wine.sitecustomize")
        customise_children("wine")
    if config.getoption("--windows-files"):
        from windows_files import open_files

        open_files.impose(setattr)
        customise_children("windows_files")


def customise_children(folder):
    """Python runs that folder's sitecustomize.py as it starts."""
    paths = [str(ROOT / "tests" / folder), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def pytest_collection_finish():
    gc.freeze()  # Each full collection would otherwise walk through all of torch and the other libraries.


def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("context") == "fork":
            item.add_marker(needs_fork)


@pytest.fixture
def windows_files(monkeypatch):
    """An open or mapped file can be neither renamed nor deleted, and nobody waits for it."""
    if sys.platform == "darwin":
        pytest.skip("macOS cannot tell whether a file is open")
    if sys.platform == "linux":
        from windows_files import open_files

        open_files.impose(monkeypatch.setattr)
    monkeypatch.setattr("trajlake.schema.patience.PATIENCE_SECONDS", 0)


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    os.environ["TRAJLAKE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder of the test's own."""
    monkeypatch.setenv("TRAJLAKE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "lake"
    ingest(SAMPLE, path, labels=LABELS)
    return Lake(path)


@pytest.fixture(scope="session")
def hvac(tmp_path_factory):
    path = tmp_path_factory.mktemp("hvac") / "lake"
    ingest(shared("data/hvac"), path, labels=LABELS)
    return Lake(path)
