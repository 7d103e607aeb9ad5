"""The cases that need real servers run in a process of their own, which can be cut off from every network."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import IS_WINDOWS, ROOT, isolated

pytestmark = pytest.mark.skipif(IS_WINDOWS, reason="the servers are ended by their process group, which Windows lacks")


def run_cases(name, **variables):
    kept = {
        key: value
        for key, value in os.environ.items()
        if not key.upper().startswith(("AWS_", "RAY_", "PYTEST_")) and "proxy" not in key.lower()
    }
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name(name),
    ]
    # Its own group, so that its servers end with it even if it hangs. A file, since they would hold a pipe open.
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            isolated(command), env=kept | variables, cwd=ROOT, stdout=log, stderr=log, process_group=0
        )
        try:
            process.wait(400)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            print(output := log.read())
    assert process.returncode == 0 and " passed" in output


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS (weed) is not on PATH")
def test_object_storage():
    run_cases("s3_cases.py")


def test_ray():
    # The first keeps Ray on loopback.
    run_cases("ray_cases.py", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
