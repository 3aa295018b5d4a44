"""Multi-query associative recall: n keys with their values, then every key again, to be followed by its value."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from data import floors, noise
from data.pool import TRAIN_SHARE, Pool, distinct
from data.symbolic import SymbolicTask
from data.task import UNSCORED, Batch, Draw


class Recall(SymbolicTask):
    """A test problem's table is in no training problem. Both orders of its keys are drawn afresh at each use."""

    def __init__(
        self,
        n: int,
        keys: int = 32,
        values: int = 10,
        validation: float = 0.0,
        examples: int | None = None,
        train_share: float = TRAIN_SHARE,
    ) -> None:
        if n > keys:
            raise ValueError(f"n={n} needs as many keys, and there are {keys}; raise task.keys")
        self.n, self.keys, self.values = n, keys, values

        def tables(random: np.random.RandomState, count: int) -> np.ndarray:
            chosen = (
                np.sort(random.rand(count, keys).argsort(1)[:, :n], axis=1) + values
            )  # sorted: one form for a table
            return np.stack([chosen, random.randint(values, size=(count, n))], axis=-1)

        rows = distinct(tables, possible=math.comb(keys, n) * values**n)
        pool = Pool(rows, validation, examples=examples, train_share=train_share, more=self._more_tables)
        symbols = [*map(str, range(values)), *(f"k{key}" for key in range(keys))]
        super().__init__(pool, symbols, max_length=4 * n - 1, tail=2 * n - 1, chance=(1 / values) ** n)
        # Guessing among the values not yet used gets one order right of each collection of values.
        self.floor = math.comb(n + values - 1, n) / values**n

    @functools.cached_property
    def target_floor(self) -> float:
        return float(floors.commonest_shown(self.values, self.n).mean())

    def _more_tables(self, seeds: Tensor) -> Tensor:
        chosen = noise.without_replacement(seeds, self.keys, self.n).sort().values + self.values
        return torch.stack([chosen, noise.integers(noise.key(seeds, 1), self.values, self.n)], dim=-1)

    def examples(self, draw: Draw) -> Batch:
        table = self.pool.take(draw)  # (N, n, 2)
        shown, asked = (table.take_along_dim(draw.permutation(self.n, stream)[..., None], 1) for stream in (1, 2))
        targets = torch.stack([asked[..., 1], torch.full_like(asked[..., 1], UNSCORED)], dim=-1)
        return Batch(torch.cat([shown, asked], dim=1).flatten(1)[:, :-1], targets.flatten(1)[:, :-1])

    def probe_targets(self, tokens: Tensor) -> tuple[str, Tensor]:
        return "value of the first key asked", tokens[:, 2 * self.n + 1, None]

    def solve(self, prompt: list[str]) -> list[str]:
        table = dict(zip(prompt[:-1:2], prompt[1::2], strict=False))
        if len(prompt) % 2 == 0 or prompt[-1] not in table or any(w.isdigit() != i % 2 for i, w in enumerate(prompt)):
            raise ValueError("a problem is keys with their values, and then one of those keys")
        return [table[prompt[-1]]]
