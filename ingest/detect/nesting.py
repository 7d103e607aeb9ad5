"""Moved to `ingest.nesting`."""

from typing import Any

from .. import nesting
from ..arrays import Arrays
from ..infer.naming import UsualNaming
from ..options import Options


def runs(tree: Any, options: Options) -> list[Arrays]:
    return nesting.runs(tree, options, UsualNaming(options.keys).roles_if_any)
