"""Carrying out a plan: dropping what is finished, and handing the rest to this machine or to SLURM."""

import contextlib
import shlex
from pathlib import Path

from experiments.commands import outcome
from experiments.common import files, signals
from experiments.common.errors import UserError
from experiments.common.terminal import counted, say, say_table, spans, warn
from experiments.config.plan import Plan
from experiments.launching import allocation, cluster, local, process, queue, sbatch
from experiments.launching.display import Display
from experiments.runs.folder import Busy, claim
from experiments.runs.jobs import Job, remaining
from experiments.runs.record import Record
from experiments.spec.options import Options, Slurm
from experiments.training import capacity
from experiments.training.hardware import Hardware, gpu_count


def carry_out(plan: Plan) -> int:
    """Returns the exit status."""
    failures = execute(plan)
    return failures if isinstance(failures, int) else outcome.conclude(plan, failures)


def execute(plan: Plan) -> dict[Path, str] | int:
    """Returns why runs failed, by folder. If it did not see them to their end, it returns an exit status instead."""
    options = plan.options
    for job in plan.jobs:
        if job.cell.settings.batch_size < options.ranks:
            raise UserError(f"batch_size={job.cell.settings.batch_size} cannot be shared among {options.ranks} ranks.")
    if options.dry_run:
        if not allocation.is_follower():
            _show_plan(plan)
        return 0
    return _on_slurm(plan, options.launcher) if options.launcher else _on_this_machine(plan)


def _on_this_machine(plan: Plan) -> dict[Path, str] | int:
    options = allocation.adopt(plan.options)
    gpu = gpu_count(options) > 0
    if not gpu:  # a GPU's memory is the concern of the process that trains on it
        for job in plan.jobs:
            try:
                capacity.check_memory(job.cell, options, Hardware.choose(gpu, job.cell.settings.precision))
            except UserError:
                raise
            except Exception:  # a fault in a model: its run will fail alone, with a log
                continue
    signals.listen()
    with process.started_ranks(options) as ranks:
        jobs = [] if ranks.rank else _prepare(plan, options, gpu)
        with Display(run.path for job in jobs for run in job.runs) as display:
            local.run_locally(jobs, options, ranks, display)
    if ranks.rank:
        return 0
    if signals.received():
        return allocation.leave()
    signals.release()
    return display.failures


def _on_slurm(plan: Plan, slurm: Slurm) -> dict[Path, str] | int:
    options = plan.options
    if allocation.is_rank():
        raise UserError("launcher=slurm submits jobs of its own. Run it without srun, or leave launcher out.")
    sbatch.require_slurm()
    sbatch.parameters(options, slurm, options.out)  # refuses bad options before anything is written
    signals.listen()  # a submission must not be left half recorded
    jobs = _prepare(plan, options, gpu=options.accelerator != "cpu")
    if jobs:
        cluster.submit_missing(jobs, options, slurm)
    with Display(run.path for job in jobs for run in job.runs) as display:
        if slurm.wait:
            cluster.wait_for(jobs, options.out, display)
    if signals.received() or not slurm.wait:
        say(f"The jobs do not need this terminal. To look at them: decoylab status {shlex.quote(str(options.out))}")
        return signals.received() and 128 + signals.received()
    signals.release()
    return display.failures


def _records(job: Job) -> list[Record]:
    records = []
    for run in job.runs:
        with contextlib.suppress(UserError):  # the job will fail with this cause
            records.append(run.read())
    return [record for record in records if record]


def _to_do(plan: Plan, options: Options, gpu: bool) -> list[Job]:
    groups = {
        (group.folder, *group.seeds): group
        for job in plan.jobs
        for group in remaining(job, capacity.widest_pack(job.cell, options, gpu))
    }
    # A failing rank ends all the others' work, so what failed before goes last.
    return sorted(groups.values(), key=lambda job: any(record.status == "failed" for record in _records(job)))


def _prepare(plan: Plan, options: Options, gpu: bool) -> list[Job]:
    for note in plan.notes:
        say(f"note: {note}")
    if options.redo:
        _set_aside(plan)
    if old := [job for job in plan.jobs if any(record.cell.source != job.cell.source for record in _records(job))]:
        others = f" and {counted(len(old) - 1, 'other cell')}" if len(old) > 1 else ""
        warn(f"the model's or task's code has changed since {old[0].cell.title}{others} ran. redo=true starts afresh.")
    jobs = _to_do(plan, options, gpu)
    wanted = {run for job in plan.jobs for run in job.runs}
    left = len(wanted & {run for job in jobs for run in job.runs})
    if len(plan.jobs) == 1:
        job = plan.jobs[0]
        say(f"{job.title}: {job.cell.params:,} parameters, {counted(job.epochs[-1], 'epoch')}")
    if len(wanted) > 1 or not left:
        say(f"{counted(len(wanted), 'run')}: {left} to train, {len(wanted) - left} already finished and skipped")
    return jobs


def _set_aside(plan: Plan) -> None:
    runs = [run for job in plan.jobs for run in job.runs if run.path.exists()]
    tickets = queue.tickets(plan.options.out)
    for run in runs:
        if run.is_claimed() or (run.path in tickets and tickets[run.path].is_active):
            raise UserError(f"redo=true: {run.path} is queued or running. Stop it first.")
    for run in runs:
        with contextlib.suppress(Busy), claim([run]):  # if it is busy by now, training will say so
            say(f"Set aside: {files.set_aside(run.path, 'old')}")


def _show_plan(plan: Plan) -> None:
    options, slurm = plan.options, plan.options.launcher
    rows = []
    for job in plan.jobs:
        left = job.seeds if options.redo else {*job.seeds} & {s for part in remaining(job, 1) for s in part.seeds}
        settings = job.cell.settings
        shown = (
            f"{job.cell.params:,}",
            settings.batch_size,
            spans(job.epochs),
            spans(job.seeds),
            spans(left) or "none",
        )
        rows.append((job.cell.title, *shown, job.folder.name))
    say_table(("cell", "parameters", "batch", "epochs", "seeds", "to train", "folder"), rows)
    cells = len({(job.cell.key, epochs) for job in plan.jobs for epochs in job.epochs})
    runs = sum(len(job.seeds) for job in plan.jobs)
    say(f"\n{counted(cells, 'cell')} from {counted(runs, 'run')}, in {options.out}")
    for note in plan.notes:
        say(f"note: {note}")
    if slurm and (jobs := cluster.unattended(_to_do(plan, options, options.accelerator != "cpu"), options.out)):
        hands = sbatch.deal(jobs, options, slurm)
        say(f"\n{counted(len(hands), 'SLURM job')}, from this script:\n\n{sbatch.script(hands, options, slurm)}")
