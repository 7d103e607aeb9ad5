"""Whether Accelerate is reading a stream. It shares one among ranks, and reads ahead, with no word to the dataset.

So the call stack has to tell. A forked DataLoader worker inherits it, and a spawned one is pickled inside it.
"""

import sys
import traceback

_MODULE = "accelerate.data_loader"


def _calls() -> list[str]:
    """The names of its loaders' methods that are running."""
    frames = traceback.walk_stack(sys._getframe()) if _MODULE in sys.modules else ()
    return [frame.f_code.co_name for frame, _ in frames if frame.f_globals.get("__name__") == _MODULE]


def is_calling() -> bool:
    return bool(_calls())


def is_iterating() -> bool:
    return "__iter__" in _calls()
