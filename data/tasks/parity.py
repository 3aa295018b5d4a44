"""Parity: is the number of ones among n bits odd? Every bit matters, and one bit of state is enough."""

from data.pool import Pool, distinct
from data.symbolic import SymbolicTask
from data.task import Batch, Draw


class Parity(SymbolicTask):
    def __init__(self, n: int, validation: float = 0.0) -> None:
        strings = distinct(lambda random, count: random.randint(2, size=(count, n), dtype="int8"), possible=2**n)
        super().__init__(Pool(strings, validation), "01", max_length=n, tail=1, chance=0.5)

    def examples(self, draw: Draw) -> Batch:
        bits = self.pool.take(draw)
        return Batch(bits, bits.sum(1, keepdim=True) % 2)

    def solve(self, prompt: list[str]) -> list[str]:
        return [str(prompt.count("1") % 2)]
