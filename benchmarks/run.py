"""Measure trajlake against its targets: python benchmarks/run.py [GROUP ...] [--data FOLDER] [--write]"""

import argparse
import importlib
import tempfile
from pathlib import Path

from measure import markdown
from pages import machine, write_section
from workspace import Workspace

GROUPS = (
    "tokenized",
    "parallel",
    "feeding",
    "waiting",
    "ingesting",
    "reading",
    "logs",
    "querying",
    "views",
    "selections",
    "acting",
    "caching",
    "cameras",
    "scale",
    "storage",
)


def _headline(rows: list[list[str]]) -> str:
    """`tokenized` measures each kernel against the npz baseline."""
    found = {what: (ratio, basis.split()[0] if basis else "") for what, ratio, basis in rows}
    (looped, rate), (vectorised, _), (_, plain) = (
        found[f"Full batches ÷ npz {name}"]
        for name in ("per sample (numba)", "with vectorised returns (numba)", "per sample (numpy)")
    )
    return (
        f"- Tokenized batches: {rate} windows a CPU second with Numba, and {plain} without.\n"
        f"  The first is {looped} times a loader that opens an npz file for each sample and sums returns in a Python\n"
        f"  loop, and {vectorised} times one that sums them with NumPy."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder of real episodes (default: pieced together from the sample)"
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--write", action="store_true", help="put the results into docs/performance.md")
    args = parser.parse_args()
    for group in args.groups or GROUPS:
        rows = []
        with tempfile.TemporaryDirectory() as scratch:
            for result in importlib.import_module(group).run(Workspace(args.data, Path(scratch))):
                rows.append(result.row())
                print(result, flush=True)
        if args.write:
            write_section("docs/performance.md", group, markdown(["Measure", "Result", "Basis"], rows))
            if group == "tokenized":
                write_section("README.md", group, _headline(rows))
            write_section("docs/performance.md", "machine", machine("numpy", "pyarrow", "polars", "torch"))


if __name__ == "__main__":
    main()
