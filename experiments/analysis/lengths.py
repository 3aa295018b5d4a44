"""Trained models, tested at other lengths."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from data import Batches
from experiments.runs.loading import LoadedRun
from experiments.spec.building import task_of
from experiments.training.evaluation import evaluate
from experiments.training.pack import Pack
from experiments.training.ranks import Ranks

TOKENS = 8192  # in one batch


def at_lengths(run: LoadedRun, lengths: Sequence[int], device: torch.device) -> Iterator[dict[str, Any]]:
    """For each length, its scores on the test split, or the `reason` that there are none."""
    objective = run.objective or run.task.objective(run.model)
    pack = Pack(objective, [objective.state_dict()]).to(device)
    for n in lengths:
        try:
            task = task_of(run.cell, n, getattr(run.task, "stored", None))
            if task.vocab_size != run.task.vocab_size:
                raise ValueError("the task has another vocabulary at this length")
            batches = Batches(task, "test", [run.settings.seed], max(1, TOKENS // task.max_length), device=device)
            (scores,) = evaluate(pack, batches, run.settings.epochs, Ranks())
        except ValueError as error:
            yield {"tested_n": n, "reason": str(error)}
        else:
            yield {"tested_n": n, "chance": task.chance, **scores}
