"""Episodes in and out of a lake."""

from .maintenance import compact, remove, vacuum, verify
from .options import Limits
from .report import IngestReport
from .run import ingest
from .writer import Writer

__all__ = ["IngestReport", "Limits", "Writer", "compact", "ingest", "remove", "vacuum", "verify"]
