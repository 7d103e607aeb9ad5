"""A small decision transformer. Like every model in these examples, it maps a batch to logits [B, L, T, bins]."""

import torch
from torch import Tensor, nn

from trajlake.loader import Tokenizer


class DecisionTransformer(nn.Module):
    """A step's tokens and its return-to-go, if any, make one vector, which attends to the steps before it.

    It is not shown earlier actions. Set points seldom change, so a model that sees them learns to repeat them.
    """

    def __init__(self, tokenizer: Tokenizer, length: int, width: int = 32) -> None:
        super().__init__()
        is_action = torch.zeros(tokenizer.vocab_size, dtype=torch.bool)
        is_action[tokenizer.vocabulary.filter(role="action")["feature_id"].to_list()] = True
        self.register_buffer("is_action", is_action)
        self.feature, self.slope = (nn.Embedding(tokenizer.vocab_size, width) for _ in range(2))
        self.zone, self.time = nn.Embedding(tokenizer.num_zones, width), nn.Embedding(length, width)
        self.goal = nn.Linear(len(tokenizer.objectives), width) if tokenizer.objectives else None
        self.pool = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True, norm_first=True)
        self.steps = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.head = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, tokenizer.bins))

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Only the logits of action tokens mean anything."""
        ids, length = batch["feature_ids"], batch["feature_ids"].shape[1]
        acts = self.is_action[ids]
        # A window's ids are the same at every step. Values far beyond those of training are taken as the nearest.
        names = self.feature(ids[:, :1]) + 0.1 * self.zone(batch["zone_ids"][:, :1])
        tokens = torch.tanh(names + self.slope(ids[:, :1]) * batch["feature_values"].clamp(-4, 4)[..., None])
        seen = (tokens * (batch["attention_mask"] * ~acts)[..., None]).sum(2)
        goal = self.goal(batch["rtg"].clamp(-1.5, 1.5)) if self.goal else 0
        steps = self.pool(seen) + goal + 0.1 * self.time.weight[:length]
        steps = self.steps(steps, nn.Transformer.generate_square_subsequent_mask(length, ids.device), is_causal=True)
        window, step, token = acts.nonzero(as_tuple=True)
        logits = self.head(steps[window, step] + names[window, 0, token])
        return logits.new_zeros(*ids.shape, logits.shape[1]).index_put((window, step, token), logits)


def loss_of(logits: Tensor, batch: dict[str, Tensor]) -> Tensor:
    slots = batch["target_mask"] > 0
    return nn.functional.cross_entropy(logits[slots], batch["target_action_tokens"][slots])


def median_bins(logits: Tensor) -> Tensor:
    """Steadier than the likeliest bin, which jumps about when neighbouring bins share the odds."""
    return (logits.softmax(-1).cumsum(-1) < 0.5).sum(-1)
