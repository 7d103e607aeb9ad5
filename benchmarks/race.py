"""Race the installed peers, and write the table, the chart and the README's headline: python benchmarks/race.py"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from trajlake.ingest import ingest

import peers
from measure import Result, about, markdown, rates
from pages import ROOT, machine, write_section
from workspace import Workspace, folder_bytes

TITLES = {
    "windows": "Raw windows a second",
    "indexed": "DataLoader: windows a second",
    "sample": "Replay: sample(256) a second",
    "prioritized": "Prioritized sample + update a second",
    "add": "Replay: single adds a second",
    "ingest": "Ingest: steps a second",
    "size": "Steps a stored MB",
}


def _ingest(space: Workspace) -> dict[str, dict[str, float]]:
    """One building, since a Minari dataset has one layout. Both start from the npz files."""
    source = space.unrepeated / "TrajectoryData_officesmall"
    folders: dict[str, Path] = {}

    def ours() -> None:
        folders["trajlake"] = space.folder()
        ingest(source, folders["trajlake"], workers=1)

    def theirs(data_format: str) -> None:
        files = map(np.load, sorted(source.rglob("*.npz")))
        folders[f"Minari, {data_format}"] = folder = space.folder()
        peers.minari_storage(folder, [(f["observations"], f["actions"], f["rewards"]) for f in files], data_format)

    steps = sum(len(np.load(path)["rewards"]) for path in source.rglob("*.npz"))
    contenders = {"trajlake": ours} | {
        f"Minari, {kind}": lambda kind=kind: theirs(kind) for kind in ("hdf5", "arrow", "parquet")
    }
    speed = rates({name: (run, steps) for name, run in contenders.items()})
    return {"ingest": speed, "size": {name: steps / (folder_bytes(folders[name]) / 1e6) for name in speed}}


def _targets(found: dict[str, dict[str, float]]) -> list[Result]:
    def ratio(what: str, race: str, peer: str, at_least: float, ours: str = "trajlake") -> Result:
        return Result(f"{what} ÷ {peer}", found[race][ours] / found[race][peer], at_least)

    return [
        ratio("Raw windows", "windows", "TorchRL", 3),
        ratio("Raw windows", "windows", "bare NumPy gather", 0.6),
        ratio("ReplayBuffer.sample", "sample", "cpprb", 3),
        ratio("Prioritized sample + update", "prioritized", "cpprb", 4),
        ratio("Single adds", "add", "Stable-Baselines3", 1),
        ratio("Transitions.sample", "sample", "cpprb", 2.5, "trajlake, from a lake"),
    ]


def _chart(found: dict[str, dict[str, float]]) -> None:
    """Every bar is equally thick, and the gaps between races make both columns equally long."""
    from matplotlib.figure import Figure

    columns = (("windows", "indexed", "ingest"), ("sample", "prioritized", "add", "size"))
    height = max(sum(len(found[race]) + 1.6 for race in races) - 0.6 for races in columns)
    figure = Figure(figsize=(11, 0.3 * height), layout="constrained")
    for axes, races in zip(figure.subplots(1, 2), columns, strict=True):
        row, gap = 0.0, (height - sum(len(found[race]) + 1 for race in races)) / (len(races) - 1)
        for race in races:
            axes.text(0, row, TITLES[race], va="center", fontsize=11, fontweight="bold")
            for name, value in sorted(found[race].items(), key=lambda pair: -pair[1]):
                row, share = row + 1, value / max(found[race].values())
                axes.barh(row, share, 0.75, color="#2a78b5" if name.startswith("trajlake") else "#b4bcc6")
                axes.text(-0.02, row, name, ha="right", va="center")
                axes.text(share + 0.02, row, about(value), va="center")
            row += 1 + gap
        axes.set(xlim=(-0.65, 1.22), ylim=(height - 0.4, -0.6))
        axes.axis("off")
    figure.savefig(ROOT / "docs/race.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder of real episodes (default: pieced together from the sample)"
    )
    # Idle torch threads spin, which would count against the peers that use torch.
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        space = Workspace(parser.parse_args().data, Path(scratch))
        found = {"windows": rates(peers.windows(space)), "indexed": rates(peers.indexed(space))}
        found |= {race: rates(contenders) for race, contenders in peers.replay(space).items()} | _ingest(space)
    targets = _targets(found)
    peers_used = ["torchrl", "minari", "d3rlpy", "datasets", "cpprb", "stable-baselines3"]
    peers_used += ["lerobot"] if "LeRobot" in found["indexed"] else []
    print(
        *(f"{TITLES[race]}: {name} {about(value)}" for race in found for name, value in found[race].items()), sep="\n"
    )
    print(*targets, sep="\n")
    table = markdown(["Measure", "Result"], (result.row()[:2] for result in targets))
    write_section("docs/performance.md", "race", table)
    write_section("docs/performance.md", "peers", machine(*peers_used))
    headline = (
        f"- Raw windows: {about(found['windows']['trajlake'])} a CPU second, "
        f"{targets[0].value:.1f} times TorchRL at its best.\n"
        f"- Replay: {about(found['sample']['trajlake'])} batches of 256 a CPU second, "
        f"{targets[2].value:.1f} times cpprb."
    )
    write_section("README.md", "race", headline)
    _chart(found)


if __name__ == "__main__":
    main()
