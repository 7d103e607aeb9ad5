"""Episodes out of a lake, into other formats."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...schema.episode import Episode, checked_episode, stored_episode
from ...schema.errors import DataError, unknown_name
from ...schema.exported import Exported
from ...schema.patience import patiently
from ...schema.storage import Location, is_url, local_path, open_store
from . import arrays, lake, lerobot, minari

FORMATS = ("lake", "npz", "d4rl", "minari", "lerobot")


@dataclass(frozen=True)
class ExportReport:
    """How many `episodes` and `steps` were written. `notes` says what the format could not hold, or the lake lacked."""

    episodes: int
    steps: int
    notes: list[str]


def export(
    episodes: Iterable[Episode], to: Location, *, format: str = "lake", drop_last_step: bool = False
) -> ExportReport:
    """Write episodes, such as a `Lake`, to a new file or folder. It appears whole or not at all.

    Nothing is invented, and the report's notes say what was left out. The formats are:

    - "lake" keeps everything, weights and shares included. A dataset card gives the calls that made a view. It holds no
      readings, so a log cannot grow there.
    - "npz" has a file for each episode, as the old loader reads them. Labels go to `episodes.json`.
    - "d4rl" is flat arrays in HDF5 or npz, and needs one layout. An unknown ending becomes a timeout.
      `next_observations` needs final observations.
    - "minari" keeps observations, actions and the total reward. It needs one layout, rewards and final observations,
      and a name that ends in a version, such as `-v0`.
    - "lerobot" is LeRobot 3, and needs one layout. Plain observations become `observation.state`, and the label `task`
      the task. Other labels and final observations are left out.

    "npz" and "d4rl" write `time` as int64 microseconds and the clock as `time_clock`, which `ingest` reads back.
    "minari" puts `time` into `infos`.

    "lake" and "lerobot" copy a camera's packets, and the others get decoded arrays. For "lerobot", each episode gets a
    video, and arrays become PNG. Video is encoded again only where its packets cannot stand alone, as when a piece
    begins in an open group of pictures. That loses nothing, but is many times larger.

    Args:
        drop_last_step: An episode that has no final observation gives up its last step to provide one.
    """
    if format not in FORMATS:
        raise ValueError(unknown_name("format", format, FORMATS))
    if drop_last_step and format not in ("d4rl", "minari"):
        raise ValueError("drop_last_step is for the d4rl and minari formats, which need final observations.")
    # Some formats go through the episodes twice.
    source = _Source(list(episodes) if iter(episodes) is episodes else episodes, drop_last_step)
    if next(iter(source), None) is None:
        raise DataError("There are no episodes to export. Check the selection.")
    notes: set[str] = set()
    origin: Exported = getattr(episodes, "__exported__", Exported)()
    if format != "lake" and origin.hidden:
        notes.add(f"{format} has no place for weights or shares. Only the lake format keeps them")
    if format == "lake" and is_url(to):
        if open_store(to).entries(""):
            raise DataError(f"{to} exists already. Export to a new place.")
        lake.write(source, to, origin)
    else:
        name = minari.dataset_id(Path(local_path(to))) if format == "minari" and not is_url(to) else ""
        with _appearing(to) as draft:
            if format == "lake":
                lake.write(source, draft, origin)
            elif format == "minari":
                minari.write(source, draft, name, notes)
            elif format == "lerobot":
                lerobot.write(source, draft, notes)
            else:
                (arrays.write_npz if format == "npz" else arrays.write_d4rl)(source, draft, notes)
    if source.shortened:
        notes.add(f"{source.shortened:,} episodes gave up their last step, whose observation is now the final one")
    return ExportReport(source.episodes, source.steps, sorted(notes))


class _Source:
    """Counts what its latest pass has given out."""

    def __init__(self, episodes: Iterable[Episode], drop_last_step: bool) -> None:
        self._episodes, self._drop_last_step = episodes, drop_last_step
        self.episodes = self.steps = self.shortened = 0

    def __iter__(self) -> Iterator[Episode]:
        self.episodes = self.steps = self.shortened = 0
        for episode in map(checked_episode, self._episodes):
            if self._drop_last_step and not episode.final_columns:
                self.shortened += 1
                if len(episode) == 1:
                    continue
                row = {"episode_id": episode.id, "source": episode.source, "terminated": False, "truncated": False}
                final = {field.name: episode.columns[field.name][-1, ...] for field in episode.layout.observed}
                steps = {name: column[:-1] for name, column in episode.columns.items()}
                episode = stored_episode(steps, final, row, episode.labels, episode.clock)
            self.episodes, self.steps = self.episodes + 1, self.steps + len(episode)
            yield episode


@contextlib.contextmanager
def _appearing(to: Location) -> Iterator[Path]:
    if is_url(to):
        raise DataError(f"{to}: only the lake format can be exported to a URL. Export to a folder, then upload it.")
    target = Path(local_path(to)).absolute()
    if target.is_file() or (target.is_dir() and any(target.iterdir())):
        raise DataError(f"{to} exists already. Export to a new place.")
    scratch = target.with_name(f".export-{secrets.token_hex(4)}")
    scratch.mkdir(parents=True)
    try:
        yield scratch / target.name
        if target.is_dir():  # Windows renames nothing over a folder, even an empty one.
            target.rmdir()
        patiently(os.replace, scratch / target.name, target)
    finally:
        shutil.rmtree(scratch)
