"""Rules on how a table's rows and cells are read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TableRules:
    header_line: int | None = None
    """The line, or a sheet's row, that names the columns. The first is 1."""
    first_table: bool | None = None
    """Reading stops where a table with other columns begins."""
    remarks: bool | None = None
    """Lines of text between the rows mean nothing, and are left out."""
    ragged: bool | None = None
    """A row with too few cells lacks its last ones, which are blank."""
    units: str | None = None
    """The unit for each column or point that has several, as in "fan=kW;room=°C"."""
