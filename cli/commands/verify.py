"""Check every file against its recorded hash."""

import argparse

from ..arguments import add_lake

EXAMPLES = ("lake/", "lake/ --drop-damaged")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_lake(parser)
    parser.add_argument("--selection", metavar="NAME", help="only the files of this saved selection")
    parser.add_argument(
        "--drop-damaged", action="store_true", help="take the episodes of damaged files out of the lake"
    )


def run(args: argparse.Namespace) -> int:
    from ...ingest import verify

    faults = verify(args.lake, selection=args.selection, drop_damaged=args.drop_damaged)
    for path, cause in faults:
        print(f"{path} {cause}")
    if not faults:
        print("Every file matches its recorded hash.")
    elif args.drop_damaged:
        print("Their episodes are out of the lake. To bring them back: trajlake ingest SOURCES --into LAKE --rescan")
    else:
        print("Restore these damaged files from a copy. Or pass --drop-damaged, then ingest again with --rescan.")
    return int(bool(faults) and not args.drop_damaged)
