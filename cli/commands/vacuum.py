"""Delete the files that removals and compactions have retired, unless a saved selection holds them.

A Lake that was opened before they were retired must then be opened again.
"""

import argparse

from ..arguments import add_lake

EXAMPLES = ("lake/",)
add_arguments = add_lake


def run(args: argparse.Namespace) -> None:
    from ...ingest import vacuum
    from ...schema.format.files import at_latest
    from ...schema.format.history import load_manifest
    from ...schema.format.selections import held_bytes
    from ...schema.sizes import size_text
    from ...schema.storage import open_store

    print(f"Freed {size_text(vacuum(args.lake))}")
    store = open_store(args.lake)
    if held := at_latest(lambda: load_manifest(store), lambda manifest: held_bytes(store, manifest)):
        print(f"Saved selections hold {size_text(held)} more. To list or delete them: trajlake selections")
