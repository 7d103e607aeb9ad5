"""Write office.csv, the tutorial's log, from the bundled sample:  python docs/tutorial/make_log.py

The readings are EnergyPlus's, for one zone of the small office on 2 to 4 January; the meter is the whole building's.
cli/sample/PROVENANCE.md gives their origin. The dates are made up: each of four thermostat programs gets the Wednesday
to Friday of one week in New York's weather, and of another in that of Port Angeles.
"""

import tempfile
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from trajlake.cli import SAMPLE
from trajlake.ingest import ingest
from trajlake.query import Lake

WEEKS = product(["mixed", "cool"], ["comfort_first", "rule_based", "noisy", "energy_saving"])
DAYS = slice(96, 4 * 96 + 1)
ZONE = "perimeter_zn_1"

with tempfile.TemporaryDirectory() as folder:
    ingest(SAMPLE, folder, labels="TrajectoryData_{building}/{climate}/{policy}/*")
    lake, tables, meter = Lake(folder).filter("building = 'officesmall' AND source LIKE '%_ep0_%'"), [], 48_000.0
    for week, (climate, policy) in enumerate(WEEKS):
        (episode,) = lake.filter(f"climate = '{climate}' AND policy = '{policy}'")
        steps = {name: values[DAYS].astype(float) for name, values in episode.columns.items()}
        first = datetime(2030, 1, 2) + timedelta(weeks=week)
        readings = meter - np.cumsum([0, *steps["reward_energy"][:-1]])
        meter = readings[-1]
        table = {
            "Timestamp": [f"{first + timedelta(minutes=15 * row):%m/%d/%Y %H:%M}" for row in range(len(readings))],
            "OAT": steps["obs_outdoor_temperature"].round(1),
            "ZN-T": steps[f"obs_{ZONE}_air_temperature"].round(1),
            "OCC": np.where(steps[f"obs_{ZONE}_occupant_count"] > 0, "Occ", "Unocc"),
            "HTG-SP": steps[f"action_{ZONE}_htg_setpoint"].round(1),
            "KWH": readings.round(2),
        }
        tables.append(pl.DataFrame(table))
pl.concat(tables).write_csv(Path(__file__).with_name("office.csv"))
