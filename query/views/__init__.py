"""Views: a lake's episodes with other columns, or cut into pieces. Each call gives a snapshot of its own.

A call computes what it must at once, a file at a time, so that its errors come at the call. The results go to the
cache, and stored columns are never copied.
"""

from .columns import drop_columns, rename_columns, with_columns
from .join import join
from .lookup import Lookup
from .pieces import cut, keep_steps
from .unstack import unstack

__all__ = ["Lookup", "cut", "drop_columns", "join", "keep_steps", "rename_columns", "unstack", "with_columns"]
