"""Putting results into the docs."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[1]


def write_section(page: str, name: str, text: str) -> None:
    """Replace what stands between <!-- name --> and <!-- /name -->."""
    path = ROOT / page
    before, _, rest = path.read_text("utf-8").partition(f"<!-- {name} -->")
    after = rest.partition(f"<!-- /{name} -->")[2]
    if not after:
        raise SystemExit(f"{page} has no section {name!r}.")
    path.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}", "utf-8", newline="\n")


def machine(*packages: str) -> str:
    described = Path("/proc/cpuinfo").read_text() if os.path.exists("/proc/cpuinfo") else ""
    processor = next(iter(re.findall(r"model name\s*: (.*)", described)), platform.processor())
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"Measured on {os.cpu_count()} cores ({processor}), Python {platform.python_version()}, {versions}."
