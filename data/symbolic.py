"""What tasks over a pool of problems and a small alphabet have in common."""

from collections.abc import Mapping, Sequence

import torch
from torch import nn

from data.batches import Batches
from data.objective import AnswerObjective, greedy
from data.pool import Pool
from data.task import Answer, Batch, Draw


class SymbolicTask:
    """A subclass gives `examples`, for training, and `solve`, for problems that a person types."""

    def __init__(self, pool: Pool, symbols: Sequence[str], max_length: int, tail: int, chance: float) -> None:
        self.pool, self.symbols = pool, list(symbols)  # a token's id is its place in `symbols`
        self.vocab_size, self.max_length, self.tail, self.chance = len(symbols), max_length, tail, chance
        self.splits: Mapping[str, int] = pool.splits

    def examples(self, draw: Draw) -> Batch:
        raise NotImplementedError

    def solve(self, prompt: list[str]) -> list[str]:
        """The symbols that should follow. Raises ValueError for a malformed prompt."""
        raise NotImplementedError

    def objective(self, model: nn.Module, fast: bool = True) -> nn.Module:
        return AnswerObjective(model, fast)

    def ask(self, model: nn.Module, words: Sequence[str]) -> Answer:
        example = f"Try: {' '.join(self.samples(1, 0)[0])}"
        if not words or not set(words) <= set(self.symbols):
            raise ValueError(f"a problem is made of the symbols {' '.join(self.symbols)}. {example}")
        try:
            truth = self.solve(list(words))
        except ValueError as error:
            raise ValueError(f"{error}. {example}") from None
        given = greedy(model, torch.tensor([[self.symbols.index(word) for word in words]]), len(truth))[0]
        return Answer(" ".join(words), " ".join(self.symbols[token] for token in given), " ".join(truth))

    def samples(self, count: int, seed: int) -> list[list[str]]:
        tokens = Batches(self, "test", [seed], count).take(0, 0, 1).tokens[0, 0, :, : self.max_length - self.tail + 1]
        return [[self.symbols[token] for token in row] for row in tokens.tolist()]
