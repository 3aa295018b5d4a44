"""Selective copying: a few digits lie among n blanks, and must be repeated in order after a cue: . 4 . . 7 : 4 7"""

import torch
from torch import Tensor

from data.pool import TRAIN_SHARE, Pool, distinct, strings
from data.symbolic import SymbolicTask
from data.task import Batch, Draw

BLANK, CUE = 10, 11


class SelectiveCopy(SymbolicTask):
    """The digits of a test problem are in no training problem. Their places are drawn afresh at each use."""

    def __init__(
        self,
        n: int,
        digits: int = 4,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        self.n, self.digits = n, digits
        rows = distinct(lambda random, count: random.randint(10, size=(count, digits)), possible=10**digits)
        pool = Pool(rows, validation, examples=examples, train_share=train_share, more=strings(10, digits))
        super().__init__(pool, "0123456789.:", n + 2 * digits, tail=digits, chance=0.1**digits)
        self.prompt_length, self.floor, self.target_floor = n + digits + 1, self.chance, 0.1

    def examples(self, draw: Draw) -> Batch:
        answer = self.pool.take(draw)
        places = draw.permutation(self.n + self.digits)[:, : self.digits].sort().values
        field = answer.new_full((len(answer), self.n + self.digits), BLANK).scatter(1, places, answer)
        return Batch(torch.cat([field, answer.new_full((len(answer), 1), CUE), answer[:, :-1]], dim=1), answer)

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "first digit", tokens.gather(1, (tokens < BLANK).long().argmax(1, keepdim=True))

    def solve(self, prompt: list[str]) -> list[str]:
        answer = [symbol for symbol in prompt if symbol.isdigit()]
        if len(answer) != self.digits or prompt.count(":") != 1 or prompt[-1] != ":":
            raise ValueError(f"a problem is {self.digits} digits among dots, and then a colon")
        return answer
