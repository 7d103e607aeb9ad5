"""The cache that views and loaders share: its folder, its limit and its files. No polars, so a worker may use it."""

from .results import Result, key_of, stem_of

__all__ = ["Result", "key_of", "stem_of"]
