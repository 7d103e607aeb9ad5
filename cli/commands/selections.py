"""List the saved selections of a lake, or delete one.

`bytes` is what a selection keeps from a vacuum: its own files, and those that have left the lake.
"""

import argparse
import sys

from ..arguments import add_lake
from ..output import add_output, write

EXAMPLES = ("lake/", "lake/ --delete best")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_lake(parser)
    parser.add_argument("--delete", metavar="NAME", help="delete this selection; a vacuum then frees its space")
    add_output(parser)


def run(args: argparse.Namespace) -> None:
    import polars as pl

    from ...query import Lake
    from ...query.lake import selection_of
    from ...schema.format.selections import entries_of, held_bytes

    lake = Lake(args.lake)
    if args.delete is not None:
        lake.delete_selection(args.delete)
        print(f"Deleted {args.delete!r}. To free its space: trajlake vacuum", file=sys.stderr)
        return
    snapshot, rows = selection_of(lake).snapshot, []
    for name in lake.selections:
        saved = Lake(args.lake, name)
        size = held_bytes(snapshot.store, snapshot.manifest, entries_of(snapshot.manifest, name))
        rows.append((name, len(saved), saved.episodes()["length"].sum(), size, ".".join(saved.view)))
    columns = {"name": pl.String, "episodes": pl.Int64, "steps": pl.Int64, "bytes": pl.Int64, "view": pl.String}
    write(pl.DataFrame(rows, columns, orient="row"), args)
