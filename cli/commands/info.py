"""Say what a lake holds."""

import argparse
import json
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from ..arguments import add_view, selected
from ..output import printable

if TYPE_CHECKING:
    from ...query import Lake

EXAMPLES = ("lake/", "lake/ --selection best --json")
_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_view(parser)
    parser.add_argument("--json", action="store_true", help="one JSON object")


def run(args: argparse.Namespace) -> None:
    facts = _facts(selected(args))
    print(json.dumps(facts, default=_plain) if args.json else "\n".join(map(printable, _lines(facts))))


def _plain(value: object) -> object:
    return (
        value.total_seconds()
        if isinstance(value, timedelta)
        else value.isoformat()
        if isinstance(value, datetime)
        else str(value)
    )


def _facts(lake: "Lake") -> dict[str, Any]:
    import polars as pl

    from ...query.clocks import time_spans
    from ...query.lake import selection_of
    from ...schema.format.logs import read_logs

    manifest, rows = selection_of(lake).snapshot.manifest, selection_of(lake).rows
    counts = {row[0]: row[1:] for row in rows.group_by("layout").agg(pl.len(), pl.col("length").sum()).iter_rows()}
    return {
        "path": lake.path,
        "format": manifest.version,
        "commit": manifest.commit,
        "bytes": sum(file.size for file in manifest.files()),
        "episodes": len(lake),
        "steps": rows["length"].sum(),
        "clocks": {
            clock: dict(zip(("start_time", "end_time"), span, strict=True)) for clock, span in time_spans(rows).items()
        },
        "partition_by": list(manifest.partition_by),
        "selections": lake.selections,
        "logs": [
            {"labels": log.labels, "options": log.options, "files": list(files.values())}
            for log in read_logs(selection_of(lake).snapshot.store, manifest)
            for files in [{version.place: version.name for version in log.versions}]
        ],
        "layouts": [
            {
                "layout": name,
                "episodes": counts[name][0],
                "steps": counts[name][1],
                "obs_keys": layout.obs_keys,
                "action_keys": layout.action_keys,
                "objectives": layout.objectives,
                "tensors": {field.name: field.shape for field in (*layout.tensors, *layout.videos)},
            }
            for name, layout in lake.layouts.items()
        ],
        "labels": {
            name: {"distinct": len(values), "first": values.head(_SHOWN).to_list()}
            for name in lake.labels
            for values in [rows[name].alias("").drop_nulls().unique().sort()]
        },
    } | ({"view": lake.view} if lake.view else {})


def _lines(facts: dict[str, Any]) -> list[str]:
    from ...query.clocks import span_text
    from ...schema.errors import counted, listing
    from ...schema.sizes import size_text

    lines = [
        f"{facts['path']}: format {facts['format']}, commit {facts['commit']}, {size_text(facts['bytes'])}",
        f"{counted(facts['episodes'], 'episode')}, {counted(facts['steps'], 'step')}",
        *(f"time: {span_text(clock, *span.values())}" for clock, span in facts["clocks"].items()),
        *(f"view: {call}" for call in facts.get("view", ())),
    ]
    for layout in facts["layouts"]:
        lines += [
            f"layout {layout['layout']}: {counted(layout['episodes'], 'episode')}, {counted(layout['steps'], 'step')}",
            f"  {counted(len(layout['obs_keys']), 'observation')}: {listing(layout['obs_keys'], 4)}",
            f"  {counted(len(layout['action_keys']), 'action')}: {listing(layout['action_keys'], 2)}",
            *(f"  tensor {name}: {list(shape)}" for name, shape in layout["tensors"].items()),
            f"  objectives: {listing(layout['objectives'])}",
        ]
    for name, values in facts["labels"].items():
        more = f" and {values['distinct'] - _SHOWN:,} more" if values["distinct"] > _SHOWN else ""
        lines.append(f"label {name}: {listing(values['first'])}{more}")
    for log in facts["logs"][:_SHOWN]:
        labels = "".join(f" {name}={value}" for name, value in log["labels"].items())
        lines.append(f"log{labels}: the readings of {counted(len(log['files']), 'file')}: {listing(log['files'], 4)}")
    if len(facts["logs"]) > _SHOWN:
        lines.append(f"and {counted(len(facts['logs']) - _SHOWN, 'more log')}")
    return [*lines, f"partitioned by: {listing(facts['partition_by'])}", f"selections: {listing(facts['selections'])}"]
