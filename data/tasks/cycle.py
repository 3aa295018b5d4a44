"""Cycle navigation (Delétang et al., 2023): where on a ring do n moves end? 2 2 0 1 = 1"""

from torch import Tensor

from data import floors
from data.pool import TRAIN_SHARE, Pool, strings
from data.symbolic import FramedTask, numerals
from data.task import Batch, Draw

MOVES = {"0": -1, "1": 0, "2": 1}


class Cycle(FramedTask):
    """From place 0, the move 0 steps back, 1 stays and 2 steps on."""

    cue = "="

    def __init__(
        self,
        n: int,
        places: int = 5,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        pool = Pool.even(strings(3, n), 3**n, validation, examples, train_share)
        super().__init__(pool, [*numerals(places), self.cue], max_length=n + 1, tail=1, chance=1 / places)
        self.n, self.places, self.prompt_length = n, places, n + 1
        self.floor = self.target_floor = floors.commonest_answer(self._visited(pool.everything())[:, -1:])

    def _visited(self, moves: Tensor) -> Tensor:
        return (moves - 1).cumsum(1) % self.places

    def examples(self, draw: Draw) -> Batch:
        moves = self.pool.take(draw)
        return self._answered(moves, self._visited(moves)[:, -1:])

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "place so far", self._visited(tokens[:, : self.n])[..., None]

    def solve(self, prompt: list[str]) -> list[str]:
        if not set(prompt) <= set(MOVES):
            raise ValueError("a problem is moves: 0 steps back, 1 stays and 2 steps on")
        return [str(sum(MOVES[move] for move in prompt) % self.places)]
