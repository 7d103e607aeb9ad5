"""All that feeds a model: tokens, windows, replay and live histories."""

from .acting.live import LiveWindow
from .tokens.tokenizer import Tokenizer
from .windows.dataset import WindowDataset
from .windows.takes import Take

__all__ = ["LiveWindow", "Take", "Tokenizer", "WindowDataset"]
