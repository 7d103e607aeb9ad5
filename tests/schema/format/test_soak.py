import shutil
import subprocess
import sys

import pytest

from support import ROOT, isolated


@pytest.mark.parametrize(("local", "s3"), [(12, 0), (0, 4)])
def test_a_short_soak(local, s3):
    if s3 and not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not on PATH")
    command = [sys.executable, ROOT / "benchmarks/soak.py", "--local", str(local), "--s3", str(s3)]
    done = subprocess.run(isolated(command), capture_output=True, text=True)
    assert done.returncode == 0 and f"| {local + s3} |" in done.stdout, done.stderr
