"""The buildings: their zones, who is in them when, and what is comfortable."""

from dataclasses import dataclass

from weeks import Period

BANDS = {"winter": (20.0, 23.5), "summer": (23.0, 26.0)}
"""Sinergym's comfort bands, in °C."""

WEATHER = {
    "new york": "USA_NY_New.York-J.F.Kennedy.Intl.AP.744860_TMY3.epw",
    "denver": "USA_CO_Aurora-Buckley.Field.ANGB.724695_TMY3.epw",
    "tokyo": "JPN_Tokyo.Hyakuri.477150_IWEC.epw",
    "stockholm": "SWE_Stockholm.Arlanda.024600_IWEC.epw",
    "pittsburgh": "USA_PA_Pittsburgh-Allegheny.County.AP.725205_TMY3.epw",
}


@dataclass(frozen=True)
class Building:
    """People are in from `opens` o'clock until `closes`, which has an hour for each day from Monday. 0 is shut."""

    rooms: list[str]
    """The zones, as EnergyPlus names them."""
    meters: list[str]
    opens: int
    closes: list[int]

    @property
    def zones(self) -> list[str]:
        return [f"zone_{number}" for number in range(1, len(self.rooms) + 1)]

    @property
    def obs_keys(self) -> list[str]:
        inside = [f"{zone}_{name}" for zone in self.zones for name in ("temperature", "people")]
        meters = [f"meter_{number}_joules" for number in range(1, len(self.meters) + 1)]
        return ["hours_to_open", "outdoor_temperature", *inside, *meters]

    @property
    def action_keys(self) -> list[str]:
        return [f"{zone}_{side}_setpoint" for zone in self.zones for side in ("heating", "cooling")]

    def hours_to_open(self, now: float) -> float:
        """`now` is in hours since Monday began. It knows of no holidays."""
        day = next(day for day, closes in enumerate(self.closes * 2) if closes and now < 24 * day + closes)
        return max(24 * day + self.opens - now, 0)


_FLOORS = ["Core_bottom", "Core_mid", "Core_top"]
_FLOORS += [f"Perimeter_{floor}_ZN_{side}" for floor in ("bot", "mid", "top") for side in range(1, 5)]
_POWER, _GAS = "Electricity:HVAC", "NaturalGas:HVAC"
BUILDINGS = {
    "5zone": Building([f"SPACE{n}-1" for n in range(1, 6)], [_POWER], 8, [21] * 5 + [0, 0]),
    "shop": Building([f"ZN_1_FLR_1_SEC_{n}" for n in range(1, 6)], [_POWER], 10, [19] * 5 + [0, 0]),
    "warehouse": Building(["Zone1 Office"], [_POWER, _GAS], 6, [18] * 6 + [0]),
    "office": Building(_FLOORS, [_POWER, _GAS], 6, [24] * 5 + [19, 18]),
    "officegrid": Building(
        ["Basement", *_FLOORS], [_POWER, "Electricity:Plant", "Heating:NaturalGas"], 6, [24] * 5 + [17, 0]
    ),
}


def facts(period: Period) -> dict[str, float]:
    """What every controller is told beforehand: the comfort band, a weekday's open hours and the number of zones."""
    building, (low, high) = BUILDINGS[period.building], BANDS[period.season]
    return {"low": low, "high": high, "open_hours": building.closes[0] - building.opens, "zones": len(building.zones)}
