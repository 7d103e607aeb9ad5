"""Whether Accelerate is reading a stream. It shares one among ranks, and reads ahead, with no word to the dataset.

So the call stack has to tell. A forked DataLoader worker inherits it, and a spawned one is pickled inside it.
"""

from .callers import ACCELERATE, frames_in


def is_calling() -> bool:
    return bool(frames_in(ACCELERATE))


def is_iterating() -> bool:
    return any(frame.f_code.co_name == "__iter__" for frame in frames_in(ACCELERATE))
