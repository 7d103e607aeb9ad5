"""Trains under a real trainer on two ranks, and writes what each saw: training.py TRAINER LAKE FOLDER"""

import itertools
import json
import os
import sys
import warnings
from pathlib import Path

import torch
from torch.utils.data import DataLoader, default_collate
from torchdata.stateful_dataloader import StatefulDataLoader

from trajlake.loader import Mix, ReplayBuffer, Samples, Transitions, WindowDataset
from trajlake.query import Lake

NAME, LAKE, FOLDER = sys.argv[1], Lake(sys.argv[2]), Path(sys.argv[3])
SAMPLES = Samples(LAKE, length=2)
results, seen = {}, []


def stream(**options):
    return WindowDataset(LAKE, length=2, sampling="shuffle", **options)


def case(name, train):
    seen.clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        train()
    said = [
        text for text in (str(warning.message) for warning in caught) if "WindowDataset" in text or "set_epoch" in text
    ]
    results[name] = {"batches": list(seen), "warnings": said}


def loss_of(model, obs, episode, start):
    seen.append(torch.stack([episode, start], 1).tolist())
    return model(obs).square().mean()


def lightning():
    import lightning as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return loss_of(self.layer, batch["obs"], batch["episode"], batch["start"])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-6)

    def fit(name, data, resume=None):
        saving = pl.pytorch.callbacks.ModelCheckpoint(
            FOLDER / name,
            "{step}",
            save_top_k=-1,
            **({"every_n_train_steps": 1} if name in ("stream", "stream in workers") else {}),
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, callbacks=[saving], **quiet)
        case(name, lambda: trainer.fit(Model(), data, ckpt_path=resume and FOLDER / resume))

    fit("samples", DataLoader(SAMPLES, batch_size=4, shuffle=True, num_workers=1))
    fit("samples resumed", DataLoader(SAMPLES, batch_size=4, shuffle=True), "samples/step=4.ckpt")
    fit("stream", stream(batch_size=4))
    fit("stream resumed", stream(batch_size=4), "stream/step=6.ckpt")
    fit("stream in workers", DataLoader(stream(batch_size=4), batch_size=None, num_workers=2))
    fit("stream resumed at an epoch", stream(batch_size=4), "stream/step=4.ckpt")
    for step, workers in ((4, 0), (7, 2)):
        loader = DataLoader(stream(batch_size=4), batch_size=None, num_workers=workers)
        fit(f"plain loader resumed at {step}", loader, f"stream in workers/step={step}.ckpt")
    fit("single windows resumed", DataLoader(stream(), batch_size=4), "stream in workers/step=7.ckpt")
    for name, resume in (("stateful", None), ("stateful resumed", "stateful/step=4.ckpt")):
        fit(name, StatefulDataLoader(stream(batch_size=4), batch_size=None, num_workers=2), resume)
    fit("plain loader resumed at an epoch", DataLoader(stream(batch_size=4), batch_size=None), "stateful/step=8.ckpt")


def accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration
    from accelerate.data_loader import prepare_data_loader

    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True, data_seed=0)
    )

    def loop(data, first_epoch=0, skip=0, **options):
        model, loader = accelerator.prepare(torch.nn.Linear(1, 1), DataLoader(data, batch_size=4, **options))
        for epoch in range(first_epoch, 3):
            loader.set_epoch(epoch)
            for batch in accelerator.skip_first_batches(loader, skip) if epoch == first_epoch and skip else loader:
                accelerator.backward(loss_of(model, batch["obs"], batch["episode"], batch["start"]))

    case("samples", lambda: loop(SAMPLES, shuffle=True, num_workers=1))
    case("samples resumed", lambda: loop(SAMPLES, 1, 2, shuffle=True))
    case("stream", lambda: loop(stream()))
    case("stream resumed", lambda: loop(stream(world_size=1), 1, 2))

    def passes(name, loader, count=3, steps=None):
        def read():
            for _ in range(count):
                for batch in itertools.islice(loader, steps):
                    seen.append(torch.stack([batch["episode"], batch["start"]], 1).tolist())

        case(name, read)

    def prepared(data, batch_size=4, **options):
        return accelerator.prepare(DataLoader(data, batch_size=batch_size, **options))

    spawned = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    passes("stream not dispatched", prepare_data_loader(DataLoader(stream(), batch_size=4, num_workers=2)))
    passes("stream in spawned workers", prepared(stream(), **spawned))
    passes("stream of batches", prepared(stream(batch_size=4), None))
    passes("stream unprepared", stream(batch_size=4))
    passes("left early", prepared(stream()), steps=1)
    passes("validation", prepared(stream(advance=False)))
    restored = stream()
    restored.load_state_dict(restored.state_dict() | {"epoch": 1, "window": 8})
    passes("restored", prepared(restored), 2)
    next(iter(prepared(restored)))
    twice = prepared(stream(rank=accelerator.process_index, world_size=2))
    for name, call in (("saved midway", restored.state_dict), ("shared twice", lambda: next(iter(twice)))):
        try:
            call()
        except ValueError as error:
            results[name] = str(error)
    replay()


def replay():
    def make():
        buffer = ReplayBuffer()
        buffer.extend(**Transitions(LAKE).sample(30, replace=False))
        return {
            "transitions": Transitions(LAKE),
            "buffer mix": Mix([(buffer, 1)]),
            "mix": Mix([(Transitions(LAKE), 1), (buffer, 2)]),
        }

    for (name, source), resumed in zip(make().items(), make().values(), strict=True):
        first, states = source.sample(16), [source.state_dict()]
        torch.distributed.broadcast_object_list(states)  # As a checkpoint that rank 0 wrote.
        resumed.load_state_dict(states[0])
        results[name] = [batch["obs"].flatten().tolist() for batch in (first, source.sample(16), resumed.sample(16))]


def transformers():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, obs, episode, start):
            return {"loss": loss_of(super().forward, obs, episode, start)}

    def fit(name, data, resume=None, collator=None, **options):
        quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
        arguments = TrainingArguments(
            FOLDER / name,
            use_cpu=True,
            ddp_backend="gloo",
            per_device_train_batch_size=4,
            num_train_epochs=3,
            save_steps=6,
            **quiet,
            **options,
        )
        trainer = Trainer(Model(1, 1), arguments, collator, data)
        case(name, lambda: trainer.train(resume and str(FOLDER / resume / "checkpoint-6")))

    fit("samples", SAMPLES)
    fit("samples resumed", SAMPLES, "samples", default_collate, dataloader_num_workers=1)
    fit("stream", stream())
    fit("stream resumed", stream(), "stream")


if __name__ == "__main__":
    {"lightning": lightning, "accelerate": accelerate, "transformers": transformers}[NAME]()
    (FOLDER / f"{os.environ['RANK']}.json").write_text(json.dumps(results))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
