"""Write episodes as a new lake, npz files, D4RL arrays, or a Minari or LeRobot dataset."""

import argparse

from ..arguments import add_view, selected

EXAMPLES = (
    "lake/ --selection best -o best_lake/",
    "lake/ --format npz -o runs/",
    "lake/ --where \"building = 'warehouse'\" --format d4rl -o warehouse.hdf5",
    "lake/ --where \"building = 'warehouse'\" --format minari --drop-last-step -o warehouse-v0/",
    "robot_lake/ --format lerobot -o robot/",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument(
        "-o", "--output", "--into", required=True, metavar="PATH", help="a new folder, or a file for d4rl"
    )
    parser.add_argument(
        "--format", choices=("lake", "npz", "d4rl", "minari", "lerobot"), default="lake", help="default: lake"
    )
    parser.add_argument(
        "--drop-last-step", action="store_true", help="where there is no final observation, make the last one that"
    )


def run(args: argparse.Namespace) -> None:
    from ...ingest import export
    from ...schema.errors import counted

    lake = selected(args)
    report = export(lake, args.output, format=args.format, drop_last_step=args.drop_last_step)
    print(f"Exported {counted(report.episodes, 'episode')} ({counted(report.steps, 'step')}) to {args.output}")
    for note in report.notes:
        print(f"  note: {note}")
