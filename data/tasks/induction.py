"""Induction heads (Gu and Dao, 2023): which token followed the trigger? 4 : 9 2 7 : 9"""

import functools

from torch import Tensor

from data import floors, noise
from data.pool import TRAIN_SHARE, Pool
from data.symbolic import FramedTask, numerals
from data.task import Batch, Draw


def _after_trigger(tokens: Tensor) -> Tensor:
    """(N, 1). The trigger is the highest token, and argmax finds its first use."""
    return tokens.gather(1, tokens.argmax(1, keepdim=True) + 1)


class Induction(FramedTask):
    """n tokens, one of them the trigger, and then the trigger again. `vocabulary` counts the trigger."""

    cue = ":"

    def __init__(
        self,
        n: int,
        vocabulary: int = 16,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        self.n, self.prompt_length, self.trigger = n, n + 1, vocabulary - 1
        pool = Pool.even(self._problems, (n - 1) * (vocabulary - 1) ** (n - 1), validation, examples, train_share)
        super().__init__(pool, [*numerals(vocabulary - 1), self.cue], n + 1, tail=1, chance=1 / (vocabulary - 1))

    @functools.cached_property
    def floor(self) -> float:
        """Guess the commonest token shown."""
        return float(floors.commonest_shown(self.trigger, self.n - 1)[-1])

    @property
    def target_floor(self) -> float:
        return self.floor

    def _problems(self, keys: Tensor) -> Tensor:
        place = noise.integers(noise.key(keys, 1), self.n - 1, 1)
        return noise.integers(keys, self.trigger, self.n).scatter(1, place, self.trigger)

    def examples(self, draw: Draw) -> Batch:
        problem = self.pool.take(draw)
        return self._answered(problem, _after_trigger(problem))

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "token after the trigger", _after_trigger(tokens)

    def solve(self, prompt: list[str]) -> list[str]:
        if prompt.count(self.cue) != 1 or prompt[-1] == self.cue:
            raise ValueError("a problem is numbers, with a colon before one of them")
        return [prompt[prompt.index(self.cue) + 1]]
