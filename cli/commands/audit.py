"""Find what will go wrong in training, with a remedy for each finding."""

import argparse

from ..arguments import add_view, applied, selected
from ..output import add_output, chosen_format, printable, wrapped, write

EXAMPLES = ("lake/", "lake/ --selection train --against held_out --tokenizer tokenizer.json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("--length", type=int, default=48, help="the window's length (default: 48)")
    parser.add_argument(
        "--against", metavar="NAME", help="the saved selection on the other side of a split; it gets the same view"
    )
    parser.add_argument("--tokenizer", metavar="FILE", help="also check this saved tokenizer on the episodes")
    add_output(parser)


def run(args: argparse.Namespace) -> None:
    from ...query import Lake

    lake, other = selected(args), None
    if args.against is not None:
        other = Lake(args.lake, args.against)
        for flag, value in args.calls:
            other = other if flag == "--where" else applied(other, flag, value)
    findings = lake.audit(length=args.length, against=other)
    if args.tokenizer:
        from ...loader import Tokenizer

        findings = findings.vstack(Tokenizer.load(args.tokenizer).audit(lake))
        findings = findings.sort("severity", descending=True, maintain_order=True)
    if chosen_format(args) != "table" or args.output:
        write(findings, args)
        return
    # Sentences do not fit a table's columns.
    for (severity, check, remedy), group in findings.group_by("severity", "check", "remedy", maintain_order=True):
        print(printable(f"{severity}: {check}"))
        for subject, finding in group.select("subject", "finding").iter_rows():
            print(wrapped(f"{subject}: {finding}", "  "))
        print(wrapped(f"-> {remedy}", "  "))
    if findings.is_empty():
        print("Nothing found.")
