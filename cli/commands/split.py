"""Split episodes into a side to train on and one to hold out, and save both.

A group's side depends only on its key and the seed, so it stays as the lake grows.
"""

import argparse

from ..arguments import add_names, add_view, columns, selected

EXAMPLES = (
    "lake/ --fraction 0.2",
    "lake/ --fraction 0.3 --by climate --save train new_weather",
    "lake/ --cut 1d --at 2031-03-01",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--fraction", type=float, help="about this share of the groups is held out")
    where.add_argument("--at", metavar="TIME", help="hold out all from this time on, which is local unless it says")
    add_names(parser, "--by", "the groups (default: each stored episode, with its pieces and its equals)")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--exact", action="store_true", help="the exact share, at the price of sides that may change")
    names = {"nargs": 2, "metavar": ("TRAIN", "HELD_OUT"), "default": ["train", "val"]}
    parser.add_argument("--save", **names, help="the names of the two selections (default: train val)")
    parser.add_argument("--overwrite", action="store_true", help="replace different selections of those names")


def run(args: argparse.Namespace) -> None:
    from ...query.lake import selection_of
    from ...query.saved import save
    from ...schema.errors import counted

    if args.at and (args.by or args.exact or args.seed):
        raise ValueError("--by, --seed and --exact go with --fraction, not with --at.")
    if len(set(args.save)) < 2:
        raise ValueError("--save needs two different names.")
    lake = selected(args)
    if args.at:
        sides = lake.split_at(args.at)
    else:
        sides = lake.split(args.fraction, by=columns(args.by, lake), seed=args.seed, exact=args.exact)
    save(dict(zip(args.save, map(selection_of, sides), strict=True)), overwrite=args.overwrite)
    for name, side in zip(args.save, sides, strict=True):
        steps = int(side.episodes()["length"].sum())
        print(f"Saved {counted(len(side), 'episode')} ({counted(steps, 'step')}) as {name!r}")
