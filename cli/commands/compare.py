"""Compare each policy's mean returns with a baseline's.

Only groups of --within that hold both count. low and high are a 95% t interval of the difference.
"""

import argparse

from ..arguments import add_names, add_view, columns, selected
from ..output import add_output, write

EXAMPLES = (
    "lake/ --baseline rule_based --within building climate",
    'lake/ controller --baseline pid --with-labels "month=FIRST(obs_month)" --within month',
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("label", nargs="?", default="policy", help="the label to compare by (default: policy)")
    parser.add_argument("--baseline", required=True, metavar="VALUE", help="the value that the others are held against")
    add_names(parser, "--within", "compare within each group of these columns")
    add_output(parser)


def run(args: argparse.Namespace) -> None:
    lake = selected(args)
    write(lake.compare(args.label, baseline=args.baseline, within=columns(args.within, lake)), args)
