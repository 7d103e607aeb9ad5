"""A file for each outside format. A format only reads named arrays; `infer` and `cut` make episodes of them."""

from functools import cache
from importlib.metadata import entry_points

from ...schema.errors import DataError
from . import (
    csv,
    excel,
    hdf5,
    json_files,
    lerobot,
    matlab,
    minari,
    npy,
    npz,
    parquet,
    pickles,
    pt,
    rlds,
    sinergym,
    zarr,
)
from .base import Format

ENTRY_POINTS = "trajlake.formats"

# The first to recognise a path reads it, so datasets stand before the kinds of file that they are made of.
BUILT_IN = (
    minari.FORMAT,
    lerobot.FORMAT,
    sinergym.FORMAT,
    rlds.FORMAT,
    zarr.FORMAT,
    npy.FOLDER,
    npz.FORMAT,
    hdf5.FORMAT,
    pickles.FORMAT,
    parquet.PARQUET,
    parquet.ARROW,
    csv.FORMAT,
    excel.FORMAT,
    json_files.FORMAT,
    pt.FORMAT,
    matlab.FORMAT,
    npy.FILE,
)
_registered: dict[str, Format] = {}


def register_format(format: Format) -> None:
    """Let `ingest` read one more format. It is asked before the built-in ones, and replaces any of its name.

    For the `trajlake` command to find a format, name it in your package's `pyproject.toml` instead:

    ```toml
    [project.entry-points."trajlake.formats"]
    rig = "my_package.formats:RIG"
    ```
    """
    if not isinstance(format, Format):
        raise TypeError(f"register_format takes a trajlake.ingest.Format, not a {type(format).__name__}.")
    _registered[format.name] = format


def known_formats() -> dict[str, Format]:
    """By name, in the order in which they are asked."""
    found: dict[str, Format] = {}
    for format in (*_registered.values(), *_installed(), *BUILT_IN):
        found.setdefault(format.name, format)
    return found


@cache
def _installed() -> list[Format]:
    found = []
    for point in entry_points(group=ENTRY_POINTS):
        try:
            found.append(point.load())
            if not isinstance(found[-1], Format):
                raise TypeError("it is not a trajlake.ingest.Format")
        except Exception as error:
            raise DataError(
                f"The format {point.name!r} ({point.value}) cannot be loaded: {error}. Mend or uninstall its package."
            ) from error
    return found
