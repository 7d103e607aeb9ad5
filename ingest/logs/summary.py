"""What became of a log: its outages, gaps, meter resets and conflicting readings."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ...schema.errors import counted, listing
from ...schema.layout import DURATION, NAIVE
from ..detect.clock_units import duration_text, time_text, usual_step
from .features import Feature
from .readings import Readings, merge
from .records import Held
from .rows import Rows, first_value
from .rules import changes_just_after_rows, meter_resets

_SHOWN = 6


@dataclass
class Tally:
    """Readings that came more than once, and the warnings about them."""

    repeats: int = 0
    conflicts: int = 0
    warnings: list[str] = field(default_factory=list)


def merged_points(held: list[Held], clock: str, tally: Tally) -> dict[str, Readings]:
    """Each point's readings from all the files. Where two conflict, the one that comes later in `held` stands."""
    owners: dict[str, list[Held]] = {}
    for file in held:
        for name in file[1]:
            owners.setdefault(name, []).append(file)
    merged = {name: merge([points[name] for _, points in files]) for name, files in owners.items()}
    tally.repeats += sum(point.repeats for point in merged.values())
    conflicts = {name: point.conflict for name, point in merged.items() if point.conflict}
    if conflicts:
        count, (name, first) = sum(c.count for c in conflicts.values()), next(iter(conflicts.items()))
        sides = [
            f"{value:g} in {owners[name][part][0].name}" for value, part in zip(first.values, first.parts, strict=True)
        ]
        tally.conflicts += count
        tally.warnings.append(
            f"{counted(count, 'reading')} of {listing(map(repr, conflicts), 4)} conflict between files: at "
            f"{time_text(first.time, clock)}, {name!r} is {' and '.join(sides)}; at equal times the second was taken. "
            "If the files are of different buildings, tell them apart: --labels '{building}/*' (labels=...)"
        )
    return {name: point.readings for name, point in merged.items()}


def row_warnings(rows: Rows, points: Mapping[str, Readings]) -> list[str]:
    warnings = []
    for feature, _ in rows.of_role("action"):
        if feature.rule == "last" and (delay := changes_just_after_rows(points[feature.point], rows.edges)):
            warnings.append(
                f"the action {feature.point!r} usually changes just after a row, by {duration_text(delay)}, so that "
                "row shows the old value although the new one held for most of its step. To take the mean over the "
                f"step: --how {shlex.quote(feature.point + '=mean')} (how=...)"
            )
    if never := [feature.point for feature, values in rows.of_role("obs") if np.isnan(values[rows.is_step]).all()]:
        warnings.append(
            f"no step has a value of {listing(map(repr, never))}. Leave that out of --key obs, or check its span and "
            "range with --dry-run."
        )
    return warnings


def summary(rows: Rows, points: Mapping[str, Readings], left_out: list[str], tally: Tally) -> dict[str, str]:
    """Lines by their heading."""
    times, clock = rows.times, rows.clock
    first, last = times[rows.is_step][[0, -1]].tolist()
    zone = {NAIVE: ", as written (no time zone)", DURATION: ""}.get(clock, f", {clock}")
    idle = (rows.uptime.stretch_at(times) >= 0) & ~rows.is_step
    lines = {
        "time": f"{time_text(first, clock)} to {time_text(last, clock)}{zone}",
        **{
            role: listing((_shown(f) for f, _ in rows.of_role(role)), 2 * _SHOWN)
            for role in ("obs", "action", "reward")
        },
        "start": _late_start(rows, points),
        "left out": listing(left_out, 4 * _SHOWN),
        "episodes": f"{len(rows.starts):,}, of {counted(int(rows.is_step.sum()), 'step')}"
        + f"; left out, without an action or a reward: {counted(int(idle.sum()), 'row')}" * bool(idle.any()),
        "outages": _outages(rows),
        "gaps": _gaps(rows),
        "resets": listing(_resets(rows, points), _SHOWN),
        "conflicts": counted(tally.conflicts, "reading") if tally.conflicts else "none",
        "repeats": f"{counted(tally.repeats, 'reading')}, counted once" if tally.repeats else "",
        "held": _stalled(rows, points),
        "constant": _constant(rows),
    }
    return {heading: text for heading, text in lines.items() if text}


def _shown(feature: Feature) -> str:
    hold = [f"held {duration_text(feature.hold)}"] if feature.hold and feature.role != "action" else []
    details = [feature.rule] * (feature.rule != "last") + hold
    return f"{feature.point} ({', '.join(details)})" if details else feature.point


def _late_start(rows: Rows, points: Mapping[str, Readings]) -> str:
    known, name = max((first_value(points[f.point], f), f.point) for f, _ in rows.of_role("action"))
    share = sum(np.searchsorted(point.times, known) for point in points.values()) / sum(map(len, points.values()))
    return f"{share:.0%} of the readings come before the action {name} is known" if share >= 0.05 else ""


def _outages(rows: Rows) -> str:
    relevant = rows.uptime.starts[1:] > rows.times[0]
    begins, ends = rows.uptime.ends[:-1][relevant], rows.uptime.starts[1:][relevant]
    longest = np.sort(np.argsort(begins - ends, kind="stable")[:3])
    spans = zip(begins[longest].tolist(), ends[longest].tolist(), strict=True)
    shown = ", ".join(f"{duration_text(end - begin)} after {time_text(begin, rows.clock)}" for begin, end in spans)
    limit = f"longer than {duration_text(rows.max_gap)} (--max-gap)"
    return f"{len(begins):,} {limit}: {'the longest are ' * (len(begins) > 3)}{shown}" if shown else f"none {limit}"


def _gaps(rows: Rows) -> str:
    missing = [(int(np.isnan(values[rows.is_step]).sum()), f.point) for f, values in rows.of_role("obs")]
    worst = sorted((pair for pair in missing if pair[0]), key=lambda pair: -pair[0])
    return listing((f"{name} in {counted(count, 'step')}" for count, name in worst), _SHOWN)


def _resets(rows: Rows, points: Mapping[str, Readings]) -> list[str]:
    meters = {f.point: meter_resets(points[f.point]) for f in rows.features if f.rule == "difference"}
    return [
        f"{name} {counted(len(times), 'time')} (first at {time_text(times[0], rows.clock)})"
        for name, times in meters.items()
        if len(times)
    ]


def _stalled(rows: Rows, points: Mapping[str, Readings]) -> str:
    """Regular points that fell silent while others went on, and whose last reading was held all that time."""
    longest = {}
    for feature in rows.features:
        times = points[feature.point].times
        if feature.role == "action" or feature.hold or len(times) < 10:
            continue
        step = usual_step(np.diff(times[:1000]))
        if np.mean(np.abs(np.diff(times[:1000]) - step) <= step / 4) > 0.8:
            ends = rows.uptime.ends[rows.uptime.stretch_at(times)]
            longest[feature.point] = int((np.minimum(np.append(times[1:], ends[-1]), ends) - times).max()), step
    stalled = [f"{n} for {duration_text(t)}" for n, (t, step) in longest.items() if t > max(rows.max_gap, 3 * step)]
    return f"{listing(stalled, _SHOWN)} without a new reading; --hold makes that a gap" if stalled else ""


def _constant(rows: Rows) -> str:
    extremes = ((f.point, np.fmin.reduce(values), np.fmax.reduce(values)) for f, values in rows.of_role("obs"))
    constant = [f"{name} at {low:g}" for name, low, high in extremes if low == high]
    return f"{listing(constant, _SHOWN)}; if a number means no reading: --value NUMBER=none" if constant else ""
