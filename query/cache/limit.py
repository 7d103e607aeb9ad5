"""How large the cache may be."""

import errno
import os
import shutil
from pathlib import Path

from ...schema.sizes import parse_size, size_text

LIMIT_VARIABLE = "TRAJLAKE_CACHE_LIMIT"
_DEFAULT_SHARE = 0.25


class OverLimitError(OSError):
    """The files that are needed at one time do not fit within the limit."""


def given_limit() -> int | None:
    """The user's, which is never exceeded."""
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    return parse_size(LIMIT_VARIABLE, text) if text else None


def default_limit(folder: Path) -> int:
    """A share of the disk. Unlike a given limit, it yields to the files that are in use."""
    return int(_DEFAULT_SHARE * shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).total)


def check_limit(folder: Path, needed: int, purpose: str, advice: str) -> None:
    if (limit := given_limit()) and needed > limit:
        raise OverLimitError(
            errno.EDQUOT,
            f"The cache in {folder} needs {size_text(needed, up=True)} {purpose}, and {LIMIT_VARIABLE} is "
            f"{os.environ[LIMIT_VARIABLE]}. Raise the limit, or {advice}.",
        )
