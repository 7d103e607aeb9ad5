"""Files that a lake has as part of a log, given again without `every`."""

import posixpath

from ...schema.format.index import EpisodeIndex
from ...schema.format.manifest import Manifest
from ..options import Options
from ..report import IngestReport, Outcome
from ..sources import Source
from .members import identify
from .records import Records


def without_logged(
    sources: list[Source], manifest: Manifest, index: EpisodeIndex, options: Options, report: IngestReport
) -> tuple[list[Source], dict[str, list[str]]]:
    """The sources that are left to read and, by their places, the ids that `replace` takes out for them."""
    owners = {}
    for record in Records(index.store).live(manifest, index):
        owners |= {key: record for part in record.parts if part.counts for key in (part.place, part.identity)}
    if not owners:
        return sources, {}
    names = {key[1] for key in owners if isinstance(key, tuple)}
    places, left, replacing = {source.place for source in sources}, [], {}
    for source in sources:
        record = owners.get(source.place)
        if record is None and posixpath.basename(source.name) in names and source.key in source.files:
            with source.fetched() as root:
                record = owners.get(identify(source, root).identity)
        if record and not (options.replace and all(part.place in places for part in record.parts if part.counts)):
            outcome = Outcome(source.path, "known")
            outcome.reading.warnings.add(
                "it was ingested with other options (every), as part of a log, and stays as it is. To read all the "
                "log's files again with these: --replace (replace=True)"
            )
            report._count(outcome, is_moved=False)
            continue
        left.append(source)
        replacing |= {source.place: record.ids} if record else {}
    return left, replacing
