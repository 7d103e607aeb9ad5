"""All that trajlake knows about buildings: zones, quantities, comfort and the context vector.

The rest of the loader sees it through `Conventions`, and the `Context` that they give for a layout.
"""

from .context import Context, Span
from .conventions import Conventions, FormatOne, objective_order
from .names import Meaning
from .old_loader import OldLoader

__all__ = ["Context", "Conventions", "FormatOne", "Meaning", "OldLoader", "Span", "objective_order"]
