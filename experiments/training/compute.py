"""How much arithmetic training takes."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from data import Batches
from experiments.spec.building import objective_of, task_of
from experiments.spec.settings import Cell


def epoch_flops(cell: Cell) -> int:
    """Floating-point operations in the matrix products of one epoch, forward and backward, shortcuts taken."""
    if not cell.params:
        return 0
    task = task_of(cell)
    objective = objective_of(cell, task, seed=0)

    def count(rows: int) -> int:
        tokens, targets = Batches(task, "train", [0], rows, training=True).take(0, 0, 1)
        with FlopCounterMode(display=False) as counter:
            torch.autograd.backward(
                [total for total, _ in objective(tokens[0, 0], targets[0, 0]).values() if total.requires_grad]
            )
        return counter.get_total_flops()

    # Enough rows that a model takes the shortcuts of a real batch. The difference leaves out what a step does once.
    rows = min(cell.settings.batch_size, task.vocab_size // task.max_length + 1)
    return (count(rows + 1) - count(rows)) * task.splits["train"]
