"""Train a small decision transformer on the bundled buildings, on a CPU.

    python examples/decision_transformer.py [--steps 2000] [--folder run]

Stop it at any time and run it again: it goes on from its last checkpoint, with the very next batch.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn

from trajlake.cli import SAMPLE
from trajlake.ingest import ingest
from trajlake.loader import Take, Tokenizer, WindowDataset
from trajlake.query import Lake

LENGTH, BATCH, WIDTH = 8, 32, 48


class DecisionTransformer(nn.Module):
    """A step's tokens are pooled into one vector, steps attend to earlier steps, and each token predicts its bin."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.feature, self.slope = (nn.Embedding(tokenizer.vocab_size, WIDTH) for _ in range(2))
        self.zone, self.time = nn.Embedding(tokenizer.num_zones, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.goal = nn.Linear(len(tokenizer.objectives), WIDTH)
        self.pool = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.0, batch_first=True, norm_first=True)
        self.steps = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Sequential(nn.Linear(2 * WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, tokenizer.bins))

    def forward(self, batch: dict[str, Tensor], slots: Tensor) -> Tensor:
        """Logits [slots, bins] for the tokens that `slots` [B, L, T] marks."""
        ids, present = batch["feature_ids"], batch["attention_mask"][..., None]
        tokens = torch.sin(
            self.feature(ids)
            + self.slope(ids) * batch["feature_values"][..., None]
            + 0.1 * self.zone(batch["zone_ids"])
        )
        steps = self.pool((tokens * present).sum(2)) + self.goal(batch["rtg"]) + 0.1 * self.time.weight
        steps = self.steps(steps, nn.Transformer.generate_square_subsequent_mask(LENGTH), is_causal=True)
        return self.head(torch.cat([tokens[slots], steps[:, :, None].expand_as(tokens)[slots]], dim=1))


def train(model: nn.Module, dataset: WindowDataset, checkpoint: Path, stop_after: int | None) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(dataset) + 1)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "data": dataset}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
        print(f"Resumed after step {schedule.last_epoch}")
    for batch in dataset:
        slots = batch["target_mask"] > 0
        loss = nn.functional.cross_entropy(model(batch, slots), batch["target_action_tokens"][slots])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        step = schedule.last_epoch
        if step % 200 == 0 or step in (len(dataset), stop_after):
            torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
        if step == stop_after:
            raise SystemExit


@torch.no_grad()
def errors(model: nn.Module, tokenizer: Tokenizer, lake: Lake) -> tuple[Tensor, Tensor]:
    """Absolute errors in °C, of the model and of repeating the last action. `lake` holds one building."""
    takes = {"now": Take("action", range(LENGTH)), "before": Take("action", range(-1, LENGTH - 1))}
    dataset = WindowDataset(lake, tokenizer, length=LENGTH, batch_size=64, sampling="sweep", takes=takes)
    ours, repeating = [], []
    for batch in dataset:
        real = batch["now_mask"]
        odds = model(batch, batch["target_mask"] > 0).softmax(1)
        bins = (
            (odds.cumsum(1) < 0.5).sum(1).reshape(-1, len(dataset.action_keys))
        )  # The median has the least absolute error.
        comparable = batch["before_mask"][real]
        ours.append((tokenizer.decode(bins, dataset.action_keys) - batch["now"][real])[comparable])
        repeating.append((batch["before"] - batch["now"])[real][comparable])
    return torch.cat(ours).abs(), torch.cat(repeating).abs()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--stop-after", type=int, help="act as if pre-empted at this step")
    parser.add_argument("--folder", type=Path, default=Path("run"))
    args = parser.parse_args()

    ingest(SAMPLE, args.folder / "lake", labels="TrajectoryData_{building}/{climate}/{policy}/*")
    lake = Lake(args.folder / "lake")
    training, held_out = lake.filter("climate <> 'cool'"), lake.filter("climate = 'cool'")
    tokenizer = Tokenizer.fit(training, rtg_horizon=96)
    torch.manual_seed(0)
    model = DecisionTransformer(tokenizer)
    dataset = WindowDataset(training, tokenizer, length=LENGTH, batch_size=BATCH, windows=args.steps * BATCH)
    train(model, dataset, args.folder / "checkpoint.pt", args.stop_after)

    print("\nOn a climate that was held out: mean error in °C, and the share of actions within 0.1 °C")
    print(f"{'policy':<14} {'model':>15} {'repeat the last':>17}")
    for policy in sorted(held_out.episodes()["policy"].unique()):
        cells = [
            f"{e.mean():.3f} {(e <= 0.1).float().mean():7.1%}"
            for e in errors(model, tokenizer, held_out.filter(f"policy = '{policy}'"))
        ]
        print(f"{policy:<14} {cells[0]:>15} {cells[1]:>17}")


if __name__ == "__main__":
    main()
