"""List, select and save episodes.

--where applies first, then --top-k or --pareto. Columns may be SQL expressions; higher is better.
"""

import argparse
import re
import sys
from typing import TYPE_CHECKING

from ..arguments import add_names, add_selection, selected
from ..output import add_output, chosen_format, write

if TYPE_CHECKING:
    import polars as pl

    from ...query import Lake

EXAMPLES = (
    "lake/ --where \"policy = 'noisy' AND length > 100\" --sort return_energy --desc",
    "lake/ --top-k 0.5 --by 'return_energy / length' --within building climate --save best",
    "lake/ --pareto return_energy return_comfort --within building --json",
)


def _k(text: str) -> float:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a fraction") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--top-k", type=_k, metavar="K", help="keep the best: a count (5) or a fraction (0.5)")
    parser.add_argument("--by", metavar="COLUMN", help="what --top-k ranks by")
    add_names(parser, "--pareto", "keep the non-dominated episodes; with --top-k, front after front")
    add_names(parser, "--within", "select within each group of these columns")
    add_names(parser, "--sort", "order the rows by these; 'NAME desc' reverses one")
    parser.add_argument("--desc", action="store_true", help="highest first")
    add_names(parser, "--columns", "show only these")
    parser.add_argument("--save", metavar="NAME", help="keep the result in the lake as a selection")
    parser.add_argument("--overwrite", action="store_true", help="let --save replace a different selection")
    add_output(parser)


def _columns(texts: list[str], known: list[str]) -> "list[str | pl.Expr]":
    from ...query.expressions import as_expression

    return [text if text in known else as_expression(text) for text in _split(texts, known)]


def _split(texts: list[str], known: list[str]) -> list[str]:
    """Commas part names, except within a name or an expression's brackets."""
    return [part.strip() for text in texts for part in ([text] if text in known or "(" in text else text.split(","))]


def _ranked(lake: "Lake", args: argparse.Namespace) -> "Lake":
    from ...query.lake import selection_of

    known = selection_of(lake).rows.columns
    within = _columns(args.within, known)
    if args.pareto and args.by:
        raise ValueError("--pareto takes its own columns. Leave out --by.")
    if args.pareto:
        return lake.pareto(_columns(args.pareto, known), k=args.top_k, within=within)
    if (args.top_k is None) != (args.by is None):
        raise ValueError("--top-k and --by go together, as in: --top-k 0.5 --by return_total")
    if args.top_k is not None:
        return lake.top_k(args.top_k, by=_columns([args.by], known), within=within)
    if within:
        raise ValueError("--within needs --top-k or --pareto.")
    return lake


def run(args: argparse.Namespace) -> None:
    import polars as pl

    from ...query.expressions import evaluate

    chosen_format(args)
    lake = _ranked(selected(args), args)
    table = lake.episodes()
    if texts := _split(args.sort, table.columns):
        bare = [text if text in table.columns else re.sub(r"(?i)\s+(desc|asc)$", "", text) for text in texts]
        descending = [
            args.desc or text[len(name) :].strip().lower() == "desc" for text, name in zip(texts, bare, strict=True)
        ]
        keys = [pl.lit(evaluate(table, key)) for key in _columns(bare, table.columns)]
        table = table.sort(keys, descending=descending, nulls_last=True, maintain_order=True)
    if texts := _split(args.columns, table.columns):
        columns = zip(texts, _columns(texts, table.columns), strict=True)
        table = pl.DataFrame({name: evaluate(table, column) for name, column in columns})
    if args.save:
        lake.save(args.save, overwrite=args.overwrite)
        print(f"Saved {len(lake):,} episodes as {args.save!r}", file=sys.stderr)
    write(table, args)
