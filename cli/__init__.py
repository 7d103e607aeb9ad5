"""The `trajlake` command."""

from pathlib import Path

from .main import main

SAMPLE = Path(__file__).parent / "sample"
"""The bundled cut of building-control episodes, as npz files."""

__all__ = ["SAMPLE", "main"]
