"""A pack's scores on a whole split, with dropout off."""

import torch

from data import Batches
from experiments import signals
from experiments.training.pack import Pack
from experiments.training.ranks import Ranks


class Interrupted(Exception):
    """A signal came. Evaluation can take long, and is simply repeated on resuming."""


@torch.no_grad()
def evaluate(pack: Pack, batches: Batches, epoch: int, ranks: Ranks) -> list[dict[str, float]]:
    """Each member's means, as test_loss, test_accuracy and so on. Every example counts once, on one rank."""
    pack.eval()
    parts = []
    for step in range(batches.steps):
        if any(ranks.highest(signals.received())):
            raise Interrupted
        rows = ranks.own_rows(batches.rows(step))
        scores = pack(*(part[0, :, rows] for part in batches.take(epoch, step, step + 1)))
        parts.append(torch.stack([value.double() for pair in scores.values() for value in pair]))
    pack.train()
    totals = ranks.total(torch.stack(parts).sum(0))  # sums and counts in turn, (2 * scores, K)
    means = (totals[::2] / totals[1::2]).T.tolist()
    return [{f"{batches.split}_{name}": mean for name, mean in zip(scores, own, strict=True)} for own in means]
