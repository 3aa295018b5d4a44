"""Choosing each cell's learning rate by its validation score. Test scores are never read."""

import math
from dataclasses import dataclass
from statistics import fmean

from experiments.runs.jobs import Job

# Dense, since a recurrent model often learns only in a narrow window.
GRID = (1e-4, 1.5e-4, 2e-4, 3e-4, 4.5e-4, 6.5e-4, 1e-3, 1.5e-3, 2e-3, 3e-3, 4.5e-3, 6.5e-3, 1e-2, 1.5e-2, 2e-2)
FIRST_SEED = 1_000_000  # far from the seeds that results are reported on


@dataclass(frozen=True)
class Trial:
    """One rate's means over the tuning seeds. A diverged seed has an accuracy of 0, and so has text."""

    lr: float
    accuracy: float
    loss: float

    @classmethod
    def of(cls, job: Job) -> "Trial":
        results = [job.record(seed).result(job.epochs[-1]) for seed in job.seeds]
        accuracy = fmean(result.scores.get("validation_accuracy", 0) if result else 0 for result in results)
        loss = fmean(result.scores["validation_loss"] if result else math.inf for result in results)
        return cls(job.cell.settings.lr, accuracy, loss)


def contest(job: Job) -> str:
    """The same for jobs whose settings differ only in their rate."""
    return job.cell.settings.model_dump_json(exclude={"lr"})


def best(trials: list[Trial]) -> Trial:
    """By accuracy. Several rates often reach 100%, and then the loss decides."""
    return max(trials, key=lambda trial: (round(trial.accuracy, 9), -trial.loss))


def is_at_edge(trials: list[Trial]) -> bool:
    rates = [trial.lr for trial in trials]
    return best(trials).lr in (min(rates), max(rates))
