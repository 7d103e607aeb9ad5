"""The monitor folders that Sinergym's CSVLogger writes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...schema.arrays import Columns
from ...schema.errors import DataError
from ..arrays import EXTRA_PREFIX, Arrays, whole
from ..options import Options
from .base import Companions, Format
from .csv import load_csv
from .tables.cells import parse_columns
from .tables.grid import UnevenRowError
from .tables.header import Header

OBSERVATIONS = "observations.csv"
COMPANIONS = ("simulated_actions.csv", "agent_actions.csv", "rewards.csv", "infos.csv", "custom_metrics.csv")


def read(path: Path, options: Options) -> Iterator[Arrays]:
    """`path` is one episode's observations.csv."""

    def table(name: str, *, needed: bool) -> Columns:
        if not path.with_name(name).exists():
            if needed:
                raise DataError(f"monitor/{name} is missing. Copy the whole monitor folder.")
            return {}
        try:
            return _columns(path.with_name(name), options, needed)
        except DataError as error:
            raise DataError(f"monitor/{name}: {error}") from None

    arrays = Arrays({}, extent="whole", is_table=True)
    fields = arrays.fields
    fields |= {f"obs/{name}": column for name, column in table(OBSERVATIONS, needed=True).items()}
    # What the simulator received, in physical units. The agent's own actions may be normalised.
    agent = table("agent_actions.csv", needed=False)
    actions = _with_true_last_row(table("simulated_actions.csv", needed=True), agent)
    fields |= {f"actions/{name}": column for name, column in actions.items()}
    rewards = table("rewards.csv", needed=True)
    if len(rewards) != 1:
        raise DataError(f"monitor/rewards.csv has {len(rewards)} columns, not one. Log the episode again.")
    (reward,) = rewards.values()
    # With its MultiObjectiveReward wrapper, each cell is a list of the terms.
    fields["rewards"], steps = reward.sum(axis=1) if reward.ndim > 1 else reward, len(reward)
    for name, column in table("infos.csv", needed=False).items():
        # The first row belongs to the reset; row t + 1 is what step t returned.
        stepwise = column[1:] if len(column) == steps + 1 else column
        if name.endswith("_term"):
            fields[f"rewards/{name.removesuffix('_term')}"] = stepwise
        elif name in ("terminated", "truncated"):
            fields[name] = stepwise if stepwise.dtype != object else stepwise.astype(str) == "True"
        else:
            fields[EXTRA_PREFIX + name] = stepwise
    if reward.ndim > 1 and not any(name.startswith("rewards/") for name in fields):
        fields |= {f"rewards/{index}": term for index, term in enumerate(reward.T)}
    for prefix, columns in (("agent", agent), ("metric", table("custom_metrics.csv", needed=False))):
        fields |= {f"{EXTRA_PREFIX}{prefix}_{name}": column for name, column in columns.items()}
    yield arrays


def _with_true_last_row(simulated: Columns, agent: Columns) -> Columns:
    """Sinergym overwrites the last simulated action with that of the closing step, which is never carried out.

    The agent's file is right, and can mend it if it is in the same units: the other rows agree, and they vary.
    """
    if simulated.keys() != agent.keys() or any(agent[name].shape != simulated[name].shape for name in agent):
        return simulated
    agree = all(np.array_equal(agent[name][:-1], column[:-1]) for name, column in simulated.items())
    return agent if agree and any(len(np.unique(column[:-1])) > 1 for column in agent.values()) else simulated


def _columns(path: Path, options: Options, are_numbers: bool) -> Columns:
    try:
        table = load_csv(path, options, lambda cells: sum(cell[0].isalpha() for cell in cells))
    except UnevenRowError:
        if path.name != "agent_actions.csv":
            raise
        # A Discrete action is one number, yet the header names all the setpoints that it stands for.
        table = load_csv(path, options, header=Header(",", 1, has_names=False))
        if len(table.columns) > 1:
            raise
        table.columns = {"action": table.columns["column_1"]}
    parsed = parse_columns(table, options, numeric=set(table.columns) if are_numbers else ())
    return {name: whole(column) for name, column in parsed.items()}


def _recognise(path: Path) -> bool:
    return path.name == OBSERVATIONS and any(path.with_name(name).is_file() for name in COMPANIONS[:2])


def _companions(path: Path) -> Companions:
    return Companions([path.with_name(name) for name in COMPANIONS], home=path.parent, known_as=path.parent.parent)


FORMAT = Format("sinergym", _recognise, read, companions=_companions)
