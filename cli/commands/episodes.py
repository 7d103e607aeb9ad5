"""List, select and save episodes.

--where and the view apply first, then --top-k or --pareto. Columns may be SQL expressions; higher is better.
"""

import argparse
import re
import sys
from typing import TYPE_CHECKING

from ..arguments import add_names, add_view, columns, selected, split_columns
from ..output import add_output, chosen_format, write

if TYPE_CHECKING:
    from ...query import Lake

EXAMPLES = (
    "lake/ --where \"policy = 'noisy' AND length > 100\" --sort return_energy --desc",
    'lake/ --top-k 0.5 --by "return_energy / length" --within building climate --save best',
    "lake/ --pareto return_energy return_comfort --within building --json",
    'lake/ --with-columns "reward_cost=-obs_kwh * obs_price" --keep-steps "step >= 96" --cut 1w',
)


def _k(text: str) -> float:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a fraction") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("--top-k", type=_k, metavar="K", help="keep the best: a count (5) or a fraction (0.5)")
    parser.add_argument("--by", metavar="COLUMN", help="what --top-k ranks by")
    add_names(parser, "--pareto", "keep the non-dominated episodes; with --top-k, front after front")
    add_names(parser, "--within", "select within each group of these columns")
    add_names(parser, "--balance", "with --save: give each group of these columns an equal share of the windows")
    add_names(parser, "--sort", "order the rows by these; 'NAME desc' reverses one")
    parser.add_argument("--desc", action="store_true", help="highest first")
    add_names(parser, "--columns", "show only these")
    parser.add_argument("--save", metavar="NAME", help="keep the result in the lake, be it a selection or a view")
    parser.add_argument("--overwrite", action="store_true", help="let --save replace a different selection")
    add_output(parser)


def _ranked(lake: "Lake", args: argparse.Namespace) -> "Lake":
    within = columns(args.within, lake)
    if args.pareto and args.by:
        raise ValueError("--pareto takes its own columns. Leave out --by.")
    if args.pareto:
        return lake.pareto(columns(args.pareto, lake), k=args.top_k, within=within)
    if (args.top_k is None) != (args.by is None):
        raise ValueError("--top-k and --by go together, as in: --top-k 0.5 --by return_total")
    if args.top_k is not None:
        return lake.top_k(args.top_k, by=columns([args.by], lake), within=within)
    if within:
        raise ValueError("--within needs --top-k or --pareto.")
    return lake


def run(args: argparse.Namespace) -> None:
    import polars as pl

    from ...query.expressions import evaluate

    chosen_format(args)
    lake = _ranked(selected(args), args)
    lake = lake.balance(columns(args.balance, lake)) if args.balance else lake
    table = lake.episodes()
    if texts := split_columns(args.sort, table.columns):
        bare = [text if text in table.columns else re.sub(r"(?i)\s+(desc|asc)$", "", text) for text in texts]
        descending = [
            args.desc or text[len(name) :].strip().lower() == "desc" for text, name in zip(texts, bare, strict=True)
        ]
        keys = [pl.lit(evaluate(table, key)) for key in columns(bare, lake)]
        table = table.sort(keys, descending=descending, nulls_last=True, maintain_order=True)
    if texts := split_columns(args.columns, table.columns):
        named = zip(texts, columns(texts, lake), strict=True)
        table = pl.DataFrame({name: evaluate(table, column) for name, column in named})
    if args.save:
        lake.save(args.save, overwrite=args.overwrite)
        print(f"Saved {len(lake):,} episodes as {args.save!r}", file=sys.stderr)
    write(table, args)
