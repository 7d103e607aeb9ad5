"""All that trajlake knows about buildings: zones, quantities, comfort and the context vector.

The rest of the loader sees it through `Conventions`, and the `Context` that they give for a layout.
"""

from .context import Context
from .conventions import Conventions, objective_order
from .names import Meaning
from .old_loader import OldLoader

__all__ = ["Context", "Conventions", "Meaning", "OldLoader", "objective_order"]
