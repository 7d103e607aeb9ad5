"""Parsing the command line, and turning a user's mistakes into short messages.

Subcommands import the library only when they run, so that --help starts at once.
"""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

_COMMANDS = (
    *("demo", "ingest", "info", "episodes", "split", "selections", "stats", "sql", "compare", "label", "audit"),
    *("plot", "report", "export", "remove", "compact", "vacuum", "verify", "cache"),
)
_EXAMPLES = """examples:
  trajlake demo
  trajlake ingest runs/ --into lake/ --labels "{building}/{climate}/{policy}/*"
  trajlake episodes lake/ --top-k 0.5 --by return_energy --within climate --save best
  trajlake COMMAND --help"""


def _parser() -> argparse.ArgumentParser:
    plain = argparse.RawDescriptionHelpFormatter
    about = "Trajectory files to a Parquet lake to torch batches."
    parser = argparse.ArgumentParser(prog="trajlake", description=about, epilog=_EXAMPLES, formatter_class=plain)
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f".commands.{name}", __package__)
        summary = (module.__doc__ or "").strip()
        epilog = "examples:" + "".join(f"\n  trajlake {name} {example}".rstrip() for example in module.EXAMPLES)
        # No abbreviations: a flag added later would break the scripts that used one.
        command = commands.add_parser(
            name,
            help=summary.partition("\n")[0],
            description=summary,
            epilog=epilog,
            formatter_class=plain,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default the program's, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Files and pipes get UTF-8, as tables and recipes are. Windows would give them its ANSI code page.
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=stream.encoding if is_chosen else "utf-8", errors="backslashreplace")
    parser, words = _parser(), list(sys.argv[1:] if argv is None else argv)
    if any(word.startswith("'") for word in words):
        from ..schema.shell import as_meant

        words = list(map(as_meant, words))
    args = parser.parse_args(words)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"trajlake: warning: {message}", file=sys.stderr)
            status = args.run(args) if "run" in args else _without_command(parser, args)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        print("trajlake: interrupted", file=sys.stderr)
        return 130
    except (ValueError, OSError, ImportError) as error:
        from ..schema.system import is_broken_pipe

        if isinstance(error, OSError) and is_broken_pipe(error, sys.stdout):
            # The reader has all it wants. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        print(f"trajlake: {_message(error)}", file=sys.stderr)
        return 1


def _without_command(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    if args.version:
        from importlib.metadata import version

        print(f"trajlake {version('trajlake')}")
    else:
        parser.print_help()


def _message(error: Exception) -> str:
    import errno

    from .output import printable

    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and "TRAJLAKE_CACHE" not in text:
            text += ". The lake is as of its last commit. Free some space, then run again."
    return "\n".join(map(printable, text.splitlines()))
