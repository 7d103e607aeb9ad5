"""Write one HTML page about a lake, which works offline."""

import argparse

from ..arguments import add_names, add_view, names, selected

EXAMPLES = ("lake/ -o report.html", "lake/ --selection best --color policy --within building climate -o report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("-o", "--output", metavar="FILE", default="report.html", help="default: report.html")
    parser.add_argument("--color", metavar="LABEL", help="the label to colour by")
    add_names(
        parser,
        "--within",
        "a panel and a Pareto front for each group of these labels (default: what explains the returns)",
    )
    parser.add_argument("--baseline", metavar="VALUE", help="compare the other values of the colour's label with this")
    parser.add_argument("--episode", metavar="ID", help="the episode to draw over time (default: the first)")
    parser.add_argument("--length", type=int, default=48, help="the window's length, for the audit (default: 48)")


def run(args: argparse.Namespace) -> None:
    selected(args).report(
        args.output,
        color=args.color,
        within=names(args.within) or None,
        baseline=args.baseline,
        episode=args.episode,
        length=args.length,
    )
    print(f"Wrote {args.output}")
