"""Arguments that several commands share."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..query import Lake


def add_lake(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lake", help="the lake's folder or URL")


def add_selection(parser: argparse.ArgumentParser) -> None:
    add_lake(parser)
    add_narrowing(parser)


def add_narrowing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--selection", metavar="NAME", help="only the episodes of this saved selection")
    parser.add_argument(
        "--where", metavar="SQL", action="append", default=[], help="only the episodes that meet this condition"
    )


def add_names(parser: argparse.ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(flag, metavar="NAME", nargs="+", action="extend", default=[], help=help)


def names(given: list[str]) -> list[str]:
    """Names may be given apart, or joined by commas."""
    return [name.strip() for text in given for name in text.split(",") if name.strip()]


def selected(args: argparse.Namespace) -> "Lake":
    from ..query import Lake

    lake = Lake(args.lake, selection=args.selection)
    for condition in args.where:
        lake = lake.filter(condition)
    return lake
