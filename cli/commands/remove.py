"""Take episodes out of a lake, in one commit."""

import argparse

from ..arguments import add_selection, selected

EXAMPLES = ("lake/ --where \"policy = 'random'\" --dry-run", "lake/ --where 'length < 10' --force")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--force", action="store_true", help="also take them out of saved selections")
    parser.add_argument("--dry-run", action="store_true", help="only count them")


def run(args: argparse.Namespace) -> None:
    from ...ingest import remove
    from ...schema.errors import counted

    if not (args.calls or args.selection):
        raise ValueError("Say which episodes to remove, with --where or --selection.")
    ids = selected(args).episodes()["episode_id"].to_list()
    if args.dry_run:
        print(f"Would remove {counted(len(ids), 'episode')}")
    else:
        print(
            f"Removed {counted(remove(args.lake, ids, force=args.force), 'episode')}. trajlake vacuum frees the space."
        )
