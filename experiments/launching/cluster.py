"""A command under launcher=slurm: submitting what is missing, and waiting for it."""

import time
from collections import Counter
from pathlib import Path

from filelock import FileLock

from experiments.common import signals
from experiments.common.errors import UserError
from experiments.common.events import Ended, Note
from experiments.common.terminal import counted, say
from experiments.launching import local, queue, sbatch
from experiments.launching.display import Display
from experiments.launching.status import status_of
from experiments.runs.folder import Run
from experiments.runs.jobs import Job
from experiments.spec.options import Options, Slurm

LONGEST_PAUSE = 20  # seconds between questions to SLURM


def unattended(jobs: list[Job], out: Path) -> list[Job]:
    """Less the runs that are queued or running."""
    active = {path for path, ticket in queue.tickets(out).items() if ticket.is_active}
    free = [tuple(run for run in job.runs if not (run.path in active or run.is_claimed())) for job in jobs]
    return [Job(runs) for runs in free if runs]


def submit_missing(jobs: list[Job], options: Options, slurm: Slurm) -> None:
    home = options.out / queue.HOME
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "submit.lock"):  # or two commands could both find a run unattended
        free = unattended(jobs, options.out)
        runs = sum(len(job.runs) for job in free)
        if attended := sum(len(job.runs) for job in jobs) - runs:
            say(f"Already queued or running, and not submitted again: {counted(attended, 'run')}.")
        if free:
            shares = sbatch.share_out(free, options, slurm)
            ids = " ".join(sbatch.submit(shares, options, slurm, local.sendable(free, whole=True)))
            say(f"Submitted {counted(runs, 'run')} in {counted(len(shares), 'job')}. To cancel: scancel {ids}")


def wait_for(jobs: list[Job], out: Path, display: Display) -> None:
    """Returns when none of the runs is queued or running, or on a signal. The jobs do not depend on it."""
    waiting = {Run(run.path): Job((run,)) for job in jobs for run in job.runs}
    pause, shown = 1.0, None
    while not signals.received():
        try:
            tickets = queue.tickets(out)
        except UserError as error:
            display(Note(str(error)))
        else:
            statuses = [status_of(run, tickets.get(run.path)) for run in waiting]
            for status in statuses:
                if status.state not in ("queued", "running"):
                    job = waiting.pop(status.run)
                    done = status.record and not status.record.missing(job.epochs)
                    why = f"{status.cause or status.state}{f' (log: {status.log})' if status.log else ''}"
                    display(Ended(job.title, [status.run.path], None if done else why))
            if not waiting:
                return
            counts = Counter(status.state for status in statuses if status.run in waiting)
            epochs = sum(status.record.epoch for status in statuses if status.record and status.state == "running")
            line = f"{counts['running']} running ({counted(epochs, 'epoch')} saved), {counts['queued']} queued"
            if line != shown:
                say(shown := line)
        deadline = time.monotonic() + pause
        while time.monotonic() < deadline and not signals.received():
            time.sleep(0.1)
        pause = min(1.1 * pause, LONGEST_PAUSE)
