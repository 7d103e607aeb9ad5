"""The monitor folders that Sinergym's CSVLogger writes."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...schema.arrays import Columns
from ...schema.errors import DataError
from ..arrays import EXTRA_PREFIX, Arrays, whole
from ..options import Options
from ..reading import Reading
from .base import Companions, Format
from .csv import load_csv
from .metadata import missing, read_metadata
from .sinergym_actions import last_action
from .tables.cells import parse_columns
from .tables.steps import concerning

OBSERVATIONS, SIMULATED, METRICS = "observations.csv", "simulated_actions.csv", "custom_metrics.csv"
COMPANIONS = (SIMULATED, "agent_actions.csv", "rewards.csv", "infos.csv", METRICS)
PROGRESS = "progress.csv"

_EPISODE = re.compile(r"(episode-|.*sub_run)(\d+)")


def read(path: Path, options: Options, reading: Reading) -> Iterator[Arrays]:
    """`path` is one episode's observations.csv."""

    def table(name: str, *, needed: bool) -> Columns:
        if not path.with_name(name).exists():
            if needed:
                raise DataError(f"monitor/{name} is missing. Copy the whole monitor folder.")
            return {}
        with concerning(f"monitor/{name}:"):
            return _columns(path.with_name(name), options, reading, needed)

    observed, simulated, rewards = (table(name, needed=True) for name in (OBSERVATIONS, SIMULATED, "rewards.csv"))
    agent, infos, metrics = (table(name, needed=False) for name in ("agent_actions.csv", "infos.csv", METRICS))
    if len(rewards) != 1:
        raise DataError(f"monitor/rewards.csv has {len(rewards)} columns, not one. Log the episode again.")
    (reward,) = rewards.values()
    steps = len(reward)
    _check_rows(steps + 1, {OBSERVATIONS: observed}, steps)
    _check_rows(steps, {SIMULATED: simulated, "agent_actions.csv": agent, METRICS: metrics}, steps)
    # The first row belongs to the reset; row t + 1 is what step t returned.
    infos = {name: column[1:] if len(column) == steps + 1 else column for name, column in infos.items()}
    _check_rows(steps, {"infos.csv": infos}, steps)
    _check_progress(path, steps, reading)

    arrays = Arrays({}, extent="whole", is_table=True, rows_are_steps=True)
    fields = arrays.fields
    fields |= {f"obs/{name}": column for name, column in observed.items()}
    # What the simulator received, in physical units. The agent's own actions may be normalised.
    fields |= {f"actions/{name}": column for name, column in simulated.items()}
    # With its MultiObjectiveReward wrapper, each cell is a list of the terms.
    fields["rewards"] = reward.sum(axis=1) if reward.ndim > 1 else reward
    for name, stepwise in infos.items():
        if name.endswith("_term"):
            fields[f"rewards/{name.removesuffix('_term')}"] = stepwise
        elif name in ("terminated", "truncated"):
            fields[name] = stepwise if stepwise.dtype != object else stepwise.astype(str) == "True"
        else:
            fields[EXTRA_PREFIX + name] = stepwise
    if reward.ndim > 1 and not any(name.startswith("rewards/") for name in fields):
        fields |= {f"rewards/{index}": term for index, term in enumerate(reward.T)}
    for prefix, columns in (("agent", agent), ("metric", metrics)):
        fields |= {f"{EXTRA_PREFIX}{prefix}_{name}": column for name, column in columns.items()}
    # A version that logs the closing step itself, with its flag, overwrites nothing in the last row.
    if not any(whole(fields[flag])[-1] for flag in ("terminated", "truncated") if flag in fields):
        _mend_last_step(arrays, simulated, agent, observed, reading)
    yield arrays


def _check_rows(expected: int, files: dict[str, Columns], steps: int) -> None:
    for name, columns in files.items():
        if (rows := len(next(iter(columns.values()), range(expected)))) != expected:
            raise DataError(
                f"monitor/{name} has rows for {rows - expected + steps:,} steps, but rewards.csv for {steps:,}. Copy "
                "the whole monitor folder again."
            )


def _check_progress(path: Path, steps: int, reading: Reading) -> None:
    progress, number = _progress_file(path), _EPISODE.fullmatch(path.parent.parent.name)
    if number and progress.is_file():
        reading.fate(PROGRESS, "each episode's length, which was checked")
        listed = read_metadata(progress, _lengths).get(int(number[2]), steps)
        if listed not in (steps, steps + 1):  # It may count the closing step.
            raise DataError(f"it has {steps:,} steps, but {PROGRESS} counts {listed:,}. Copy the monitor folder again.")


def _lengths(content: bytes) -> dict[int, int]:
    """By the episode's number."""
    rows = csv.DictReader(content.decode("utf-8-sig").splitlines())
    pairs = ((row.get("episode_num") or "", row.get("length(timesteps)") or "") for row in rows)
    return {int(number): int(length) for number, length in pairs if number.isdecimal() and length.isdecimal()}


def _mend_last_step(arrays: Arrays, simulated: Columns, agent: Columns, observed: Columns, reading: Reading) -> None:
    """Sinergym overwrites the last simulated action with that of the closing step, which is never carried out."""
    last = {name: last_action(name, column, agent, observed) for name, column in simulated.items()}
    if None in last.values():
        arrays.fields = {name: whole(array)[:-1] for name, array in arrays.fields.items()}
        reading.leave_out("each episode's last step", "Sinergym overwrites its action, and no other file gives it")
    elif any(last[name] != column[-1] for name, column in simulated.items()):
        arrays.fields |= {f"actions/{name}": np.append(column[:-1], last[name]) for name, column in simulated.items()}
        reading.notes.add("each episode's last action, which Sinergym overwrites, was restored from its other files")


def _columns(path: Path, options: Options, reading: Reading, are_numbers: bool) -> Columns:
    try:
        table = load_csv(path, options, reading)
    except DataError:
        if path.name != "agent_actions.csv":
            raise
        # A Discrete action is one number, yet the header names all the setpoints that it stands for.
        table = load_csv(path, options, reading, names=["action"])
    parsed = parse_columns(table, options, reading, numeric=set(table.columns) if are_numbers else ())
    return {name: whole(column) for name, column in parsed.items()}


def _recognise(path: Path) -> bool:
    return path.name == OBSERVATIONS and any(path.with_name(name).is_file() for name in COMPANIONS[:2])


def _progress_file(path: Path) -> Path:
    return path.parent.parent.parent / PROGRESS


def _companions(path: Path) -> Companions:
    parts = [path.with_name(name) for name in COMPANIONS]
    return Companions(parts, [_progress_file(path)], home=path.parent, known_as=path.parent.parent)


def _promised(path: Path) -> Iterator[tuple[Path, str]]:
    if path.name == SIMULATED:
        yield path.with_name(OBSERVATIONS), "it is missing. Copy the whole monitor folder."
    elif path.name == PROGRESS:
        folders = filter(None, (_EPISODE.fullmatch(folder.name) for folder in path.parent.iterdir()))
        logged = {int(found[2]): found[1] for found in folders if (path.parent / found[0] / "monitor").is_dir()}
        try:
            listed = read_metadata(path, _lengths) if logged else {}
        except DataError:  # The reader reports it.
            return
        # Sinergym itself deletes the oldest episodes, beyond its max_ep_store.
        oldest = min(logged, default=0)
        for number in (number for number in listed if number > oldest):
            yield path.parent / f"{logged[oldest]}{number}" / "monitor" / OBSERVATIONS, missing(PROGRESS)


FORMAT = Format("sinergym", _recognise, read, companions=_companions, promised=_promised)
