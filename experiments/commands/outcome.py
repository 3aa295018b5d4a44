"""What a training command says when it ends, from what is on disk."""

import contextlib
import shlex
from collections.abc import Mapping
from pathlib import Path

from experiments.commands.scoreboard import show_run, show_sweep
from experiments.common.errors import UserError
from experiments.common.terminal import complain, say, spans
from experiments.config.plan import Plan
from experiments.runs.folder import Run
from experiments.runs.jobs import ERROR_LOG, Job
from experiments.runs.record import Record


def conclude(plan: Plan, failures: Mapping[Path, str]) -> int:
    """Returns the exit status: 1 unless every run has all its results."""
    records: dict[Run, Record] = {}
    for job in plan.jobs:
        for seed, run in job.runs_by_seed.items():
            with contextlib.suppress(UserError):  # shown as a problem below
                records[run] = job.record(seed)
    out, first = plan.options.out, plan.jobs[0]
    is_lone = len(plan.jobs) == len(first.seeds) == 1
    if not is_lone:
        show_sweep(plan, records)
    elif (record := records.get(first.runs[0])) and all(map(record.result, first.epochs)):
        show_run(first, record)
    has_rows = any(record.results or record.status == "diverged" for record in records.values())
    if has_rows and plan.report:
        from experiments.reporting.report import write_report
        from experiments.reporting.results import results_of

        say(f"\nReport: {write_report(results_of(records), out / 'reports' / plan.report, **plan.view)}")
    elif has_rows and not is_lone:
        say(f"\nFor tables and figures: decoylab report {shlex.quote(str(out))} --out report")
    return int(show_problems(plan, failures))


def show_problems(plan: Plan, failures: Mapping[Path, str]) -> bool:
    """Names each run that lacks a result, with the cause. Returns whether there was one."""
    found = False
    for job in plan.jobs:
        causes: dict[str | None, list[int]] = {}
        for seed, run in job.runs_by_seed.items():
            try:
                why = _shortfall(job, run, job.record(seed), failures.get(run.path))
            except UserError as error:
                why = str(error)
            causes.setdefault(why, []).append(seed)
        for why in filter(None, causes):
            found = True
            complain(f"{job.only(causes[why]).title}: {why}")
    return found


def _shortfall(job: Job, run: Run, record: Record, failure: str | None) -> str | None:
    missing = [epochs for epochs in job.epochs if not record.result(epochs)]
    if not missing:
        return None
    if record.status == "diverged":
        return f"diverged: {record.error}. Try a lower lr, or protocol.clip=1."
    why = failure or record.error or f"no result at {spans(missing)} epochs. Give the command again."
    log = run.path / ERROR_LOG
    return f"{why} (log: {log})" if log.exists() and "(log: " not in why else why
