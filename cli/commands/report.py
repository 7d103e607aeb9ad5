"""Write one HTML page about a lake, which works offline."""

import argparse

from ..arguments import add_names, add_selection, names, selected

EXAMPLES = ("lake/ -o report.html", "lake/ --selection best --color policy --within building climate -o report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("-o", "--output", metavar="FILE", default="report.html", help="default: report.html")
    parser.add_argument("--color", metavar="LABEL", help="the label to colour by")
    add_names(parser, "--within", "a panel and a Pareto front for each group of these labels")
    parser.add_argument("--episode", metavar="ID", help="the episode to draw over time (default: the first)")
    parser.add_argument("--length", type=int, default=48, help="the window's length, for the audit (default: 48)")


def run(args: argparse.Namespace) -> None:
    selected(args).report(
        args.output, color=args.color, within=names(args.within), episode=args.episode, length=args.length
    )
    print(f"Wrote {args.output}")
