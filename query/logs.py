"""The logs that a selection's episodes came from, whose rules a live controller goes by."""

from dataclasses import replace

from ..schema.format.files import MissingError
from ..schema.format.history import load_manifest
from ..schema.format.logs import Log, read_logs
from .selection import Selection
from .stored import stored_ids


def logs_of(selection: Selection) -> list[Log]:
    """Without their files, and with only the ids of these episodes."""
    snapshot = selection.snapshot
    try:
        logs = list(read_logs(snapshot.store, snapshot.manifest) if snapshot.logs is None else snapshot.logs)
    except MissingError:  # A log has grown since the lake was opened, and its earlier record has been vacuumed.
        logs = list(read_logs(snapshot.store, load_manifest(snapshot.store)))
    ids = set(stored_ids(selection.parts)) if logs else set[str]()
    own = (replace(log, versions=[], counts=[], ids=[name for name in log.ids if name in ids]) for log in logs)
    return [log for log in own if log.ids]
