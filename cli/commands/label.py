"""Give episodes new labels, computed from their steps."""

import argparse

from ..arguments import add_selection, selected

EXAMPLES = ("lake/ 'month=FIRST(obs_month)' 'outdoor=AVG(obs_outdoor_temperature)'",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("labels", nargs="+", metavar="NAME=SQL", help="a name, and an aggregate of step columns")


def run(args: argparse.Namespace) -> None:
    from ...schema.errors import counted, listing

    pairs = [text.partition("=") for text in args.labels]
    if not all(name and sql for name, _, sql in pairs):
        raise ValueError("Give each label as NAME=SQL, as in 'month=FIRST(obs_month)'.")
    labels = {name.strip(): sql for name, _, sql in pairs}
    print(f"Labelled {counted(len(selected(args).add_labels(**labels)), 'episode')} with {listing(labels)}")
