"""Trained models, tested at other lengths."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from data import Batches, Task
from experiments.runs.loading import LoadedRun
from experiments.spec.building import objective_of, target, task_of
from experiments.training.evaluation import evaluate
from experiments.training.pack import Pack
from experiments.training.ranks import Ranks

TOKENS = 8192  # in one batch
FLOORS = ("chance", "floor", "target_floor")


def task_at(run: LoadedRun, n: int) -> Task:
    """The run's task at the single length `n`. Raises ValueError if its model could not read that."""
    if n != run.settings.n and not getattr(run.task, "has_length", True):
        raise ValueError(f"n has no effect on task={run.settings.task.name}")
    task = task_of(run.cell, n, getattr(run.task, "stored", None))
    if task.vocab_size != run.task.vocab_size:
        raise ValueError("the task has another vocabulary at this length")
    return task


def suited(run: LoadedRun, task: Task, objective: nn.Module | None = None) -> nn.Module:
    """The run's objective, or this one, for `task`. An encoder-decoder is built anew, to know where the prompt ends."""
    objective = objective or run.objective or run.task.objective(run.model)
    if "prompt_length" not in inspect.signature(target("model", run.settings.model.name, run.cell.plugins)).parameters:
        return objective
    rebuilt = objective_of(run.cell, task, run.settings.seed).eval()
    try:
        rebuilt.load_state_dict(objective.state_dict())
    except RuntimeError:
        raise ValueError("the model's weights are for one length of prompt") from None
    return rebuilt


def at_lengths(run: LoadedRun, lengths: Sequence[int], device: torch.device) -> Iterator[dict[str, Any]]:
    """For each length, its floors and its scores on the test split, or the `reason` that there are none."""
    for n in lengths:
        try:
            task = task_at(run, n)
            objective = suited(run, task)
            pack = Pack(objective, [objective.state_dict()]).to(device)
            batches = Batches(task, "test", [run.settings.seed], max(1, TOKENS // task.max_length), device=device)
            (scores,) = evaluate(pack, batches, run.settings.epochs, Ranks())
        except ValueError as error:
            yield {"tested_n": n, "reason": str(error), **dict.fromkeys(FLOORS)}
        else:
            yield {"tested_n": n, **{name: getattr(task, name, None) for name in FLOORS}, **scores}
