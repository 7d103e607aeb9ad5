"""Merge small files, and drop a log's masked readings. Ids, selections and running readers are not affected."""

import argparse

from ..arguments import add_lake

EXAMPLES = ("lake/",)
add_arguments = add_lake


def run(args: argparse.Namespace) -> None:
    from ...ingest import compact

    before, after = compact(args.lake)
    print(f"Step files: {before:,} before, {after:,} now. trajlake vacuum frees the space of the old ones.")
