"""Checks of real sensors: sentinels, stuck readings, and weather that both sides of a split share."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from ...schema.errors import counted, listing
from ...schema.layout import TIME
from ...schema.times import time_text
from ..selection import Selection
from ..steps import read_episode
from .evidence import Evidence
from .findings import Finding
from .signals import LONG_RUN, Run, Signal

_FAR = 5  # Times the range of the other readings.
_TIMES_USUAL = 50
_LEAST_CHANGES = 50
_CALENDAR = re.compile(
    r"(?i)(^|[^a-z])(sin|cos|minute|hour|day|weekday|week|month|year|date|time|tod|dow|doy)([^a-z]|$)"
)


def sentinels(evidence: Evidence) -> Iterator[Finding]:
    counts = dict(evidence.selection.moments.select("feature", "count").iter_rows())
    for name, signal in evidence.scan.signals.items():
        for value, count in sorted(signal.suspects.items()):
            if not count or not value or (rest := signal.range_without(value)) is None:
                continue
            distance, span = max(rest[0] - value, value - rest[1]), rest[1] - rest[0]
            is_repeated_outlier = 3 <= count < counts[name] / 2 and distance > _FAR * span > 0
            if distance > span if value in signal.usual else is_repeated_outlier:
                text = (
                    f"{count:,} of its values ({count / counts[name]:.1%}) are exactly {value:g}, while the others lie "
                    f"from {rest[0]:g} to {rest[1]:g}. That looks like a mark for no reading."
                )
                remedy = (
                    f"Make it a gap: ingest with values={{'{value:g}': None}}, or replace it with None in with_columns."
                )
                yield Finding("warning", "sentinel", name, text, remedy)


def stuck_sensors(evidence: Evidence) -> Iterator[Finding]:
    for name, signal in evidence.scan.signals.items():
        if signal.short_runs < _LEAST_CHANGES or not name.startswith("obs_"):
            continue
        least = max(LONG_RUN, _TIMES_USUAL * signal.short_steps / signal.short_runs)
        if runs := [run for run in signal.long_runs if run.length >= least and not _is_at_rest(signal, run)]:
            longest, total = max(runs), sum(run.length for run in runs)
            text = (
                f"It is stuck at {longest.value:g} for {longest.length:,} steps, {_when(evidence.selection, longest)}, "
                "though it usually changes often."
            )
            if len(runs) > 1:
                text += f" There are {len(runs):,} such runs, with {total:,} steps."
            remedy = "If the sensor failed, make those readings gaps (with_columns), or leave them out (keep_steps)."
            yield Finding("warning", "stuck_sensor", name, text, remedy)


def _when(selection: Selection, run: Run) -> str:
    name = selection.ordered["episode_id"][run.episode]
    episode = read_episode(selection, name)
    if episode.clock is None:
        return f"from step {run.first:,} of {name}"
    first, last = episode.columns[TIME].view(np.int64)[[run.first, run.first + run.length - 1]]
    return f"from {time_text(first, episode.clock)} to {time_text(last, episode.clock)} in {name}"


def _is_at_rest(signal: Signal, run: Run) -> bool:
    """A value that it returns to, such as standby power. So is zero, unless that lies far from all other readings."""
    if signal.rests.get(run.value, [0])[0] >= run.length / 10:
        return True
    low, high = signal.range_without(run.value) or (0, 0)
    return run.value == 0 and max(low, -high) <= high - low


def shared_weather(evidence: Evidence) -> Iterator[Finding]:
    """Whatever no action changes, and no calendar explains, is found: tariffs too."""
    if evidence.against is None:
        return
    ours, theirs = (_stretches(side) for side in (evidence, evidence.against))
    names, episodes = [], (set(), set())
    for name in (name for name in ours if name in theirs and not _CALENDAR.search(name.partition("_")[2])):
        sides = _sharing(ours[name], theirs[name]), _sharing(theirs[name], ours[name])
        both = pl.concat(sides)
        # Weather never repeats within an episode. A schedule does, and is no leak.
        is_schedule = both["distinct"].sum() < 0.9 * float(both["len"].sum())
        if not is_schedule and (both["shared"] >= (both["len"] / 4).clip(2)).any():
            names.append(name)
            for found, side in zip(episodes, sides, strict=True):
                found.update(side.filter(pl.col("shared") >= 2)["episode"])
    if names:
        here, there = (counted(len(found), "episode") for found in episodes)
        text = (
            f"{here} of this selection and {there} of the other repeat readings from across the split, as with the "
            "same weather. Held-out error will then say little about new weather."
        )
        remedy = "Hold out whole periods or climates, as with split(by=['climate', 'month'])."
        yield Finding("warning", "shared_weather", listing(names, 4), text, remedy)


def _stretches(evidence: Evidence) -> dict[str, pl.DataFrame]:
    return {
        name: pl.DataFrame(
            dict(zip(("digest", "episode"), map(np.concatenate, zip(*signal.stretches, strict=True)), strict=True))
        )
        for name, signal in evidence.scan.signals.items()
        if name.startswith("obs_")
    }


def _sharing(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """For each of our episodes: its stretches, how many of them differ, and how many are among theirs."""
    marked = ours.with_columns(shared=pl.col("digest").is_in(theirs["digest"].implode()))
    return marked.group_by("episode").agg(pl.len(), pl.col("shared").sum(), distinct=pl.col("digest").n_unique())
