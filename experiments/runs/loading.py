"""A trained run, ready for a notebook."""

import os
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from data import Task
from experiments.common.errors import UserError, refusing
from experiments.common.terminal import spans
from experiments.runs import packs
from experiments.runs.checkpoint import Checkpoint, Damaged, Member
from experiments.runs.code import with_its_code
from experiments.runs.folder import Run, only_run
from experiments.runs.record import Record, Result
from experiments.spec.building import objective_of, task_of
from experiments.spec.settings import CellSpec, Settings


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
    cell: CellSpec
    objective: nn.Module | None = None  # the model with any head that the task added


def load_run(
    path: str | os.PathLike[str],
    plugins: str | os.PathLike[str] | None = None,
    *,
    epochs: int | None = None,
    trust_code: bool = False,
) -> LoadedRun:
    """The run at `path`, or the only run under it: its latest weights, or those that keep=history kept at `epochs`.

    A plug-in's code comes from the folder that the run records, or from `plugins` if it has moved. Where that is gone
    or edited, `trust_code` allows the run's own copy.
    """
    run = only_run(Path(path).expanduser())
    record = run.read()
    assert record is not None  # only_run found it
    member = _member(run, record, epochs)
    cell = with_its_code(run, record.cell, Path(plugins).expanduser().absolute() if plugins else None, trust_code)
    with refusing(f"{run.path}: "):
        task = task_of(cell, stored=run.stored(cell))
    objective = objective_of(cell, task, record.seed).eval()
    objective.load_state_dict(member.weights)
    had = record.results[-1].epochs if member.stopped and record.stopped else member.epoch
    settings = RunSettings(**dict(cell.settings), seed=record.seed, epochs=had)
    return LoadedRun(run.path, objective.get_submodule("model"), task, settings, record.results, cell, objective)


def _member(run: Run, record: Record, epochs: int | None) -> Member:
    try:
        if epochs is not None and run.weights_at(epochs).exists():
            return Checkpoint.load(run.weights_at(epochs), record.cell.key, [record.seed]).members[0]
        if record.status == "diverged":
            raise UserError(f"{run.path} diverged, so it has no model. Train it with a lower lr.")
        state = packs.own_state(run, record)
    except Damaged as error:
        raise UserError(f"{error}. Train the run again with redo=true.") from error
    if epochs is not None and not (state and any(r.epochs == epochs and _is_at(r, record) for r in record.results)):
        kept = spans(result.epochs for result in record.results if run.weights_at(result.epochs).exists())
        advice = f"Choose from {kept}." if kept else "Train it with keep=history redo=true."
        raise UserError(f"{run.path} has no weights for epochs={epochs}. {advice}")
    if state is None:
        raise UserError(
            f"{run.path} has no checkpoint: it has not saved yet, or was trained with keep=results. "
            "Finish it, or train it again with redo=true."
        )
    return state.members[0]


def _is_at(result: Result, record: Record) -> bool:
    return result.steps == record.step or (record.status == "finished" and result is record.results[-1])
