"""Moved to `ingest.roles` and `ingest.infer.names`."""

from ..infer.names import assign_roles
from ..roles import Roles, matching

__all__ = ["Roles", "assign_roles", "matching"]
