"""Take episodes out of a lake, or all that came from one file, in one commit."""

import argparse

from ..arguments import add_selection, selected

EXAMPLES = (
    "lake/ --where \"policy = 'random'\" --dry-run",
    'lake/ --where "length < 10" --force',
    "lake/ --source trends/bad.csv",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--source", metavar="FILE", help="this file's episodes, or its readings in a log")
    parser.add_argument("--force", action="store_true", help="also take them out of saved selections")
    parser.add_argument("--dry-run", action="store_true", help="only count them")


def run(args: argparse.Namespace) -> None:
    from ...ingest import remove
    from ...ingest.source_removal import remove_source
    from ...schema.errors import counted
    from ...schema.storage import open_store

    if bool(args.calls or args.selection) == bool(args.source):
        raise ValueError("Say what to remove: episodes, with --where or --selection; or else a file, with --source.")
    if args.source:
        is_log, count = remove_source(open_store(args.lake), args.source, force=args.force, dry_run=args.dry_run)
    else:
        ids, is_log = selected(args).episodes()["episode_id"].to_list(), False
        count = len(ids) if args.dry_run else remove(args.lake, ids, force=args.force)
    what = counted(count, "episode")
    what = f"the readings of {args.source}, on which {what} rested" if is_log else what
    print(f"Would remove {what}" if args.dry_run else f"Removed {what}. trajlake vacuum frees the space.")
