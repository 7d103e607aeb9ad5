"""Episodes in and out of a lake."""

from .cluster import RayExecutor
from .exports import ExportReport, export
from .formats import Format, register_format
from .maintenance import compact, remove, vacuum, verify
from .options import Limits
from .questions import Answer, Question
from .recording.environments import record_env
from .recording.fragmenter import Fragmenter
from .recording.recorder import Recorder
from .report import IngestReport
from .run import ingest
from .writer import Writer

__all__ = [
    "Answer",
    "ExportReport",
    "Format",
    "Fragmenter",
    "IngestReport",
    "Limits",
    "Question",
    "RayExecutor",
    "Recorder",
    "Writer",
    "compact",
    "export",
    "ingest",
    "record_env",
    "register_format",
    "remove",
    "vacuum",
    "verify",
]
