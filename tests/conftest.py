import os
import runpy

import pytest
from hypothesis import HealthCheck, settings

from trajlake.cli import SAMPLE
from trajlake.ingest import ingest
from trajlake.query import Lake

from support import LABELS, ROOT, shared, windows_files

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("few", settings.get_profile("quick"), max_examples=8)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption("--windows-files", action="store_true", help="on Linux: no renaming or deleting of open files")


def pytest_configure(config):
    if config.getoption("--windows-files"):
        os.environ["PYTHONPATH"] = windows_files()
        runpy.run_path(str(ROOT / "tests/windows_files/sitecustomize.py"))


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
