"""A new lake, with a dataset card."""

import html
import itertools
import re
from collections import Counter
from collections.abc import Iterable

from ...schema.episode import Episode
from ...schema.errors import listing
from ...schema.exported import Exported
from ...schema.format.segments import episode_cost, step_cost
from ...schema.labels import FAMILY
from ...schema.layout import Layout
from ...schema.storage import Location, open_store
from ..writer import Writer

CARD = "README.md"
_BATCH_BYTES = 8 << 20


def write(episodes: Iterable[Episode], to: Location, origin: Exported) -> None:
    columns = {FAMILY: origin.families(), **origin.hidden}
    card, rows = _Card(), zip(*columns.values(), strict=True)
    with Writer(to, partition_by=origin.partition_by) as writer:
        # Many at a time: a short episode costs more to add than to store.
        for (layout, *_), run in itertools.groupby(episodes, lambda e: (e.layout, e.clock, bool(e.final_columns))):
            held, size = list[Episode](), 0
            for episode in run:
                if size >= _BATCH_BYTES:
                    writer._add_checked(held)
                    held, size = [], 0
                held.append(episode)
                size += len(episode) * step_cost(layout) + episode_cost(layout)
                card.add(episode, layout)
                hidden = zip(columns, next(rows, [None]), strict=True)
                episode.labels |= {name: value for name, value in hidden if value is not None}
            writer._add_checked(held)
    open_store(to).write(CARD, card.text(origin).encode())


class _Card:
    def __init__(self) -> None:
        self._layouts: dict[Layout, list[int]] = {}
        self._returns: dict[str, list[float]] = {}
        self._labels: dict[str, Counter[object]] = {}
        self._endings: Counter[str] = Counter()

    def add(self, episode: Episode, layout: Layout) -> None:
        self._layouts.setdefault(layout, []).append(len(episode))
        for field in layout.scalars("reward"):
            self._returns.setdefault(field.key, []).append(float(episode.columns[field.name].sum(dtype=float)))
        for name, value in episode.labels.items():
            self._labels.setdefault(name, Counter())[value] += 1
        ending = "terminated" if episode.terminated else "truncated" if episode.truncated else "unfinished or unknown"
        self._endings[ending] += 1

    def text(self, origin: Exported) -> str:
        lengths = [length for group in self._layouts.values() for length in group]
        layouts = [
            [layout.id, f"{len(group):,}", f"{sum(group):,}"]
            + [listing((f.key for f in layout.fields if f.role == role), 200) for role in ("obs", "action")]
            for layout, group in self._layouts.items()
        ]
        returns = [
            [name, *(f"{x:.6g}" for x in (min(v), sum(v) / len(v), max(v)))] for name, v in self._returns.items()
        ]
        labels = [[name, listing(f"{v} ({n:,})" for v, n in seen.most_common())] for name, seen in self._labels.items()]
        calls = [[origin.path, str(number), call] for number, call in enumerate(origin.calls, 1)]
        parts = [
            "# Dataset card",
            f"{len(lengths):,} episodes, {sum(lengths):,} steps ({min(lengths):,} to {max(lengths):,} an episode). "
            f"Endings: {listing(f'{count:,} {ending}' for ending, count in self._endings.items())}.",
            "This is a trajlake lake: Parquet with a row per episode in `episodes/` and a row per step in `steps/`. "
            "Row t holds an observation, the action taken from it, and the reward that followed.",
            '```python\nfrom trajlake.query import Lake\n\nlake = Lake("path/to/this/folder")\n```',
            _table("Origin", ["a view of", "step", "call"], calls),
            _table("Layouts", ["layout", "episodes", "steps", "observations", "actions"], layouts),
            _table("Returns", ["objective", "min", "mean", "max"], returns),
            _table("Labels", ["label", "values (episodes)"], labels),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"


def _table(title: str, header: list[str], rows: list[list[str]]) -> str:
    def cell(text: str) -> str:
        return re.sub(r"([\\`*|\[\]])", r"\\\1", html.escape(" ".join(text.split()), quote=False))

    lines = [f"| {' | '.join(map(cell, row))} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {title}", "", *lines]) if rows else ""
