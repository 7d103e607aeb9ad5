"""Exact statistics of each feature."""

import argparse

from ..arguments import add_view, names, selected
from ..output import add_output, write

EXAMPLES = ("lake/ --selection best", "lake/ --where \"climate = 'hot'\" --quantiles 0.05 0.5 0.95 -o stats.csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("--quantiles", metavar="Q", nargs="+", default=[], help="from 0 to 1; these read every step")
    add_output(parser)


def run(args: argparse.Namespace) -> None:
    write(selected(args).stats(quantiles=[float(text) for text in names(args.quantiles)]).table, args)
