"""Calls whose results a release has fixed. Each of CASES gives a stream of dicts of arrays."""

import itertools
import json

import numpy as np
import polars as pl

from trajlake.cli import SAMPLE
from trajlake.ingest import ingest
from trajlake.loader import LiveWindow, Mix, ReplayBuffer, Scaler, Take, Tokenizer, Transitions, WindowDataset
from trajlake.query import Lake

from support import LABELS, ROOT

OFFICE, WAREHOUSE = "building = 'officesmall'", "building = 'warehouse'"
BOTH = ["return_energy", "return_comfort"]


def sample_lake(folder):
    ingest(SAMPLE, folder, labels=LABELS, partition_by=["climate"], workers=1)
    return Lake(folder)


def odd_lake():
    """It has a gap, an image, a final observation, a short episode and three layouts."""
    return Lake(ROOT / "tests/frozen/1/lake")


def boosted(lake):
    return lake.boost(pl.col("policy") == "noisy", 3)


def stream(lake, make=None, *, items=2, **options):
    dataset = WindowDataset(lake, make and make(lake), **{"length": 3, "batch_size": 2, "seed": 3} | options)
    dataset.set_epoch(1)
    yield from itertools.islice(dataset, items)
    yield {"state": json.dumps(dataset.state_dict(), sort_keys=True)}


def order(lake, **options):
    for batch in stream(lake, length=48, batch_size=100, windows=900, items=9, **options):
        yield {name: batch[name] for name in batch.keys() & {"episode", "start", "state"}}


def ends(lake, make, **options):
    """Windows at both ends of each layout's first episode."""
    dataset = WindowDataset(lake, make and make(lake), length=4, **options)
    for name, length in (
        lake.episodes().unique("layout", keep="first", maintain_order=True)["episode_id", "length"].rows()
    ):
        yield from (dataset.window(name, start) for start in (0, length - 2))


def draws(source, sizes=(5, 5, 700, 700, 700, 3000, 5)):
    for size in sizes:
        yield {name: values[-5:] for name, values in source.sample(size).items()}
    yield source.sample(4, replace=False)


def buffer(rows, **options):
    made = ReplayBuffer(rows, seed=2, **options)
    made.extend(x=np.arange(rows))
    if options:
        made.update_priorities(np.arange(rows), np.arange(rows) % 7)
    return made


def reprioritized():
    made = buffer(70_000, alpha=0.6)
    for _ in range(20):
        batch = made.sample(64)
        made.update_priorities(batch["index"], 100.0 * (batch["x"] % 11))
    return draws(made, (5,))


def live(lake, make):
    tokenizer, item = make(lake), lake.episode(lake.episodes()["episode_id"][0])
    window = LiveWindow(tokenizer, item.obs_keys, item.action_keys, 3, tokenizer.target_return())
    for t in range(4):
        yield window.observe(item.obs[t], forecast=[20.0, 25.0] if make is Tokenizer.compat else None)
        window.confirm(item.actions[t], {name: item.rewards[name][t] for name in tokenizer.objectives})
    yield {"decoded": tokenizer.decode(np.arange(len(item.action_keys)), item.action_keys)}


def table(frame):
    yield {name: np.array(frame[name].fill_null(-1).to_list()) for name in frame.columns}


def chosen(*lakes):
    return itertools.chain(*(table(lake.episodes()["episode_id", "weight"]) for lake in lakes))


def fitted(**options):
    return lambda lake: Tokenizer.fit(lake, **options)


def old(**options):
    return lambda lake: Tokenizer.compat(lake, **options)


TAKES = {"past": Take("action", [-2, -1]), "far": Take("obs_hour", [0, 400]), "gain": Take("reward_total", [1])}
CASES = {
    **{f"order {s}": lambda lake, s=s: order(boosted(lake), sampling=s) for s in ("steps", "episodes", "reward")},
    "order sweep": lambda lake: order(lake, sampling="sweep", rank=1, world_size=2),
    "order strided": lambda lake: order(lake, stride=4, rank=2, world_size=3),
    "order in blocks": lambda lake: order(boosted(lake), block_files=2),
    "raw": lambda lake: stream(lake.filter(OFFICE)),
    "raw layouts": lambda lake: stream(lake, batch_size=8, takes=TAKES, rtg_noise=0.1),
    "raw single": lambda lake: stream(lake, batch_size=None),
    "raw odd": lambda _: ends(odd_lake(), None, takes=TAKES),
    "tokens": lambda lake: stream(lake, fitted(), batch_size=4, sampling="reward", rtg_noise=0.01),
    "tokens compiled": lambda lake: stream(lake, fitted(), kernel="numba"),
    "tokens compact": lambda lake: stream(lake, fitted(), compact=True),
    "tokens options": lambda lake: ends(lake, fitted(gamma=0.9, rtg_horizon=8, forecast=True, drop_obs=["hour"])),
    "tokens odd": lambda _: ends(odd_lake(), fitted(drop_obs=["image"], horizon=2)),
    "tokens unseen": lambda lake: stream(lake.filter(WAREHOUSE), lambda _: Tokenizer.fit(lake.filter(OFFICE))),
    "compat": lambda lake: ends(lake, old()),
    "compat compiled": lambda lake: ends(lake, old(gamma=0.99), kernel="numba"),
    "compat cut": lambda lake: ends(lake, old(max_tokens=20, normalize=False), compact=True),
    "compat odd": lambda _: ends(odd_lake(), old(drop_obs=["image"], horizon=1)),
    "vocabulary": lambda lake: table(Tokenizer.fit(lake).vocabulary),
    "vocabulary compat": lambda lake: table(Tokenizer.compat(lake).vocabulary),
    "live": lambda lake: live(lake, Tokenizer.fit),
    "live compat": lambda lake: live(lake, Tokenizer.compat),
    "transitions": lambda lake: draws(Transitions(lake.filter(OFFICE), seed=1)),
    "transitions weighted": lambda lake: draws(Transitions(boosted(lake), n_step=3, objective={"energy": 2})),
    "transitions odd": lambda _: draws(Transitions(odd_lake().filter("seed IS NULL"), n_step=2), (5, 5)),
    "transitions image": lambda _: [Transitions(odd_lake().filter("seed = 7"), n_step=2).sample(9)],
    "buffer": lambda _: draws(buffer(50)),
    "buffer prioritized": lambda _: reprioritized(),
    "mix": lambda _: draws(Mix([(buffer(9), 0.3), (buffer(99, alpha=0.5), 0.7)], seed=4)),
    "scalers": lambda lake: (scaler.state_dict() for scaler in Scaler.fit_dynamics(lake)),
    "episodes": lambda lake: table(lake.episodes()),
    "top_k": lambda lake: chosen(lake.top_k(0.3, by=BOTH[0], within="climate"), lake.top_union(9, by=BOTH)),
    "pareto": lambda lake: chosen(lake.pareto(BOTH, within="building"), lake.pareto(BOTH, k=7)),
    "split": lambda lake: chosen(*boosted(lake).split(0.2, seed=1), *lake.split(0.4, by="policy")),
    "stats": lambda lake: table(lake.filter("policy != 'random'").stats(quantiles=[0.1, 0.5]).table),
    "stats odd": lambda _: table(odd_lake().stats().table),
}


def results(case, lake):
    return {
        f"{case}/{number}/{name}": np.asarray(values)
        for number, batch in enumerate(CASES[case](lake))
        for name, values in batch.items()
    }


def logged_export(folder, hours):
    """A file for each point, read every quarter of an hour. The values count the quarters since midnight."""
    folder.mkdir(parents=True)
    for point, factor in (("ZN-T", 1), ("OAT", -1), ("CLG-SP", 2)):
        rows = (f"2031-03-13 {q // 4:02}:{q % 4 * 15:02},{q * factor}\n" for q in range(4 * hours[0], 4 * hours[1]))
        (folder / f"{point}.csv").write_text("time,value\n" + "".join(rows))


LOG_OPTIONS = {"every": "15m", "timezone": "America/Chicago", "keys": {"obs": ["ZN-T", "OAT"], "action": "CLG-SP"}}


def resumable(lake, tokenizer):
    """The kinds of stream whose state was first saved beside format 2."""
    view = lake.with_columns(reward_total=-pl.col("obs_ZN-T"))
    return {
        "shuffle": WindowDataset(lake, tokenizer, length=3, batch_size=2, seed=5, sampling="shuffle"),
        "view": WindowDataset(view, length=3, batch_size=2, seed=5, windows=8),
        "transitions": Transitions(view, seed=5),
        "mix": Mix([(Transitions(view, seed=1), 0.3), (Transitions(view, seed=2), 0.7)]),
    }
