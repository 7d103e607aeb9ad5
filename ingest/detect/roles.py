"""Moved to `ingest.infer.roles`."""

from ..infer.roles import checked_roles

__all__ = ["checked_roles"]
