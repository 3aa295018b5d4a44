"""A trained run, ready for a notebook."""

import os
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from data import Task
from experiments.common.errors import UserError, refusing
from experiments.runs.checkpoint import Checkpoint, Damaged
from experiments.runs.folder import only_run
from experiments.runs.record import Result
from experiments.spec.building import objective_of, task_of
from experiments.spec.settings import Cell, Settings


class RunSettings(Settings):
    seed: int
    epochs: int  # that the loaded weights have had


@dataclass(frozen=True)
class LoadedRun:
    path: Path
    model: nn.Module  # on the CPU, in evaluation mode
    task: Task
    settings: RunSettings
    results: list[Result]
    cell: Cell
    objective: nn.Module | None = None  # the model with any head that the task added


def load_run(path: str | os.PathLike[str], plugins: str | os.PathLike[str] | None = None) -> LoadedRun:
    """The latest weights of the run at `path`, or of the only run under it.

    A plug-in's code is imported from the folder that the run records, or from `plugins` if it has moved.
    """
    run = only_run(Path(path).expanduser())
    record = run.read()
    assert record is not None  # only_run found it
    if record.status == "diverged":
        raise UserError(f"{run.path} diverged, so it has no model. Train it with a lower lr.")
    pack = run.pack_checkpoint(record)
    if not pack and not run.checkpoint.exists():
        raise UserError(
            f"{run.path} has no checkpoint: it has not saved yet, or was trained with keep=results. "
            "Finish it, or train it again with redo=true."
        )
    seeds = record.pack.seeds if pack and record.pack else [record.seed]
    try:
        member = Checkpoint.load(pack or run.checkpoint, record.cell.key, seeds).members[seeds.index(record.seed)]
    except Damaged as error:
        raise UserError(f"{error}. Train the run again with redo=true.") from error

    cell = record.cell.model_copy(update={"plugins": Path(plugins).absolute()}) if plugins else record.cell
    with refusing(f"{run.path}: "):
        task = task_of(cell, stored=run.stored(cell))
    objective = objective_of(cell, task, record.seed).eval()
    objective.load_state_dict(member.weights)
    settings = RunSettings(**dict(cell.settings), seed=record.seed, epochs=len(member.metrics))
    return LoadedRun(run.path, objective.get_submodule("model"), task, settings, record.results, cell, objective)
