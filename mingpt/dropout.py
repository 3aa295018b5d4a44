"""Dropout that spends 16 random bits on an element. On a CPU, drawing torch's masks takes a third of a step."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 2**16


class Dropout(nn.Module):
    """Like `nn.Dropout`, with the rate rounded to a multiple of 1/65536."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {rate}")
        self.dropped = min(round(rate * LEVELS), LEVELS - 1)
        self.rate = self.dropped / LEVELS

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return x
        if not x.is_cpu:  # there, torch's is one kernel
            return F.dropout(x, self.rate)
        words = torch.randint(-(2**63), 2**63 - 1, ((x.numel() + 3) // 4,), device=x.device)
        levels = _quarters(words)[: x.numel()].view(x.shape)
        highest_dropped = self.dropped - LEVELS // 2 - 1
        keep = levels.clamp(highest_dropped, highest_dropped + 1) - highest_dropped  # 0 or 1: booleans are far slower
        return x * keep.to(x.dtype) * (LEVELS / (LEVELS - self.dropped))


def _quarters(words: Tensor) -> Tensor:
    try:
        return words.view(torch.int16)
    except RuntimeError:  # torch 2.11 has no such view under vmap
        return (words[:, None] >> torch.arange(0, 64, 16)).to(torch.int16).flatten()
