"""What all figures have in common."""

import html
from typing import Any

PALETTE = (
    *("#2a78b5", "#e8853a", "#3a9e62", "#d1495b", "#8d6bc4"),
    *("#8c6a52", "#d87ab8", "#17a8b8", "#aaa832", "#7d8791"),
)


def plain(value: object) -> str:
    """Plotly reads tags and entities in any text, and templates in hover text."""
    shown = f"{value:.6g}" if isinstance(value, float) else str(value)
    return html.escape(shown if len(shown) <= 80 else f"{shown[:79]}…", quote=False).replace("%{", "%&#123;")


def styled(figure: Any, height: int) -> Any:
    margin = {"l": 70, "r": 20, "t": 60, "b": 50}
    figure.update_layout(template="plotly_white", height=height, margin=margin, font={"size": 12})
    return figure.update_annotations(font_size=13)
