"""Reversing a string (Delétang et al., 2023): 0 1 1 : 1 1 0"""

from torch import Tensor

from data.pool import TRAIN_SHARE, Pool, strings
from data.symbolic import FramedTask, numerals
from data.task import Batch, Draw


class Reverse(FramedTask):
    cue = ":"

    def __init__(
        self,
        n: int,
        vocabulary: int = 2,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        pool = Pool.even(strings(vocabulary, n), vocabulary**n, validation, examples, train_share)
        super().__init__(pool, [*numerals(vocabulary), self.cue], 2 * n, tail=n, chance=(1 / vocabulary) ** n)
        self.n, self.prompt_length = n, n + 1
        self.floor, self.target_floor = self.chance, 1 / vocabulary

    def examples(self, draw: Draw) -> Batch:
        problem = self.pool.take(draw)
        return self._answered(problem, problem.flip(1))

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "first number", tokens[:, :1]

    def solve(self, prompt: list[str]) -> list[str]:
        if self.cue in prompt:
            raise ValueError("a problem is the numbers to reverse")
        return prompt[::-1]
