"""Multi-query associative recall: n keys with their values, then every key again, to be followed by its value."""

import math

import numpy as np
import torch

from data.pool import Pool, distinct
from data.symbolic import SymbolicTask
from data.task import UNSCORED, Batch, Draw


class Recall(SymbolicTask):
    """A test problem's table is in no training problem. Both orders of its keys are drawn afresh at each use."""

    def __init__(self, n: int, keys: int = 32, values: int = 10, validation: float = 0.0) -> None:
        if n > keys:
            raise ValueError(f"n={n} needs as many keys, and there are {keys}; raise task.keys")
        self.n, self.values = n, values

        def tables(random: np.random.RandomState, count: int) -> np.ndarray:
            chosen = (
                np.sort(random.rand(count, keys).argsort(1)[:, :n], axis=1) + values
            )  # sorted: one form for a table
            return np.stack([chosen, random.randint(values, size=(count, n))], axis=-1)

        pool = Pool(distinct(tables, possible=math.comb(keys, n) * values**n), validation)
        symbols = [*map(str, range(values)), *(f"k{key}" for key in range(keys))]
        super().__init__(pool, symbols, max_length=4 * n - 1, tail=2 * n - 1, chance=(1 / values) ** n)

    def examples(self, draw: Draw) -> Batch:
        table = self.pool.take(draw)  # (N, n, 2)
        shown, asked = (table.take_along_dim(draw.permutation(self.n, stream)[..., None], 1) for stream in (1, 2))
        targets = torch.stack([asked[..., 1], torch.full_like(asked[..., 1], UNSCORED)], dim=-1)
        return Batch(torch.cat([shown, asked], dim=1).flatten(1)[:, :-1], targets.flatten(1)[:, :-1])

    def solve(self, prompt: list[str]) -> list[str]:
        table = dict(zip(prompt[:-1:2], prompt[1::2], strict=False))
        if len(prompt) % 2 == 0 or prompt[-1] not in table or any(w.isdigit() != i % 2 for i, w in enumerate(prompt)):
            raise ValueError("a problem is keys with their values, and then one of those keys")
        return [table[prompt[-1]]]
