"""Give episodes new labels, computed from their steps or their other columns."""

import argparse

from ..arguments import add_selection, pairs, selected

EXAMPLES = ('lake/ "month=FIRST(obs_month)" "outdoor=AVG(obs_outdoor_temperature)"',)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument(
        "labels",
        nargs="+",
        metavar="NAME=SQL",
        help="a name, and an aggregate of step columns or SQL over episode columns",
    )


def run(args: argparse.Namespace) -> None:
    from ...schema.errors import counted, listing

    labels = pairs(args.labels, "NAME=SQL, as in 'month=FIRST(obs_month)'")
    print(f"Labelled {counted(len(selected(args).add_labels(**labels)), 'episode')} with {listing(labels)}")
