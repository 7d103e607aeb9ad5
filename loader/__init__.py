"""All that feeds a model: samples, tokens, windows, replay and live histories. It imports torch only when needed."""

import sys
from typing import TYPE_CHECKING, Any

from .acting.commands import CommandHistory
from .acting.live import LiveWindow
from .replay.buffer import ReplayBuffer
from .replay.fragments import FragmentBuffer, FragmentDataDict
from .replay.mix import Mix
from .replay.transitions import Transitions
from .samples import Samples
from .takes.take import Take
from .tokens.tokenizer import Tokenizer

if TYPE_CHECKING:
    from .pytorch.scaler import Scaler
    from .pytorch.windows import WindowDataset

__all__ = [
    "CommandHistory",
    "FragmentBuffer",
    "FragmentDataDict",
    "LiveWindow",
    "Mix",
    "ReplayBuffer",
    "Samples",
    "Scaler",
    "Take",
    "Tokenizer",
    "Transitions",
    "WindowDataset",
]

# Stored pickles, such as a whole model with a Scaler in it, name their classes by these modules.
for _former in ("replay.scaler", "windows", "windows.dataset", "windows.takes"):
    sys.modules[f"{__name__}.{_former}"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name not in ("Scaler", "WindowDataset"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .pytorch import scaler, windows

    return scaler.Scaler if name == "Scaler" else windows.WindowDataset


def __dir__() -> list[str]:
    return __all__
