"""Telling the user that files which were not read as episodes look like a log."""

from dataclasses import dataclass

from ...schema.errors import DataError, listing
from ..arrays import as_text
from ..formats.table_files import is_table_file
from ..options import Options
from ..sources import Source
from .features import choose_rules
from .run import Read
from .sheets import Known, Sheet

_FILES_TRIED = 5


@dataclass(frozen=True)
class Hint:
    """`is_sure` unless the keys given suit a table of steps. Only a wide table could be read as one at all."""

    text: str
    is_sure: bool
    is_wide: bool


def log_hint(sources: list[Source], read: Read, options: Options) -> Hint | None:
    tables = sorted((s for s in sources if is_table_file(s.key) and not s.is_dataset), key=lambda source: source.size)
    for source in tables[:_FILES_TRIED]:
        (outcome,) = read([source], options, Known())
        sheets = outcome.log_file.sheets if outcome.log_file else []
        if sheets and (hint := _hint(sheets[0], as_text(source.name), options)):
            return hint
    return None


def _hint(sheet: Sheet, name: str, options: Options) -> Hint | None:
    is_long = bool(sheet.about["point"])
    is_wide = not is_long and len(sheet.series) > 1
    try:
        has_roles = bool(choose_rules((series.name for series in sheet.series), options))
    except DataError:
        has_roles = False
    if not is_wide or not (has_roles or options.keys.keys() & {"obs", "action"}):
        holds = "a row for each reading" if is_long else "a column for each point" if is_wide else "one point"
        text = (
            f"This looks like a log: {name} has the clock {listing(map(repr, sheet.about['time']))} and {holds}.\n"
            "Run again with --dry-run (dry_run=True), which lists the points and prints a recipe to edit. Or give the "
            "time between rows and name the points: --every 15m --key obs=POINT --key action=POINT (every=..., "
            "keys=...)"
        )
        return Hint(text, True, is_wide)
    if has_roles and sheet.counts.min() < sheet.counts.max():
        text = (
            f"This looks like a log: {name} has blank cells where a point was not read. To hold each reading until "
            "the next, give the time between rows: --every 15m (every=...)"
        )
        return Hint(text, False, is_wide)
    return None
