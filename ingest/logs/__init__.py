"""Logs: readings of points, at any times and in any number of files, put on a grid of rows."""

from .features import check_log_options
from .known import without_logged
from .recognition import Hint, log_hint
from .run import ingest_logs

__all__ = ["Hint", "check_log_options", "ingest_logs", "log_hint", "without_logged"]
