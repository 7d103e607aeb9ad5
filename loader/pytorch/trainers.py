"""What trainers do to a stream without saying so. They give no hook, so the call stack shows who is driving."""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType

REPEATS = (
    "This WindowDataset gives the same windows as in its last epoch. Pass advance=True to begin a new epoch with each "
    "pass, or call set_epoch before each. If repeating is meant, as for validation, pass advance=False."
)
RESTARTS = (
    "Lightning is in epoch {epoch}, but this WindowDataset gives the windows of its first again: Lightning never calls "
    "set_epoch on a dataset. Pass advance=True. To resume from checkpoints too, hand Lightning the dataset itself, or "
    "a StatefulDataLoader. If repeating is meant, pass advance=False."
)
SHARDS_TWICE = (
    "Accelerate, which the Hugging Face Trainer uses, shares a stream among ranks itself, and so does this "
    "WindowDataset: only 1 window in {world_size} would be read. Pass world_size=1, or use Samples."
)


def _frames_of(*packages: str) -> Iterator[FrameType]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").startswith(packages):
            yield frame


def under_accelerate() -> bool:
    return any(_frames_of("accelerate.data_loader"))


def lightning_training_epoch() -> int:
    """The epoch of the Lightning trainer that is asking for training batches; 0 if there is none."""
    frames = _frames_of("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
    trainer = next((frame.f_locals.get("self") for frame in frames), None)
    return getattr(trainer, "current_epoch", 0) if getattr(trainer, "training", False) else 0
