"""Two-digit addition with decoys between the operands: 63 + 21 with the decoy 7 is 63 07 21 084."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from data import noise
from data.batches import Batches
from data.objective import AnswerObjective, greedy
from data.task import Answer, Batch, Draw

SPLIT_SEED = 1337
TEST_PAIRS = 1000
REPLAYS = 10  # steps in a row that share their decoys, one for each of the paper's loader workers


def digits(numbers: Tensor, places: int) -> Tensor:
    """(N, k) -> (N, k * places), most significant first."""
    return torch.stack([numbers // 10**place % 10 for place in reversed(range(places))], dim=-1).flatten(1)


class Addition:
    """`n` numbers, of which the first and the last are added.

    Decoys are `fresh` at every use of a pair. `replayed` trains on the same few batches of decoys in
    every epoch, as the paper's two-GPU runs seem to have done, and still evaluates on fresh ones.
    """

    vocab_size = 10
    tail = 3

    def __init__(self, n: int, decoys: Literal["fresh", "replayed"] = "fresh") -> None:
        if n < 2:
            raise ValueError(f"n must be at least 2, for the two operands, not {n}")
        if decoys not in ("fresh", "replayed"):
            raise ValueError(f"decoys must be fresh or replayed, not {decoys!r}")
        self.n, self.decoys = n, decoys
        self.max_length = 2 * n + 2
        order = torch.from_numpy(np.random.RandomState(SPLIT_SEED).permutation(10_000)).long()
        self.pairs = {"train": order[TEST_PAIRS:], "test": order[:TEST_PAIRS]}
        self.splits: Mapping[str, int] = {split: len(pairs) for split, pairs in self.pairs.items()}

    def examples(self, draw: Draw) -> Batch:
        pairs = self.pairs[draw.split].to(draw.index.device)[draw.index, None]
        a, b = pairs // 100, pairs % 100
        if self.decoys == "replayed" and draw.training:
            decoys = noise.integers(noise.key(draw.seed, draw.step // REPLAYS, draw.row), 100, self.n - 2)
        else:
            decoys = draw.integers(100, self.n - 2)
        problem, answer = digits(torch.cat([a, decoys, b], dim=1), 2), digits(a + b, 3)
        return Batch(torch.cat([problem, answer[:, :-1]], dim=1), answer)

    def objective(self, model: nn.Module, fast: bool = True) -> nn.Module:
        return AnswerObjective(model, fast)

    def ask(self, model: nn.Module, words: Sequence[str]) -> Answer:
        for word in words:
            if not re.fullmatch("[0-9]{1,2}", word):
                raise ValueError(f"{word!r} is not a whole number from 0 to 99")
        if len(words) != self.n:
            example = " ".join(["63", *["7"] * (self.n - 2), "21"])
            raise ValueError(f"this model was trained on n={self.n} numbers, not {len(words)}. Try: {example}")
        numbers = [int(word) for word in words]
        prompt = digits(torch.tensor([numbers], device=next(model.parameters()).device), 2)
        with torch.no_grad():
            given = int("".join(map(str, greedy(model, prompt, self.tail)[0].tolist())))
        a, *decoys, b = numbers
        between = f" (decoys {' '.join(map(str, decoys))})" if decoys else ""
        return Answer(f"{a} + {b}{between}", str(given), str(a + b))

    def samples(self, count: int, seed: int) -> list[list[str]]:
        tokens = Batches(self, "test", [seed], count).take(0, 0, 1).tokens[0, 0, :, : 2 * self.n]
        return [[str(number) for number in row] for row in (10 * tokens[:, ::2] + tokens[:, 1::2]).tolist()]
