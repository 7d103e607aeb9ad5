"""Moved to `ingest.infer.nesting`."""

from ..infer.nesting import runs

__all__ = ["runs"]
