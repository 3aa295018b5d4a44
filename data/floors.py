"""What guessers without a task's skill score, where no formula is at hand."""

import torch
from torch import Tensor

from data import noise
from data.pool import fixed_keys
from data.task import UNSCORED

TRIALS = 4000


def commonest_answer(targets: Tensor) -> float:
    """The share of the rows of `targets` (N, tail) that the commonest one makes up."""
    return int(targets.unique(dim=0, return_counts=True)[1].max()) / len(targets)


def commonest_by_place(targets: Tensor) -> float:
    """The accuracy of giving each place its commonest target."""
    scored = targets != UNSCORED
    right = sum(int(place[own].bincount().max()) for place, own in zip(targets.T, scored.T, strict=True) if own.any())
    return right / int(scored.sum())


def commonest_shown(high: int, count: int) -> Tensor:
    """For 1 to `count` uniform tokens below `high`, the mean share of them that the commonest makes up."""
    tokens, trials = noise.integers(fixed_keys(TRIALS), high, count), torch.arange(TRIALS)
    seen, most, means = torch.zeros(TRIALS, high, dtype=torch.int16), torch.zeros(TRIALS, dtype=torch.int16), []
    for shown, token in enumerate(tokens.T, 1):
        seen[trials, token] += 1
        most = most.maximum(seen[trials, token])
        means.append(most.double().mean() / shown)
    return torch.stack(means)
