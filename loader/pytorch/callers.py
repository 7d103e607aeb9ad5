"""What trainers and loaders do not tell a dataset, but the call stack does."""

import sys
import traceback
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

ACCELERATE = "accelerate.data_loader"
_LIGHTNING = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_STATEFUL = "torchdata.stateful_dataloader.stateful_dataloader"


def frames_in(*modules: str) -> list[FrameType]:
    """The calls into these modules that are running, innermost first."""
    frames = traceback.walk_stack(sys._getframe()) if any(name in sys.modules for name in modules) else ()
    return [frame for frame, _ in frames if frame.f_globals.get("__name__") in modules]


def expects_the_rest() -> bool:
    """Whether a StatefulDataLoader restores for the user's own loop. Its next pass is then the rest of the one that was
    saved, even if nothing is left of that."""
    return bool(frames_in(_STATEFUL)) and not frames_in(ACCELERATE, *_LIGHTNING)


def drops_the_iterator() -> bool:
    """Whether a StatefulDataLoader starts workers to restore a pass that had ended. It then makes another iterator."""
    states = (frame.f_locals.get("next_iter_state") for frame in frames_in(_STATEFUL))
    return any(state and state.get("_iterator_finished") for state in states)


class Progress(NamedTuple):
    """`batches` of the epoch are done. `plain_loader` is the stream's DataLoader, if that has no state."""

    epoch: int
    batches: int
    plain_loader: DataLoader[Any] | None


def lightning_progress() -> Progress | None:
    """While Lightning sets up its training data. It asks for the length before workers start, and again after."""
    frames = [frame for frame in frames_in(*_LIGHTNING) if frame.f_code.co_name == "setup_data"]
    if not frames:
        return None
    loop = frames[0].f_locals["self"]
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    loaders = (frame.f_locals.get("self") for frame in frames_in(DataLoader.__module__))
    plain = next((one for one in loaders if isinstance(one, DataLoader) and not hasattr(one, "state_dict")), None)
    if epochs.started == epochs.processed:
        return Progress(epochs.processed, 0, plain)
    if batches.is_last_batch:
        return Progress(epochs.processed + 1, 0, plain)
    return Progress(epochs.processed, batches.current.processed, plain)
