"""All that asks questions of a lake, in polars."""

from .lake import Lake
from .stats import Stats

__all__ = ["Lake", "Stats"]
