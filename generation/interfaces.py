"""What this package asks of a tokenizer.

A model is any module that is called as `model(tokens, last=k)` and returns logits. These are optional:

- `step(tokens, state, last)` returns logits and a new state, which is nested lists or tuples of batch-first tensors.
  A tensor of one row serves a whole batch.
- `context` is the most tokens that it may see at once.
- `scoring_window` is the length of the windows in which to score a long text, where carrying its state would be slow.
- `log_likelihoods(tokens, targets)` scores given tokens without the whole vocabulary.
"""

from collections.abc import Iterable
from typing import Protocol

import numpy as np


class Tokenizer(Protocol):
    pieces: list[bytes]
    start: int
    end: int | None

    def encode(self, text: str) -> np.ndarray: ...

    def decode(self, tokens: Iterable[int]) -> str: ...
