"""Query the tables `episodes` and `steps`."""

import argparse

from ..arguments import add_view, selected
from ..output import add_output, write

EXAMPLES = (
    'lake/ "SELECT policy, AVG(return_energy) FROM episodes GROUP BY policy"',
    'lake/ "SELECT climate, MAX(obs_outdoor_temperature) FROM steps JOIN episodes USING (episode_id) GROUP BY climate"',
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("query", help="SQL, in polars' dialect")
    add_output(parser)


def run(args: argparse.Namespace) -> None:
    write(selected(args).sql(args.query), args)
