"""Any task, over a mix of lengths."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

from torch import nn

from data.task import UNSCORED, Answer, Batch, Draw, Task

_STREAM = -1  # apart from any that a task uses


class MixedLengths:
    """Each example takes one of `tasks`, by n, at random. Padding goes after it, where a causal model never looks.

    Each length also has a test split of its own, such as "test_n5".
    """

    def __init__(self, tasks: Mapping[int, Task]) -> None:
        self.tasks, self.longest = dict(tasks), tasks[max(tasks)]
        if len({task.vocab_size for task in tasks.values()}) > 1:
            raise ValueError("its vocabulary changes with n, so lengths cannot be mixed")
        self.vocab_size, self.max_length = self.longest.vocab_size, self.longest.max_length
        self.tail = self.max_length - min(task.max_length - task.tail for task in tasks.values())
        self.chance = sum(task.chance for task in tasks.values()) / len(tasks)
        self.by_split = {f"test_n{n}": task for n, task in tasks.items()}
        self.splits: Mapping[str, int] = {**self.longest.splits} | {
            split: task.splits["test"] for split, task in self.by_split.items()
        }

    def examples(self, draw: Draw) -> Batch:
        if draw.split in self.by_split:
            return self.by_split[draw.split].examples(dataclasses.replace(draw, split="test"))
        choice = draw.integers(len(self.tasks), 1, _STREAM)[:, 0]
        tokens = choice.new_zeros(len(choice), self.max_length)
        targets = choice.new_full((len(choice), self.tail), UNSCORED)
        for i, task in enumerate(self.tasks.values()):
            rows = (choice == i).nonzero()[:, 0]
            index = draw.index[rows] % task.splits[draw.split]
            own = task.examples(
                dataclasses.replace(draw, seed=draw.seed[rows], index=index, step=draw.step[rows], row=draw.row[rows])
            )
            end = self.tail - (self.max_length - task.max_length)
            tokens[rows, : task.max_length], targets[rows, end - task.tail : end] = own
        return Batch(tokens, targets)

    def objective(self, model: nn.Module, fast: bool = True) -> nn.Module:
        return self.longest.objective(model, fast)

    def ask(self, model: nn.Module, words: Sequence[str]) -> Answer:
        for task in self.tasks.values():
            with contextlib.suppress(ValueError):
                return task.ask(model, words)
        return self.longest.ask(model, words)  # for its message

    def samples(self, count: int, seed: int) -> list[list[str]]:
        tasks = list(self.tasks.values())
        return [tasks[(i * (len(tasks) - 1)) // max(1, count - 1)].samples(count, seed)[i] for i in range(count)]
