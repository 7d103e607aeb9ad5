"""Exact statistics of each feature."""

import argparse

from ..arguments import add_names, add_view, columns, names, selected
from ..output import add_output, write

EXAMPLES = ("lake/ --selection best", "lake/ --where \"climate = 'hot'\" --quantiles 0.05 0.5 0.95 -o stats.csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("--quantiles", metavar="Q", nargs="+", default=[], help="from 0 to 1; these read every step")
    add_names(parser, "--by", "for each group of these columns")
    add_output(parser)


def run(args: argparse.Namespace) -> None:
    lake, quantiles = selected(args), [float(text) for text in names(args.quantiles)]
    write(lake.stats(quantiles=quantiles, by=columns(args.by, lake)).table, args)
