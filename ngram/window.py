"""Step-by-step reading for a model whose only state is its last few tokens."""

import torch
from torch import Tensor


def slide(state: Tensor | None, tokens: Tensor, window: int) -> tuple[Tensor, Tensor]:
    """`tokens` behind those that came before, and the state after them."""
    if state is not None:
        tokens = torch.cat([state.expand(len(tokens), -1), tokens], dim=1)
    return tokens, tokens[:, max(0, tokens.shape[1] - window + 1) :]
