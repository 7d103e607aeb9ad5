"""Add trajectory files to a lake.

Formats and keys are detected. Good files are always committed; bad ones are listed with their cause.
"""

import argparse
import contextlib
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from ..arguments import add_names, names
from ..output import printable

EXAMPLES = (
    "runs/ --into lake/ --labels '{building}/{climate}/{policy}/*' --partition-by building",
    "data.npz --into lake/ --key obs=s --key action=a --key reward=r --dry-run",
    "s3://bucket/runs --into s3://bucket/lake --ray auto",
)


def _pair(form: str) -> Callable[[str], tuple[str, str]]:
    def split(text: str) -> tuple[str, str]:
        # A column's name, which may hold an equals sign, stands after a field but before a number or a rule.
        left, equals, right = text.partition("=") if form.startswith("FIELD") else text.rpartition("=")
        if not (left and equals and right):
            raise argparse.ArgumentTypeError(f"{text!r} is not {form}")
        return left, right

    return split


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 64G")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", help="files, folders, globs or URLs")
    parser.add_argument("--into", required=True, metavar="LAKE", help="the lake, which is made if need be")
    parser.add_argument("--labels", metavar="PATTERN", help="take labels from the path below the source folder")
    add_names(parser, "--partition-by", "labels to partition a new lake by")
    parser.add_argument("--recipe", metavar="FILE", help="take options from a TOML file; flags override it")
    parser.add_argument(
        "--dry-run", action="store_true", help="check the files and show how they are read; write nothing"
    )
    parser.add_argument("--skip-bad", action="store_true", help="exit with 0 even if some files are rejected")
    parser.add_argument(
        "--replace", action="store_true", help="read again the files that changed, or whose options did"
    )
    parser.add_argument("--force", action="store_true", help="let --replace take episodes out of saved selections")
    parser.add_argument(
        "--rescan", action="store_true", help="read known files again, and add episodes that are missing"
    )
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
        help="the file's name for obs, action, reward, next_obs, terminated, episode_id, ...; or ignore=NAME",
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
        type=_pair("GLOB=RULE, as in 'meter*=difference'"),
        action="append",
        default=[],
        metavar="GLOB=RULE",
        help="last, mean or difference",
    )
    limits = parser.add_argument_group("limits on one file")
    limits.add_argument("--max-bytes", type=_size, metavar="SIZE", help="decoded size (default: 32G)")
    limits.add_argument("--max-features", type=int, metavar="N", help="features (default: 10000)")
    limits.add_argument("--max-nesting", type=int, metavar="N", help="levels of nesting (default: 16)")
    limits.add_argument("--max-rows", type=int, metavar="N", help="rows of a log (default: 5000000)")


def _options(args: argparse.Namespace) -> dict[str, Any]:
    from ...ingest.options import Limits, Options

    keys: dict[str, list[str]] = {}
    for role, name in args.key:
        keys.setdefault(role, []).append(name)
    limits = {
        "decoded_bytes": args.max_bytes,
        "features": args.max_features,
        "nesting": args.max_nesting,
        "rows": args.max_rows,
    }
    holds = {glob or "*": text for glob, _, text in (hold.rpartition("=") for hold in args.hold)}
    return {field.name: getattr(args, field.name, None) for field in fields(Options) if field.name != "guess"} | {
        "recipe": args.recipe,
        "partition_by": names(args.partition_by),
        "keys": {role: given[0] if len(given) == 1 else given for role, given in keys.items()},
        "limits": Limits(**{name: value for name, value in limits.items() if value is not None}),
        "values": dict(args.value),
        "hold": holds["*"] if list(holds) == ["*"] else holds or None,
        "how": dict(args.how),
        "rules": dict(args.rule),
    }


def run(args: argparse.Namespace) -> None:
    from ...ingest import RayExecutor, ingest
    from ...schema import DataError

    with RayExecutor(args.ray) if args.ray else contextlib.nullcontext() as executor, warnings.catch_warnings():
        # They follow the summary instead, where they are seen.
        warnings.filterwarnings("ignore", module=__name__)
        try:
            report = ingest(args.sources, args.into, executor=executor, **_options(args))
        except DataError as error:
            if error.report:
                _show(error.report, summary=error.report.files or error.report.known)
            raise
    _show(report, summary=True)
    for path, cause in report.rejected:
        print(printable(f"{path}: {cause}"), file=sys.stderr)


def _show(report: Any, *, summary: bool) -> None:
    if summary:
        print(*map(printable, str(replace(report, warnings=[])).splitlines()), sep="\n", flush=True)
    for text in report.warnings:
        print(printable(f"trajlake: warning: {text}"), file=sys.stderr)
