"""Episodes that were read before their turn: in memory up to a limit, and beyond it in a temporary file."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Iterable, Iterator

from ..schema.episode import Episode

HELD_BYTES = 256 << 20


def room() -> int:
    """How many bytes of episodes may wait at one time."""
    return HELD_BYTES + shutil.disk_usage(tempfile.gettempdir()).free // 4


def in_turn(episodes: Iterator[Episode], ids: Iterable[str]) -> Iterator[Episode]:
    """The episodes in the order of `ids`, each as soon as it has come."""
    held: dict[str | None, tuple[Episode, int]] = {}
    offsets: dict[str | None, int] = {}
    free = HELD_BYTES
    with tempfile.SpooledTemporaryFile(1) as file:  # It is made at the first write, and has no name.
        for id in ids:
            while id not in held and id not in offsets:
                episode = next(episodes)
                size = 0 if episode.id == id else sum(values.nbytes for values in episode.columns.values())
                if size <= free:
                    held[episode.id], free = (episode, size), free - size
                else:
                    offsets[episode.id] = file.seek(0, os.SEEK_END)
                    pickle.dump(episode, file, pickle.HIGHEST_PROTOCOL)
            if id in held:
                episode, size = held.pop(id)
                free += size
            else:
                file.seek(offsets.pop(id))
                episode = pickle.load(file)
            yield episode
