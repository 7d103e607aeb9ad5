"""Moved to `ingest.roles` and `ingest.infer.names`."""

from ..infer.names import assign_roles, is_descriptive, recognised
from ..roles import MissingKeyError, Roles, matching

__all__ = ["MissingKeyError", "Roles", "assign_roles", "is_descriptive", "matching", "recognised"]
