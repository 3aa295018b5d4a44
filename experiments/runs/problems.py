"""Which of a plan's runs lack a result, and why."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from experiments.common.errors import UserError
from experiments.common.terminal import spans
from experiments.runs.folder import ERROR_LOG
from experiments.runs.jobs import Job, Plan, PlannedRun


class Problem(NamedTuple):
    text: str
    has_diverged: bool  # which is a result of a kind, and has a row


def problems_of(plan: Plan, failures: Mapping[Path, str]) -> list[Problem]:
    """One for each cell and cause. `failures` are the causes that the executor saw."""
    found = []
    for job in plan.jobs:
        causes: dict[Problem, list[PlannedRun]] = {}
        for run in job.runs:
            if problem := _problem(run, failures.get(run.path)):
                causes.setdefault(problem, []).append(run)
        found += [why._replace(text=f"{Job(tuple(runs)).title}: {why.text}") for why, runs in causes.items()]
    return found


def _problem(run: PlannedRun, failure: str | None) -> Problem | None:
    try:
        record = run.record()
    except UserError as error:
        return Problem(str(error), False)
    missing = [epochs for epochs in run.epochs if not record.result(epochs)]
    if not missing:
        return None
    if record.status == "diverged":
        return Problem(f"diverged: {record.error}. Try a lower lr, or protocol.clip=1.", True)
    if record.status == "failed" and failure in (None, record.error):
        return Problem(f"{record.error} (log: {run.path / ERROR_LOG})", False)
    return Problem(failure or f"no result at {spans(missing)} epochs. Give the command again.", False)
