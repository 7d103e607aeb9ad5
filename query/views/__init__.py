"""Views: a lake's episodes with other columns, or cut into pieces. Each call gives a snapshot of its own.

A call computes what it must at once, a file at a time, so that its errors come at the call. The results go to the
cache, and stored columns are never copied.
"""

from .columns import drop_columns, rename_columns, with_columns
from .pieces import cut, keep_steps

__all__ = ["cut", "drop_columns", "keep_steps", "rename_columns", "with_columns"]
