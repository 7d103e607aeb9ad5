"""All that feeds a model: tokens, windows, replay and live histories."""

from .acting.commands import CommandHistory
from .acting.live import LiveWindow
from .replay.buffer import ReplayBuffer
from .replay.fragments import FragmentBuffer, FragmentDataDict
from .replay.mix import Mix
from .replay.scaler import Scaler
from .replay.transitions import Transitions
from .tokens.tokenizer import Tokenizer
from .windows.dataset import WindowDataset
from .windows.takes import Take

__all__ = [
    "CommandHistory",
    "FragmentBuffer",
    "FragmentDataDict",
    "LiveWindow",
    "Mix",
    "ReplayBuffer",
    "Scaler",
    "Take",
    "Tokenizer",
    "Transitions",
    "WindowDataset",
]
