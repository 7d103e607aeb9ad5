"""The monitor folders that Sinergym's CSVLogger writes."""

from collections.abc import Iterator
from pathlib import Path

from ...schema.arrays import Columns
from ...schema.errors import DataError
from ..arrays import EXTRA_PREFIX, Arrays
from ..options import Options
from .base import Companions, Format
from .csv import load
from .csv_values import parse_columns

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
            text = load(path.with_name(name), options, lambda cells: sum(cell[0].isalpha() for cell in cells))
            return parse_columns(text, options.decimal, numeric=text.columns if needed else ())
        except DataError as error:
            raise DataError(f"monitor/{name}: {error}") from None

    arrays = Arrays({}, extent="whole", is_table=True)
    fields = arrays.fields
    fields |= {f"obs/{name}": column for name, column in table(OBSERVATIONS, needed=True).items()}
    # What the simulator received, in physical units. The agent's own actions may be normalised.
    actions = table("simulated_actions.csv", needed=True)
    fields |= {f"actions/{name}": column for name, column in actions.items()}
    rewards = table("rewards.csv", needed=True)
    if len(rewards) != 1:
        raise DataError(f"monitor/rewards.csv has {len(rewards)} columns, not one. Log the episode again.")
    fields["rewards"] = next(iter(rewards.values()))
    steps = len(fields["rewards"])
    for name, column in table("infos.csv", needed=False).items():
        # The first row belongs to the reset; row t + 1 is what step t returned.
        stepwise = column[1:] if len(column) == steps + 1 else column
        if name.endswith("_term"):
            fields[f"rewards/{name.removesuffix('_term')}"] = stepwise
        elif name in ("terminated", "truncated"):
            fields[name] = stepwise if stepwise.dtype != object else stepwise.astype(str) == "True"
        else:
            fields[EXTRA_PREFIX + name] = stepwise
    for prefix, file in (("agent", "agent_actions.csv"), ("metric", "custom_metrics.csv")):
        fields |= {f"{EXTRA_PREFIX}{prefix}_{name}": column for name, column in table(file, needed=False).items()}
    yield arrays


def _recognise(path: Path) -> bool:
    return path.name == OBSERVATIONS and any(path.with_name(name).is_file() for name in COMPANIONS[:2])


def _companions(path: Path) -> Companions:
    return Companions([path.with_name(name) for name in COMPANIONS], home=path.parent, known_as=path.parent.parent)


FORMAT = Format("sinergym", _recognise, read, companions=_companions)
