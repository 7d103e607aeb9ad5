"""Add trajectory files to a lake.

Formats and keys are detected. Good files are always committed; bad ones are listed with their cause.
"""

import argparse
import contextlib
import re
import sys

from ..arguments import add_names, names
from ..output import printable

EXAMPLES = (
    "runs/ --into lake/ --labels '{building}/{climate}/{policy}/*' --partition-by building",
    "data.npz --into lake/ --key obs=s --key action=a --key reward=r --dry-run",
    "s3://bucket/runs --into s3://bucket/lake --ray auto",
)


def _key(text: str) -> tuple[str, str]:
    role, equals, name = text.partition("=")
    if not (role and equals and name):
        raise argparse.ArgumentTypeError(f"{text!r} is not FIELD=NAME, as in obs=s")
    return role, name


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
    parser.add_argument("--dry-run", action="store_true", help="show how each kind of file is read; write nothing")
    parser.add_argument("--skip-bad", action="store_true", help="exit with 0 even if some files are rejected")
    parser.add_argument("--replace", action="store_true", help="swap the episodes of files that changed in place")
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
        type=_key,
        action="append",
        default=[],
        metavar="FIELD=NAME",
        help="the file's name for obs, action, reward, next_obs, terminated, episode_id, ...; or ignore=NAME",
    )
    reading.add_argument(
        "--format", help="npz, hdf5, pickle, parquet, arrow, csv, minari, lerobot, sinergym, ogbench or flat"
    )
    reading.add_argument("--time-axis", type=int, choices=(0, 1), help="0 for [T, N] batches, 1 for [N, T]")
    reading.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark of CSV files")
    limits = parser.add_argument_group("limits on one file")
    limits.add_argument("--max-bytes", type=_size, metavar="SIZE", help="decoded size (default: 32G)")
    limits.add_argument("--max-features", type=int, metavar="N", help="features (default: 10000)")
    limits.add_argument("--max-nesting", type=int, metavar="N", help="levels of nesting (default: 16)")


def run(args: argparse.Namespace) -> None:
    from ...ingest import Limits, RayExecutor, ingest
    from ...schema import DataError

    keys: dict[str, list[str]] = {}
    for role, name in args.key:
        keys.setdefault(role, []).append(name)
    limits = {"decoded_bytes": args.max_bytes, "features": args.max_features, "nesting": args.max_nesting}
    passed = (
        "labels",
        "format",
        "time_axis",
        "decimal",
        "skip_bad",
        "replace",
        "force",
        "rescan",
        "dry_run",
        "workers",
    )
    with RayExecutor(args.ray) if args.ray else contextlib.nullcontext() as executor:
        try:
            report = ingest(
                args.sources,
                args.into,
                partition_by=names(args.partition_by),
                keys={role: given[0] if len(given) == 1 else given for role, given in keys.items()},
                limits=Limits(**{name: value for name, value in limits.items() if value is not None}),
                executor=executor,
                **{name: getattr(args, name) for name in passed},
            )
        except DataError as error:
            if error.report and (error.report.files or error.report.known):
                print(*map(printable, str(error.report).splitlines()), sep="\n", flush=True)
            raise
    print(*map(printable, str(report).splitlines()), sep="\n", flush=True)
    for path, cause in report.rejected:
        print(printable(f"{path}: {cause}"), file=sys.stderr)
