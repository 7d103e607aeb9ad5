"""Race the installed peers, and write the table, the chart and the README's headline: python benchmarks/race.py"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from trajlake.ingest import ingest

import peers
from measure import Result, markdown, rates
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
        ratio("Raw windows", "windows", "TorchRL", 2.5),
        ratio("Raw windows", "windows", "bare NumPy gather", 0.6),
        ratio("ReplayBuffer.sample", "sample", "cpprb", 3),
        ratio("Prioritized sample + update", "prioritized", "cpprb", 4),
        ratio("Single adds", "add", "Stable-Baselines3", 1),
        ratio("Transitions.sample", "sample", "cpprb", 2.5, "trajlake, from a lake"),
    ]


def _chart(found: dict[str, dict[str, float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 8), layout="constrained")
    for axes, (race, values) in zip(figure.subplots(4, 2).flat, [*found.items(), ("", {})], strict=True):
        if not values:
            axes.remove()
            continue
        names = sorted(values, key=values.__getitem__)
        bars = axes.barh(
            names,
            [values[n] for n in names],
            color=["#2a78b5" if n.startswith("trajlake") else "#b4bcc6" for n in names],
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(xticks=[], xlim=(0, 1.22 * max(values.values())))
        axes.set_title(TITLES[race], loc="left", fontsize=11, fontweight="bold")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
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
    rows = [
        [TITLES[race] * (place == 0), name, f"{value:,.0f}", f"{values['trajlake'] / value:.3g}"]
        for race, values in found.items()
        for place, (name, value) in enumerate(values.items())
    ]
    targets = _targets(found)
    parts = [
        markdown(["Race", "Contender", "Result", "trajlake ÷ it"], rows),
        machine(
            "torchrl",
            "minari",
            "d3rlpy",
            "datasets",
            "cpprb",
            "stable-baselines3",
            *["lerobot"] * ("LeRobot" in found["indexed"]),
        ),
    ]
    print(text := "\n\n".join(parts), *targets, sep="\n")
    write_section("docs/performance.md", "race", text)
    headline = (
        f"- Raw windows: {found['windows']['trajlake']:,.0f} a CPU second, "
        f"{targets[0].value:.1f} times TorchRL at its best.\n"
        f"- Replay: {found['sample']['trajlake']:,.0f} batches of 256 a CPU second, {targets[2].value:.1f} times cpprb."
    )
    write_section("README.md", "race", headline)
    _chart(found)


if __name__ == "__main__":
    main()
