"""Copying (Jelassi et al., 2024): $ c a b | c a b ."""

import string

import torch
from torch import Tensor

from data.pool import TRAIN_SHARE, Pool, strings
from data.symbolic import FramedTask, numerals
from data.task import Batch, Draw

END = "."


class Copy(FramedTask):
    """n letters, to be repeated and then ended. A vocabulary of more than 26 is written in numbers."""

    opening, cue = "$", "|"

    def __init__(
        self,
        n: int,
        vocabulary: int = 26,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        self.letters = list(string.ascii_lowercase[:vocabulary]) if vocabulary <= 26 else numerals(vocabulary)
        pool = Pool.even(strings(vocabulary, n), vocabulary**n, validation, examples, train_share)
        symbols = [*self.letters, self.opening, self.cue, END]
        super().__init__(pool, symbols, max_length=2 * n + 2, tail=n + 1, chance=(1 / vocabulary) ** n)
        self.n, self.prompt_length = n, n + 2
        self.floor, self.target_floor = self.chance, (n / vocabulary + 1) / (n + 1)  # counting finds the end

    def examples(self, draw: Draw) -> Batch:
        letters = self.pool.take(draw)
        return self._answered(letters, torch.cat([letters, self._column(END, letters)], dim=1))

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "first letter", tokens[:, 1:2]

    def solve(self, prompt: list[str]) -> list[str]:
        if not set(prompt) <= set(self.letters):
            raise ValueError("a problem is the string to copy")
        return [*prompt, END]
