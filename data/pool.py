"""A fixed set of distinct problems, dealt into splits that share none."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from data.task import Draw

SIZE = 10_000
SEED = 1337  # of every split: a run's seed does not move it
TEST_SHARE = 0.1


def distinct(sample: Callable[[np.random.RandomState, int], np.ndarray], possible: int) -> np.ndarray:
    """SIZE different rows in a fixed random order, or all of them if fewer are possible."""
    random, wanted = np.random.RandomState(SEED), min(SIZE, possible)
    found: dict[bytes, np.ndarray] = {}
    while len(found) < wanted:
        for row in sample(random, SIZE):
            found.setdefault(row.tobytes(), row)
    return np.stack(list(found.values())[:wanted])


class Pool:
    """The first tenth of `rows` is for testing, and the last `validation` of the rest for validation.

    Rows with the same `kin` stay on one side. A small pool is repeated, so that an epoch keeps its length.
    """

    def __init__(self, rows: np.ndarray, validation: float = 0.0, kin: np.ndarray | None = None) -> None:
        count = len(rows)
        starts = np.arange(count)  # where a cut may fall
        if kin is not None:
            _, first, group = np.unique(kin, return_index=True, return_inverse=True)
            order = np.argsort(first[group], kind="stable")
            rows, starts = rows[order], np.unique(first[group][order], return_index=True)[1]

        def cut(place: float) -> int:
            return int(starts[np.clip(np.searchsorted(starts, round(place)), 1, len(starts) - 1)])

        test_end = cut(TEST_SHARE * count)
        train_end = cut(count - validation * (count - test_end)) if validation else count
        parts = {"train": rows[test_end:train_end], "validation": rows[train_end:], "test": rows[:test_end]}
        if not len(parts["train"]):
            raise ValueError(f"its {count} different problems are too few to split; raise n")
        narrow = "int16" if np.abs(rows).max() < 2**15 else "int64"  # a mix of lengths holds many pools
        self.rows = {split: torch.from_numpy(part.astype(narrow)) for split, part in parts.items() if len(part)}
        self.splits: Mapping[str, int] = {split: len(part) * max(1, SIZE // count) for split, part in self.rows.items()}

    def take(self, draw: Draw) -> Tensor:
        rows = self.rows[draw.split].to(draw.index.device)
        return rows[draw.index % len(rows)].long()
