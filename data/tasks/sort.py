"""Bucket sort (Delétang et al., 2023): 3 0 4 0 : 0 0 3 4"""

import functools
import math

import torch
from torch import Tensor

from data.pool import TRAIN_SHARE, Pool, strings
from data.symbolic import FramedTask, numerals
from data.task import Batch, Draw


def _binomial(successes: Tensor, trials: Tensor, rate: float) -> Tensor:
    failures = (trials - successes).clamp(min=0)
    ways = (trials + 1).lgamma() - (successes + 1).lgamma() - (failures + 1).lgamma()
    return (ways + successes.xlogy(rate) + failures.xlogy(1 - rate)).exp().where(successes <= trials, 0)


class Sort(FramedTask):
    cue = ":"

    def __init__(
        self,
        n: int,
        vocabulary: int = 5,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        pool = Pool.even(strings(vocabulary, n), vocabulary**n, validation, examples, train_share)
        answers = math.comb(n + vocabulary - 1, n)
        super().__init__(pool, [*numerals(vocabulary), self.cue], 2 * n, tail=n, chance=1 / answers)
        self.n, self.vocabulary, self.prompt_length = n, vocabulary, n + 1
        evenest = [(n + i) // vocabulary for i in range(vocabulary)]  # the counts in the commonest answer
        self.floor = math.factorial(n) // math.prod(map(math.factorial, evenest)) / vocabulary**n

    @functools.cached_property
    def target_floor(self) -> float:
        """From the answer so far alone, guess the last number again or the next one up, whichever is likelier."""
        n = torch.tensor(self.n, dtype=torch.float64)
        left = torch.arange(self.n + 1, dtype=torch.float64)[:, None]  # numbers that are at least the last one
        run = left.T  # times that the last one has been given
        right = 1 - (1 - 1 / self.vocabulary) ** self.n  # at the first place
        for choices in range(1, self.vocabulary + 1):  # from the last one up
            ends = _binomial(run, left, 1 / choices)
            again = 1 - ends.cumsum(1)
            next_up = ends * (1 - (1 - 1 / max(1, choices - 1)) ** (left - run).clamp(min=0))
            best = again.maximum(next_up).where((run >= 1) & (run < left), 0)
            right += float((_binomial(left, n, choices / self.vocabulary) * best).sum())
        return right / self.n

    def examples(self, draw: Draw) -> Batch:
        problem = self.pool.take(draw)
        return self._answered(problem, problem.sort().values)

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "count of zeros so far", (tokens[:, : self.n, None] == 0).cumsum(1)

    def solve(self, prompt: list[str]) -> list[str]:
        if self.cue in prompt:
            raise ValueError("a problem is the numbers to sort")
        return sorted(prompt, key=int)
