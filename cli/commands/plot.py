"""Write an HTML page with trend lines, which works offline."""

import argparse

from ..arguments import add_names, add_view, names, selected, split_columns

EXAMPLES = ("lake/", 'lake/ "*temperature" action_valve --where "start_time >= \'2031-01-01\'" -o january.html')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("names", metavar="COLUMN", nargs="*", help="step columns or globs (default: all that fit)")
    add_names(parser, "--columns", "the same, as a flag")
    add_names(parser, "--episodes", "the ids of the episodes to draw (default: a whole log, or the first few)")
    parser.add_argument("-o", "--output", metavar="FILE", default="plot.html", help="default: plot.html")


def run(args: argparse.Namespace) -> None:
    from ...schema.storage.local import replacing

    lake = selected(args)
    known = [name for layout in lake.layouts.values() for field in layout.fields for name in (field.name, field.key)]
    figure = lake.plot(split_columns([*args.names, *args.columns], known) or None, names(args.episodes) or None)
    with replacing(args.output) as draft:
        draft.write_text(figure.to_html(config={"displaylogo": False}), encoding="utf-8")
    print(f"Wrote {args.output}")
