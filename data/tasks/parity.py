"""Parity: is the number of ones among n bits odd? Every bit matters, and one bit of state is enough."""

from torch import Tensor

from data.pool import TRAIN_SHARE, Pool, distinct, strings
from data.symbolic import SymbolicTask
from data.task import Batch, Draw


class Parity(SymbolicTask):
    def __init__(
        self, n: int, validation: float = 0.0, examples: int | None = None, train_share: float = TRAIN_SHARE
    ) -> None:
        rows = distinct(lambda random, count: random.randint(2, size=(count, n), dtype="int8"), possible=2**n)
        pool = Pool(rows, validation, examples=examples, train_share=train_share, more=strings(2, n))
        super().__init__(pool, "01", max_length=n, tail=1, chance=0.5)
        self.prompt_length, self.floor, self.target_floor = n, 0.5, 0.5

    def examples(self, draw: Draw) -> Batch:
        bits = self.pool.take(draw)
        return Batch(bits, bits.sum(1, keepdim=True) % 2)

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "parity so far", tokens.cumsum(1)[..., None] % 2

    def solve(self, prompt: list[str]) -> list[str]:
        return [str(prompt.count("1") % 2)]
