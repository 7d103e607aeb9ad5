"""Turning whatever a parser raises into an error about the file."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ...schema.errors import DataError, MissingExtraError


@contextmanager
def blaming_the_file(format: str) -> Iterator[None]:
    """Parsers fail on a damaged file in ways without number; to the user they all mean the same."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (DataError, ConnectionError):
        raise
    except MissingExtraError as error:
        raise DataError(str(error)) from None
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"it cannot be opened: {error.strerror or error}.") from None
    except MemoryError:
        raise DataError("it does not fit in memory. Split it, or store it as HDF5, which is read in pieces.") from None
    except Exception as error:
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise DataError(f"it is truncated, damaged or not {format} ({detail}). Write or copy it again.") from None
