"""Addition modulo a number, the task of grokking (Nanda et al., 2023): 100 20 = 7"""

import numpy as np
from torch import Tensor

from data.pool import SEED, Pool
from data.symbolic import FramedTask, numerals
from data.task import Batch, Draw


class ModularAddition(FramedTask):
    """Every pair is in some split, and an epoch is one pass over those for training."""

    cue = "="
    has_length = False

    def __init__(
        self, modulus: int = 113, validation: float = 0.0, examples: int | None = None, train_share: float = 0.3
    ) -> None:
        pairs = np.stack(np.divmod(np.random.RandomState(SEED).permutation(modulus**2), modulus), axis=1)
        pool = Pool(pairs, validation, examples=examples, train_share=train_share, repeated=False)
        super().__init__(pool, [*numerals(modulus), self.cue], max_length=3, tail=1, chance=1 / modulus)
        self.modulus, self.prompt_length = modulus, 3
        self.floor = self.target_floor = self.chance
        self.notes = ["task=modular_addition takes its size from task.modulus; n has no effect."]

    def examples(self, draw: Draw) -> Batch:
        pairs = self.pool.take(draw)
        return self._answered(pairs, pairs.sum(1, keepdim=True) % self.modulus)

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "first operand", tokens[:, :1]

    def solve(self, prompt: list[str]) -> list[str]:
        if len(prompt) != 2 or self.cue in prompt:
            raise ValueError(f"a problem is two numbers below {self.modulus}")
        return [str((int(prompt[0]) + int(prompt[1])) % self.modulus)]
