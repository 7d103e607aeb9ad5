"""All that trajlake knows about buildings: zones, quantities, comfort and the context vector."""

from collections.abc import Iterable

OBJECTIVES = ("energy", "comfort")


def objective_order(names: Iterable[str]) -> list[str]:
    """Energy and comfort first, whatever their order in the files."""
    return sorted(names, key=lambda name: OBJECTIVES.index(name) if name in OBJECTIVES else len(OBJECTIVES))
