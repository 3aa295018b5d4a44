"""Sampling rules, as functions from logits (..., V) to probabilities, and the draw itself."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

SHORTLIST = 1024  # most nuclei are smaller, and sorting a whole vocabulary is slow


@dataclass(frozen=True)
class Rule:
    """Temperature, then top-k, then top-p. Of tokens that tie, the lowest id is kept first."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not self.temperature >= 0:
            raise ValueError(f"temperature must be 0 or more, not {self.temperature}")
        if self.top_k is not None and (self.top_k < 1 or self.top_k % 1):
            raise ValueError(f"top_k must be a whole number from 1, not {self.top_k}")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p}")

    def __call__(self, logits: Tensor) -> Tensor:
        rows = logits.reshape(-1, logits.shape[-1])
        best, place = rows.max(-1, keepdim=True)
        if self.temperature == 0:
            return torch.zeros_like(rows, dtype=torch.float64).scatter_(-1, place, 1).view(logits.shape)
        weights = self._weights(rows, best)
        if self.top_k or self.top_p < 1:
            weights *= _largest(rows, *self._cut(rows, best, weights.sum(-1, keepdim=True), SHORTLIST))
        return weights.div_(weights.sum(-1, keepdim=True)).view(logits.shape)

    def _weights(self, logits: Tensor, best: Tensor) -> Tensor:
        if self.temperature == math.inf:
            return (logits > -math.inf).double()
        # Subtracting first keeps a tiny temperature from overflowing.
        return (logits - best.double()).div_(self.temperature).exp_()

    def _cut(self, logits: Tensor, best: Tensor, total: Tensor, shortlist: int) -> tuple[Tensor, Tensor]:
        """How many tokens each row keeps, and the smallest logit among them."""
        size = logits.shape[-1]
        top = logits.topk(min(int(self.top_k or shortlist), size)).values
        if self.top_p == 1:
            return torch.full_like(total, top.shape[1], dtype=torch.long), top[:, -1:]
        mass = self._weights(top, best).cumsum(-1)
        if self.top_k or shortlist >= size:
            total = mass[:, -1:]
        slack = 1e-12 if logits.dtype == torch.float64 else 1e-6  # a mass of exactly p survives rounding
        count = (mass < self.top_p * (1 - slack) * total).sum(-1, keepdim=True) + 1
        smallest = top.gather(-1, (count - 1).clamp(max=top.shape[1] - 1))
        if (wide := count[:, 0] > top.shape[1]).any():
            count[wide], smallest[wide] = self._cut(logits[wide], best[wide], total[wide], 8 * shortlist)
        return count, smallest


def _largest(logits: Tensor, count: Tensor, smallest: Tensor) -> Tensor:
    """A mask of exactly `count` tokens in each row."""
    kept = logits >= smallest
    extra = kept.sum(-1, keepdim=True) - count
    if extra.any():
        tied = logits == smallest
        kept &= ~tied | (tied.cumsum(-1) <= tied.sum(-1, keepdim=True) - extra)
    return kept


def draw(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """(B, V) and (B,) numbers in [0, 1) -> (B,) tokens, by the inverse of the cumulative distribution."""
    cumulative = probabilities.cumsum(-1)
    # A level above 0 and at most the total can land on no token of zero probability.
    return torch.searchsorted(cumulative, (1 - uniforms[:, None]) * cumulative[:, -1:])[:, 0]
