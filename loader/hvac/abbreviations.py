"""The short names that building management systems give their points, such as B1.OAT and VAV-10_ZN-T."""

import re
from collections.abc import Iterator

_TEMPERATURE = r"(?:air ?)?(?:t|tmp|temp|temperature|db|dbt|drybulb)"
_OUTDOOR = r"(?:oa|osa|od|out|outside|outdoor|ambient|amb|ext)"
_ZONE = r"(?:zn|rm|spc)"
_SETPOINT = r"(?:sp|spt|stpt)"
# Matched at the end of a name, whose words are parted by spaces. What comes before names the equipment or the zone.
_OF_BUILDING = {
    rf"{_OUTDOOR} ?{_TEMPERATURE}|(?:t|temp) ?(?:oa|out|outside|outdoor|amb|ext)|t dry bul": "outdoor temperature",
    rf"{_OUTDOOR} ?(?:h|rh|hum|humidity)": "outdoor humidity",
    rf"{_OUTDOOR} ?(?:dp|dpt|dewpt|dewpoint|dew point)": "outdoor dewpoint",
}
_OF_ZONE = {
    rf"{_ZONE} ?(?:t|tmp|temp)|zat|znt": "air temperature",
    rf"{_ZONE} ?(?:h|rh)": "air humidity",
    rf"(?:act|eff)? ?htg ?{_SETPOINT}": "heating setpoint",
    rf"(?:act|eff)? ?clg ?{_SETPOINT}": "cooling setpoint",
}
_OF_EQUIPMENT = {
    r"(?:sa|da) ?(?:t|tmp|temp)": "supply temperature",
    r"ra ?(?:t|tmp|temp)": "return temperature",
    r"ma ?(?:t|tmp|temp)": "mixed temperature",
}
_UNIT = r"(?: (?:c|f|k|degc|degf|deg c|deg f|pct))?"


def spelt_out(name: str) -> str:
    """`name` as `read_names` understands it; unchanged where it ends in none of the abbreviations."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name))).lower()

    def found(table: dict[str, str]) -> Iterator[tuple[str, str, str]]:
        for pattern, quantity in table.items():
            if match := re.search(rf"(?:^| )(?:{pattern}){_UNIT}$", words):
                yield words[: match.start()], match[0], quantity

    for before, ending, quantity in found(_OF_BUILDING):
        # After a coil's or a boiler's name, "out" is its outlet.
        return name if before and re.search(r"out(?!door|side)", ending) else quantity
    # In lower case, "mat" and "sat" are other things. Zones such as core_zn keep their whole name.
    for before, _, quantity in found(_OF_ZONE | (_OF_EQUIPMENT if name != name.lower() else {})):
        return name if re.search(r"\b(?:core|perimeter)\b", before) else f"{before} {quantity}".strip()
    return name
