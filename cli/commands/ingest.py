"""Add trajectory files to a lake.

Good files are always committed; bad ones are listed with their cause. Where a file can be read in several ways, a
terminal is asked; elsewhere the answers are printed as flags.
"""

import argparse
import contextlib
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..arguments import add_names, names
from ..asking import Dialogue
from ..output import printable

EXAMPLES = (
    'runs/ --into lake/ --labels "{building}/{climate}/{policy}/*" --partition-by building',
    "data.npz --into lake/ --key obs=s --key action=a --key reward=r --dry-run",
    "s3://bucket/runs --into s3://bucket/lake --ray auto",
)


def _pair(form: str) -> Callable[[str], tuple[str, str]]:
    def split(text: str) -> tuple[str, str]:
        # A column's name, which may hold an equals sign, stands after a field but before a number or a rule.
        left, equals, right = text.partition("=") if form.startswith("FIELD") else text.rpartition("=")
        if not (left and equals and (right or form.startswith("FIELD"))):
            raise argparse.ArgumentTypeError(f"{text!r} is not {form}")
        return left, right

    return split


def _switch(parser: argparse.ArgumentParser, flag: str, help: str) -> None:
    """With a hidden --no- form, which overrides a recipe."""
    action = parser.add_argument(flag, action="store_const", const=True, help=help)
    parser.add_argument(f"--no-{flag[2:]}", dest=action.dest, action="store_const", const=False, help=argparse.SUPPRESS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", help="files, folders, globs or URLs")
    parser.add_argument("--into", required=True, metavar="LAKE", help="the lake, which is made if need be")
    parser.add_argument("--labels", metavar="PATTERN", help="take labels from the path below the source folder")
    add_names(parser, "--partition-by", "labels to partition a new lake by")
    parser.add_argument("--recipe", metavar="FILE", help="take options from a TOML file; flags override it")
    _switch(parser, "--dry-run", "check the files, and show the plan, the questions and a recipe; write nothing")
    _switch(parser, "--skip-bad", "exit with 0 even if some files are rejected")
    _switch(parser, "--replace", "read known files again, and swap in what differs")
    _switch(parser, "--force", "let a log go on without readings that the lake lacks and you cannot give again")
    _switch(parser, "--rescan", "read known files again, and add episodes that are missing")
    parser.add_argument("--workers", type=int, metavar="N", help="tasks at once (default: all cores)")
    parser.add_argument("--ray", metavar="ADDRESS", help="read the files on this Ray cluster")
    reading = parser.add_argument_group("where a file is ambiguous")
    reading.add_argument(
        "--key",
        "--keys",
        type=_pair("FIELD=NAME, as in obs=s"),
        action="append",
        default=[],
        metavar="FIELD=NAME",
        help="the file's name for obs, action, reward, terminated, episode_id, ...; or extra=NAME, ignore=NAME",
    )
    reading.add_argument("--format", help="npz, hdf5, csv, ...; or which rows are steps: flat, ogbench or autoreset")
    reading.add_argument("--time-axis", type=int, choices=(0, 1), help="0 for [T, N] batches, 1 for [N, T]")
    reading.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark of CSV files")
    reading.add_argument("--encoding", metavar="NAME", help="of text files, such as cp1251 or shift_jis")
    reading.add_argument(
        "--action-row",
        choices=("same", "next"),
        help="whether an observation's action and reward lie in its own row or the next",
    )
    reading.add_argument(
        "--value",
        "--values",
        type=_pair("WORD=NUMBER, as in Occ=1 or -999=none"),
        action="append",
        default=[],
        metavar="WORD=NUMBER",
        help="what a word or sentinel stands for; none is a sensor gap",
    )
    reading.add_argument(
        "--rule",
        type=_pair("RULE=VALUE, as in padding=true"),
        action="append",
        default=[],
        metavar="RULE=VALUE",
        help="a finer rule of the plan, as a question or --dry-run gives it",
    )
    # Otherwise argparse takes the -999=none of `--value -999=none` for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    clocks = parser.add_argument_group("clocks and logs")
    clocks.add_argument("--timezone", metavar="ZONE", help="of local times, such as America/Chicago")
    order = clocks.add_mutually_exclusive_group()
    order.add_argument("--day-first", action="store_const", const=True, help="01/02 is 1 February")
    order.add_argument("--month-first", dest="day_first", action="store_const", const=False, help="01/02 is 2 January")
    clocks.add_argument("--max-gap", metavar="DURATION", help="a longer jump of the clock ends an episode")
    clocks.add_argument(
        "--every", metavar="DURATION", help="read the files as one log, with a row this often, as in 15m"
    )
    clocks.add_argument(
        "--hold", action="append", default=[], metavar="[GLOB=]DURATION", help="an older reading is missing"
    )
    clocks.add_argument(
        "--how",
        type=_pair('GLOB=RULE, as in "meter*=difference"'),
        action="append",
        default=[],
        metavar="GLOB=RULE",
        help="last, mean, sum, angle, difference or change",
    )
    limits = parser.add_argument_group("limits on one file")
    limits.add_argument("--max-bytes", metavar="SIZE", help="decoded size (default: 32GiB)")
    limits.add_argument("--max-features", type=int, metavar="N", help="features (default: 10000)")
    limits.add_argument("--max-nesting", type=int, metavar="N", help="levels of nesting (default: 16)")
    limits.add_argument("--max-rows", type=int, metavar="N", help="rows of a log (default: 5000000)")


def _arguments(args: argparse.Namespace) -> dict[str, Any]:
    """As `ingest` takes them."""
    from ...schema.sizes import parse_size

    keys: dict[str, list[str]] = {}
    for role, name in args.key:
        keys.setdefault(role, []).extend([name] if name else [])
    limits = {
        "decoded_bytes": args.max_bytes and parse_size("--max-bytes", args.max_bytes),
        "features": args.max_features,
        "nesting": args.max_nesting,
        "rows": args.max_rows,
    }
    holds = {glob or "*": text for glob, _, text in (hold.rpartition("=") for hold in args.hold)}
    return vars(args) | {
        "partition_by": names(args.partition_by),
        "keys": {role: given[0] if len(given) == 1 else given for role, given in keys.items()},
        "limits": {name: value for name, value in limits.items() if value is not None},
        "values": dict(args.value),
        "hold": holds["*"] if list(holds) == ["*"] else holds or None,
        "how": dict(args.how),
        "rules": dict(args.rule),
    }


def run(args: argparse.Namespace) -> None:
    from ...ingest import RayExecutor
    from ...ingest.options import Options
    from ...ingest.run import ingest_with
    from ...schema import DataError

    options, dialogue = Options.of(_arguments(args)), Dialogue()
    if not (args.sources or options.replace):
        raise ValueError("Name the files to ingest, as in: trajlake ingest runs/ --into lake/")
    with RayExecutor(args.ray) if args.ray else contextlib.nullcontext() as executor:
        while True:
            try:
                report = ingest_with(args.sources, args.into, options, executor)
                break
            except DataError as error:
                if not error.report:
                    raise
                # What went in is told before the questions. A dry run tells its plan once, after them.
                if not options.dry_run:
                    _show(error.report)
                if (answered := dialogue.answered(options, error.report, is_of_lake=not args.sources)) is None:
                    if options.dry_run:
                        _show(error.report)
                    dialogue.advise(error.report)
                    raise
                options = answered
    _show(report, has_failed=False)
    asked = {path for question in report.questions for path in question.files}
    lines = [f"{path}: {cause}" for path, cause in report.rejected if path not in asked]
    for line in "\n".join([*lines, *(question.with_files() for question in report.questions)]).splitlines():
        print(printable(line), file=sys.stderr)
    dialogue.advise(report)


def _show(report: Any, *, has_failed: bool = True) -> None:
    if not has_failed or report.files or report.known or (report.dry_run and report.recipe):
        print(*map(printable, str(replace(report, warnings=[])).splitlines()), sep="\n", flush=True)
    for text in report.warnings:
        print(printable(f"trajlake: warning: {text}"), file=sys.stderr)
