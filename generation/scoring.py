"""The log-probability of each token of a long text."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

LOGITS_AT_ONCE = 2**22
LONG_WINDOW, LOGIT_ROWS = 1024, 256  # past that many tokens, a window's logits are made this many at a time


def picked(logits: Tensor, targets: Tensor) -> Tensor:
    """(..., V) and (...) -> the targets' log-probabilities."""
    return logits.gather(-1, targets[..., None])[..., 0] - logits.logsumexp(-1)


def carried(model: Any, tokens: Tensor, vocab_size: int) -> Iterator[Tensor]:
    """Of tokens[1:], in stretches, each with the state that all the text before it left."""
    state, length = None, max(1, min(4096, LOGITS_AT_ONCE // vocab_size))
    for start in range(0, len(tokens) - 1, length):
        part = tokens[None, start : start + length + 1].long()
        logits, state = model.step(part[:, :-1], state)
        yield picked(logits, part[:, 1:])[0]


def windowed(model: Any, tokens: Tensor, vocab_size: int, window: int) -> Iterator[Tensor]:
    """Of tokens[1:], once each. The window slides by half, so after the first each token sees half a window or more."""

    def tails(rows: Tensor, tail: int) -> Tensor:
        inputs, targets = rows[:, :-1].long(), rows[:, -tail:].long()
        if hasattr(model, "log_likelihoods"):
            return model.log_likelihoods(inputs, targets).flatten()
        if window > LONG_WINDOW and hasattr(model, "states") and hasattr(model, "head"):
            states = model.states(model.embed(inputs))[:, -tail:].flatten(0, 1)
            parts = zip(states.split(LOGIT_ROWS), targets.flatten().split(LOGIT_ROWS), strict=True)
            return torch.cat([picked(model.head(own[None]), wanted[None])[0] for own, wanted in parts])
        return picked(model(inputs, last=tail), targets).flatten()

    stride, count = max(1, window // 2), len(tokens) - 1
    yield tails(tokens[None, : window + 1], min(window, count))
    if count <= window:
        return
    later = tokens.unfold(0, window + 1, stride)[1:]
    rows = 2**16 // window if hasattr(model, "log_likelihoods") else LOGITS_AT_ONCE // (stride * vocab_size)
    rows = max(1, min(rows, 2**17 // window**2))
    for start in range(0, len(later), rows):
        yield tails(later[start : start + rows], stride)
    if left := count - window - len(later) * stride:
        yield tails(tokens[None, (len(later) + 1) * stride :], left)


def total(stretches: Iterator[Tensor]) -> tuple[float, int | None]:
    """The sum, and the place of the first token of zero probability, if any."""
    summed, seen = 0.0, 0
    for stretch in stretches:
        if (impossible := stretch == -torch.inf).any():
            return -torch.inf, seen + int(impossible.nonzero()[0])
        summed, seen = summed + float(stretch.double().sum()), seen + len(stretch)
    return summed, None
