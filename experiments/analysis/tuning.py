"""Choosing each cell's learning rate by its validation score. Test scores are never read."""

import dataclasses
import math
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import Field

from experiments.common import files
from experiments.common.errors import UserError
from experiments.common.terminal import say, say_table, warn
from experiments.runs.tuned import TunedRate, write_rates
from experiments.spec.settings import Checked

if TYPE_CHECKING:
    from experiments.runs.jobs import Job, Plan

# Dense, since a recurrent model often learns only in a narrow window.
GRID = (1e-4, 1.5e-4, 2e-4, 3e-4, 4.5e-4, 6.5e-4, 1e-3, 1.5e-3, 2e-3, 3e-3, 4.5e-3, 6.5e-3, 1e-2, 1.5e-2, 2e-2)
FIRST_SEED = 1_000_000  # far from the seeds that results are reported on


class Search(Checked):
    """What an experiment's file may give under `tune`."""

    lr: list[float] = Field(list(GRID), min_length=2)
    seeds: int = Field(3, ge=1, le=1000)  # at each rate
    first_seed: int = FIRST_SEED


@dataclass(frozen=True)
class Trial:
    """One rate's means over the tuning seeds. A diverged seed has an accuracy of 0, and so has text."""

    lr: float
    accuracy: float
    loss: float
    steps: float = 0  # fewer than the others' if it stopped early

    @classmethod
    def of(cls, job: "Job") -> "Trial":
        results = [run.record().result(job.epochs[-1]) for run in job.runs]
        enough = job.cell.settings.stop_at or 1
        accuracy = fmean(min(enough, own.scores.get("validation_accuracy", 0)) if own else 0 for own in results)
        loss = fmean(own.scores["validation_loss"] if own else math.inf for own in results)
        steps = fmean(own.steps or 0 if own else math.inf for own in results) if accuracy >= enough - 1e-9 else 0
        return cls(job.cell.settings.lr, accuracy, loss, steps if job.cell.settings.stop_at else 0)


def best(trials: list[Trial]) -> Trial:
    """By accuracy. Of several that reach `stop_at` the quickest wins, and of other ties the lowest loss."""
    return max(trials, key=lambda trial: (round(trial.accuracy, 9), -trial.steps, -trial.loss))


def check(grid: "Plan", candidates: "Plan") -> None:
    from experiments.spec.building import task_of  # `--help` need not wait for torch

    for job in candidates.jobs:
        if job.cell.is_counted:
            raise UserError(f"model={job.cell.settings.model.name} counts, and has no rate to tune. Leave it out.")
        if not job.cell.settings.protocol.validation and "validation" not in task_of(job.cell).splits:
            raise UserError("tuning needs a validation split. Use protocol=fair, or set protocol.validation=0.1.")
        if set(job.seeds) & set(grid.jobs[0].seeds):
            raise UserError(f"seeds from {FIRST_SEED} on are for tuning. Report on others, such as seed=0.")
    if len(grid.jobs) == len({job.cell.grid_key for job in grid.jobs}):
        raise UserError("tuning needs several rates. Give a list, as in lr=1e-3,2e-3,4e-3, or leave lr out.")


def choose(grid: "Plan", candidates: "Plan") -> "Plan":
    """Shows and stores the trials. Returns `candidates` with only the jobs at the chosen rates."""
    grids: dict[str, list[Job]] = {}
    for job in grid.jobs:
        grids.setdefault(job.cell.grid_key, []).append(job)
    chosen, rows = {}, []
    for key, jobs in grids.items():
        cell, trials = jobs[0].cell, [Trial.of(job) for job in jobs]
        winner = best(trials)
        if candidates.report and math.isinf(winner.loss):  # on a scorecard, that is a score of 0
            raise UserError(f"{cell.grid_title} diverged at every rate. Give a grid of lower ones with lr=.")
        score = "loss" if cell.chance is None else "accuracy"
        means = {trial.lr: getattr(trial, score) for trial in trials}
        model = cell.settings.model.name
        chosen[key] = TunedRate(grid_key=key, model=model, lr=winner.lr, score=f"validation_{score}", grid=means)
        accuracy = "" if cell.chance is None else f"{winner.accuracy:.1%}"
        rows.append((cell.grid_title, f"{winner.lr:g}", f"{winner.loss:.4f}", accuracy))
    final = [job for job in candidates.jobs if chosen[job.cell.grid_key].lr == job.cell.settings.lr]
    write_rates(candidates.options.out, {job.paths[0].parent: chosen[job.cell.grid_key] for job in final})
    if candidates.report:
        say()
        say_table(("cell", "chosen lr", "validation loss", "validation accuracy"), rows)
        for key, rate in chosen.items():
            if rate.is_at_edge:
                title = grids[key][0].cell.grid_title
                warn(f"{title}: the best rate, {rate.lr:g}, is at the grid's edge. Widen the grid with lr=.")
        _write_trials(grid, candidates)
    return dataclasses.replace(candidates, jobs=final)


def _write_trials(grid: "Plan", candidates: "Plan") -> None:
    from experiments.reporting.growing import with_earlier
    from experiments.reporting.results_file import csv_text

    path = candidates.options.out / "reports" / str(candidates.report) / "tuning.csv"
    files.write_all(path.parent, {path.name: csv_text(with_earlier(grid, path))})
    say(f"The grid's results: {path}\n")
