"""Measure trajlake against its targets: python benchmarks/run.py DATA [GROUP ...] [--write]"""

import argparse
import importlib
import tempfile
from pathlib import Path

from measure import markdown
from pages import machine, write_section
from workspace import Workspace

GROUPS = ("tokenized", "ingesting", "querying", "scale")


def _headline(rows: list[list[str]]) -> str:
    """`tokenized` measures each kernel against the npz baseline."""
    parts = [
        f"{basis.split()[0]} windows a CPU second with {'Numba' if 'numba' in what else 'NumPy'} ({ratio} times)"
        for what, ratio, _, basis in rows
        if "npz per sample" in what
    ]
    return f"- Tokenized batches, against opening an npz file for each sample: {'; '.join(parts)}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real episodes")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--write", action="store_true", help="put the results into docs/performance.md")
    args = parser.parse_args()
    for group in args.groups or GROUPS:
        rows = []
        with tempfile.TemporaryDirectory() as scratch:
            for result in importlib.import_module(group).run(Workspace(args.data, Path(scratch))):
                rows.append(result.row())
                print(" | ".join(rows[-1]), flush=True)
        if args.write:
            write_section("docs/performance.md", group, markdown(["Measure", "Result", "Target", "Basis"], rows))
            if group == "tokenized":
                write_section("README.md", group, _headline(rows))
            write_section("docs/performance.md", "machine", machine("numpy", "pyarrow", "polars", "torch"))


if __name__ == "__main__":
    main()
