"""Delete the files that removals and compactions have retired.

A Lake that was opened before they were retired must then be opened again.
"""

import argparse

from ...schema.sizes import size_text
from ..arguments import add_lake

EXAMPLES = ("lake/",)
add_arguments = add_lake


def run(args: argparse.Namespace) -> None:
    from ...ingest import vacuum

    print(f"Freed {size_text(vacuum(args.lake))}")
