"""What became of a log, for the summary of an ingest: its outages, gaps and meter resets."""

from collections import Counter

import numpy as np

from ...schema.errors import counted, listing
from ...schema.layout import DURATION, NAIVE
from ...schema.readings import MOST, Rule
from ...schema.times import duration_text, time_text
from ..trees import natural_order
from .build import Built
from .features import ROLES
from .rows import Rows, first_value

_SHOWN = 6


def described(built: Built) -> dict[str, str]:
    """Lines by their heading."""
    rows, tally = built.rows, Counter[str]()
    for point in built.points.values():
        tally.update(point.tally)
    first, last = rows.times[rows.is_step][[0, -1]].tolist()
    zone = {NAIVE: ", as written (no time zone)", DURATION: ""}.get(rows.clock, f", {rows.clock}")
    idle = int(((rows.uptime.stretch_at(rows.times) >= 0) & ~rows.is_step).sum())
    on_change = list(dict.fromkeys(rule.point for rule in rows.rules if not rule.interval and not rule.hold))
    lines = {
        "time": f"{time_text(first, rows.clock)} to {time_text(last, rows.clock)}{zone}",
        **{role: listing((_shown(rule) for rule, _ in rows.of_role(role)), 2 * _SHOWN) for role in ROLES},
        "on change": f"{listing(on_change, _SHOWN)}: held until the next reading" if on_change else "",
        "start": _late_start(built),
        "left out": listing(sorted(built.names - built.points.keys(), key=natural_order), 4 * _SHOWN),
        "episodes": f"{len(rows.starts):,}, of {counted(int(rows.is_step.sum()), 'step')}",
        "no step": f"{counted(idle, 'row')}, without {_lacking(rows)}" if idle else "",
        "outages": _outages(rows),
        "gaps": _gaps(rows),
        "bad": f"{counted(tally['bad'], 'reading')}, by status" if tally["bad"] else "",
        "resets": listing(_resets(built), _SHOWN),
        "conflicts": counted(tally["conflicts"], "reading") if tally["conflicts"] else "none",
        "repeats": f"{counted(tally['repeats'], 'reading')}, counted once" if tally["repeats"] else "",
        "constant": _constant(rows),
    }
    return {heading: text for heading, text in lines.items() if text}


def _shown(rule: Rule) -> str:
    details = [] if rule.how in ("last", MOST) else [rule.how]
    if rule.hold and rule.role != "action":
        details.append(f"held {duration_text(rule.hold)}")
    return f"{rule.point} ({', '.join(details)})" if details else rule.point


def _late_start(built: Built) -> str:
    points = {name: point.readings for name, point in built.points.items()}
    known, name = max((first_value(points[rule.point], rule), rule.point) for rule, _ in built.rows.of_role("action"))
    share = sum(np.searchsorted(point.times, known) for point in points.values()) / sum(map(len, points.values()))
    return f"{share:.0%} of the readings come before the action {name} is known" if share >= 0.05 else ""


def _lacking(rows: Rows) -> str:
    is_up = rows.uptime.stretch_at(rows.times) >= 0
    needed = rows.of_role("action") + rows.of_role("reward")
    return listing((rule.point for rule, values in needed if np.isnan(values[is_up]).any()), _SHOWN)


def _outages(rows: Rows) -> str:
    if rows.max_gap is None:
        return "none, as no point is read at a regular interval (--max-gap)"
    relevant = rows.uptime.starts[1:] > rows.times[0]
    begins, ends = rows.uptime.ends[:-1][relevant], rows.uptime.starts[1:][relevant]
    longest = np.sort(np.argsort(begins - ends, kind="stable")[:3])
    spans = zip(begins[longest].tolist(), ends[longest].tolist(), strict=True)
    shown = ", ".join(f"{duration_text(end - begin)} after {time_text(begin, rows.clock)}" for begin, end in spans)
    limit = f"longer than {duration_text(rows.max_gap)} (--max-gap)"
    if not shown:
        return f"none {limit}"
    return f"{len(begins):,} {limit}: {f'the longest are {shown}' if len(begins) > 3 else shown}"


def _gaps(rows: Rows) -> str:
    missing = [(np.count_nonzero(np.isnan(values) & rows.is_step), rule.point) for rule, values in rows.of_role("obs")]
    worst = sorted((pair for pair in missing if pair[0]), key=lambda pair: -pair[0])
    return listing((f"{name} in {counted(int(count), 'step')}" for count, name in worst), _SHOWN)


def _resets(built: Built) -> list[str]:
    meters = {
        rule.point: built.points[rule.point].readings.known() for rule in built.rows.rules if rule.how == "difference"
    }
    falls = {name: meter.times[1:][np.diff(meter.values) < 0] for name, meter in meters.items()}
    return [
        f"{name} {counted(len(times), 'time')} (first at {time_text(times[0], built.rows.clock)})"
        for name, times in falls.items()
        if len(times)
    ]


def _constant(rows: Rows) -> str:
    extremes = ((rule.point, np.fmin.reduce(values), np.fmax.reduce(values)) for rule, values in rows.of_role("obs"))
    constant = [f"{name} at {low:g}" for name, low, high in extremes if low == high]
    return f"{listing(constant, _SHOWN)}; if a number means no reading: --value NUMBER=none" if constant else ""
