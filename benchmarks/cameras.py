"""Frames of 640 x 480 AV1, against a PyAV container that is kept open and, where it is installed, LeRobot."""

import importlib
import importlib.util
import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from robot_files import FPS, moving, robot, video_path, write_tables, write_video

from trajlake.ingest import export, ingest
from trajlake.loader import Samples, Take, WindowDataset
from trajlake.query import Lake

from measure import Result, about, in_new_process, rates, seconds
from workspace import Workspace

FULL, SIZE, LENGTHS, CAMERA = (480, 640), (224, 224), (300,) * 6, "obs_images.top"
_DECODED, _CACHED = 192, 4096  # Frames in one turn.
_WORKER = """
import re, sys
import numpy as np
from trajlake.loader import Samples, Take
from trajlake.query import Lake
samples = Samples(Lake(sys.argv[1]), {"x": Take("obs_images.top", size=(224, 224))}, numpy=True)
for indices in np.array_split(np.arange(2000) * 7 % len(samples), 125):
    samples[indices]
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000)
"""


def _small_cache(space: Workspace) -> Any:
    """In it, frames are decoded as they are drawn."""
    return mock.patch.dict(os.environ, TRAJLAKE_CACHE=str(space.folder()), TRAJLAKE_CACHE_LIMIT="4MB")


class OpenContainer:
    """The best that PyAV gives by itself: one thread, and a container and a scaler that are kept."""

    def __init__(self, path: Path, size: tuple[int, int] | None) -> None:
        self._container, self._reformatter, self._size = av.open(str(path)), VideoReformatter(), size or FULL
        self._stream: Any = self._container.streams.video[0]
        self._stream.codec_context.thread_count = 1

    def frames(self, first: int, count: int) -> Iterator[Any]:
        ticks, (height, width) = round(1 / (FPS * self._stream.time_base)), self._size
        self._container.seek(first * ticks, stream=self._stream)
        for frame in self._container.decode(self._stream):
            if frame.pts >= first * ticks:
                yield self._reformatter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
            if frame.pts == (first + count - 1) * ticks:
                return

    def samples(self, count: int, firsts: Any) -> None:
        for first in firsts.tolist():
            np.stack(list(self.frames(first, count)))

    def from_the_start(self, *, convert: bool) -> None:
        self._container.seek(0)
        for _ in self.frames(0, sum(LENGTHS)) if convert else self._container.decode(self._stream):
            pass


def _lerobot(root: Path, count: int) -> Callable[[Any], None]:
    offsets = {"observation.images.top": [step / FPS for step in range(count)]}
    make = importlib.import_module("lerobot.datasets.lerobot_dataset").LeRobotDataset
    dataset = make("local/robot", root=root, delta_timestamps=offsets)

    def read(firsts: Any) -> None:
        for first in firsts.tolist():
            frames = dataset[first]["observation.images.top"].reshape(count, 3, *FULL)
            torch.nn.functional.interpolate(frames, SIZE, mode="bilinear", antialias=True)

    return read


def _batches(samples: Samples, count: int, firsts: Any) -> None:
    for indices in np.array_split(firsts, max(1, len(firsts) * count // 64)):
        samples[indices]


def _sampling(space: Workspace, lake: Lake, source: Path, exported: Path | None, count: int) -> Iterator[Result]:
    rng = np.random.default_rng(0)

    def ours() -> Callable[[Any], None]:
        return partial(_batches, Samples(lake, {"x": Take(CAMERA, range(count), size=SIZE)}, numpy=True), count)

    def turn(read: Callable[[Any], None], frames: int) -> tuple[Callable[[], None], int]:
        def run() -> None:
            firsts = rng.integers(0, LENGTHS[0] - count, frames // count)
            read(firsts + LENGTHS[0] * rng.integers(0, len(LENGTHS), len(firsts)))

        return run, frames

    with _small_cache(space):
        readers = {"drawn": ours()}
    readers |= {"PyAV": partial(OpenContainer(source, SIZE).samples, count)}
    readers["full"] = partial(OpenContainer(source, None).samples, count)
    readers |= {"LeRobot": _lerobot(exported, count)} if exported else {}
    turns = {name: turn(read, _DECODED) for name, read in readers.items()}
    found = rates(turns | {"cached": turn(ours(), _CACHED)})
    peer = max(found.keys() & {"PyAV", "LeRobot"}, key=found.__getitem__)
    for name, what, least in (("cached", "cached", 100), ("drawn", "decoded as they are drawn", 1.1)):
        basis = f"{about(found[name])} ÷ {about(found[peer])} ({peer}; {about(found['full'])} unresized)"
        yield Result(
            f"Samples of {count}, {what} ÷ the peer",
            found[name] / found[peer],
            least,
            basis=basis,
        )


def _bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _building(space: Workspace, lake: Lake, source: Path) -> Iterator[Result]:
    cache = space.folder()

    def build() -> None:
        with mock.patch.dict(os.environ, TRAJLAKE_CACHE=str(cache)):
            Samples(lake, {"x": Take(CAMERA, size=SIZE)}, numpy=True)

    peer, frames = OpenContainer(video_path(source), SIZE), sum(LENGTHS)
    contenders = {
        "build": build,
        "clear": partial(shutil.rmtree, cache),
        "ingest": lambda: ingest(source, space.folder(), workers=1),
    }
    contenders |= {name: partial(peer.from_the_start, convert=name == "resize") for name in ("resize", "decode")}
    taken = seconds(contenders, rounds=3)
    what, basis = (
        "Building that cache ÷ one decode and resize from the start",
        f"{about(frames / taken['build'])} frames a CPU second",
    )
    yield Result(what, taken["resize"] / taken["build"], 0.8, basis=basis)
    basis = f"{about(1000 * taken['ingest'])} ms for {frames} frames"
    yield Result("Ingest time ÷ decoding the video once", taken["ingest"] / taken["decode"], at_most=0.1, basis=basis)


def _threads(space: Workspace, lake: Lake) -> Result:
    def stream(threads: int) -> Callable[[], object]:
        takes = {"x": Take(CAMERA, size=SIZE)}
        dataset = WindowDataset(lake, length=1, batch_size=8, windows=2 * _DECODED, takes=takes, threads=threads)
        return lambda: sum(1 for _ in dataset)

    with _small_cache(space):
        taken = seconds({"one": stream(1), "two": stream(2)}, time.perf_counter, rounds=5)
    return Result("Two threads ÷ one, decoding, in wall time", taken["one"] / taken["two"], 1.7)


def _memory(space: Workspace) -> Result:
    write_video(first := space.folder() / "one.mp4", moving(4, FULL), "av1")
    peaks = {}
    for count in (10, 1000):
        write_tables(source := space.folder(), [4] * count, {"top": None}, version=2)
        for episode in range(count):
            (path := video_path(source, episode=episode)).parent.mkdir(parents=True, exist_ok=True)
            os.link(first, path)
        ingest(source, folder := space.folder())
        with _small_cache(space):
            (peaks[count],) = in_new_process(_WORKER, folder)
    basis = f"{about(peaks[1000])} and {about(peaks[10])} MB"
    return Result("A worker's memory, with 1,000 videos ÷ with 10", peaks[1000] / peaks[10], at_most=1.2, basis=basis)


def run(space: Workspace) -> Iterator[Result]:
    write_tables(source := space.folder(), LENGTHS, {"top": None})
    write_video(video_path(source), moving(sum(LENGTHS), FULL), "av1")
    robot(pictures := space.folder(), "JPEG", [40, 40], size=FULL)
    for name, folder in (("JPEG", pictures), ("video", source)):
        ingest(folder, path := space.folder())
        yield Result(
            f"The lake ÷ its source, for {name}",
            _bytes(path) / _bytes(folder),
            at_most=1.1,
            basis=f"{_bytes(path) / 1e6:.1f} MB",
        )
    ingest(source, path := space.folder())
    lake, exported = Lake(path), space.folder() if importlib.util.find_spec("lerobot") else None
    if exported:  # The same packets, with all that LeRobot needs around them.
        export(lake, exported, format="lerobot")
    for count in (1, 2, 16):
        yield from _sampling(space, lake, video_path(source), exported, count)
    yield from _building(space, lake, source)
    yield _threads(space, lake)
    yield _memory(space)
