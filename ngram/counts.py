"""An n-gram model. V is the vocabulary's size, and a context is the up to `order` - 1 tokens before a prediction.

The contexts of each length are a sorted table, in which (the number of a context) * V + (a token) finds the context
that is one token longer. In the same way it finds how often that token followed.
"""

from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ngram.window import slide

BUCKETS = 16  # a context's weight goes by how often it was seen: once, 2 to 3 times, 4 to 7, ...
END = 2**62  # closes each table, so that a search always lands on an entry


class Table(nn.Module):
    """Counts by sorted key."""

    keys: Tensor
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("keys", torch.tensor([END]))
        self.register_buffer("counts", torch.zeros(1, dtype=torch.int32))

    def find(self, keys: Tensor) -> Tensor:
        """Each key's place, or -1, where the count is 0."""
        places = torch.searchsorted(self.keys, keys.contiguous())
        return places.where(self.keys[places] == keys, -1)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        self.keys, self.counts = state[f"{prefix}keys"], state[f"{prefix}counts"]  # their size follows the text


class NGram(nn.Module):
    """Each order is mixed with the result of those below it, down to the uniform distribution.

    A context that was never seen is skipped. With no smoothing, the longest one that was seen has all the weight.
    """

    weights: Tensor

    def __init__(
        self, vocab_size: int, order: int = 5, smoothing: Literal["jelinek_mercer", "none"] = "jelinek_mercer"
    ) -> None:
        super().__init__()
        self.vocab_size, self.order, self.smoothing = vocab_size, order, smoothing
        self.scoring_window = 2 * order  # half of it is all the context that a token needs
        self.contexts: Any = nn.ModuleList(Table() for _ in range(order))
        self.followers: Any = nn.ModuleList(Table() for _ in range(order))
        weight = 1.0 if smoothing == "none" else 0.5
        self.register_buffer("weights", torch.full((order, BUCKETS), weight, dtype=torch.float64))

    def embed(self, tokens: Tensor) -> Tensor:
        return tokens

    def states(self, tokens: Tensor) -> Tensor:
        """(B, T) -> (B, T, order): the number of the context of each length that ends there, or -1."""
        found = [self.contexts[0].find(torch.zeros_like(tokens))]
        before = found[0]
        for table in self.contexts[1:]:
            found.append(table.find((before * self.vocab_size + tokens).where((before >= 0) & (tokens >= 0), -1)))
            before = F.pad(found[-1][:, :-1], (1, 0), value=-1)
        return torch.stack(found, dim=-1)

    def head(self, states: Tensor) -> Tensor:
        """(..., order) -> log-probabilities (..., V)"""
        return self._mix(states[..., None, :], torch.arange(self.vocab_size, device=states.device))

    def forward(self, tokens: Tensor, last: int | None = None) -> Tensor:
        return self.head(self.states(tokens)[:, -(last or 0) :])

    def step(self, tokens: Tensor, state: Tensor | None = None, last: int | None = None) -> tuple[Tensor, Tensor]:
        window, state = slide(state, tokens, self.order)
        return self(window, last or tokens.shape[1]), state

    def log_likelihoods(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """Of the targets (B, tail) alone: V times less work than `forward`."""
        tail = targets.shape[1]
        return self._mix(self.states(tokens[:, -(tail + self.order) :])[:, -tail:], targets)

    def evidence(self, states: Tensor, targets: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """From the lowest order up: the target's share of what followed, whether anything did, and its bucket."""
        for context, contexts, followers in zip(states.unbind(-1), self.contexts, self.followers, strict=True):
            total = contexts.counts[context].double()
            count = followers.counts[followers.find(context * self.vocab_size + targets)]
            yield count / total.clamp(min=1), total > 0, (total + 0.5).log2().long().clamp(0, BUCKETS - 1)

    def _mix(self, states: Tensor, targets: Tensor) -> Tensor:
        mixed = self.weights.new_tensor(1 / self.vocab_size)
        for weights, (share, seen, bucket) in zip(self.weights, self.evidence(states, targets), strict=True):
            weight = weights[bucket] * seen
            mixed = weight * share + (1 - weight) * mixed
        return mixed.log()
