"""What was submitted to SLURM for a folder of runs, and what SLURM says of it now."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from experiments.common.errors import UserError
from experiments.common.terminal import warn

HOME = ".slurm"  # in OUT: a folder for each submission, with its code, script and logs
MANIFEST = "submission.json"
ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class Submission(BaseModel):
    name: str  # the jobs' name, since SLURM uses ids again
    jobs: dict[str, dict[str, list[int]]]  # job id -> run folder, relative to OUT -> epoch counts


@dataclass(frozen=True)
class Ticket:
    """A run's place in a SLURM job."""

    job: str
    state: str | None  # None once SLURM has forgotten the job
    epochs: list[int]
    folder: Path

    @property
    def is_active(self) -> bool:
        return self.state is not None and self.state not in ENDED

    @property
    def logs(self) -> list[Path]:
        """One for each rank."""
        return sorted(self.folder.glob(f"{self.job}_*_log.out"))


def job_states(names: set[str]) -> dict[tuple[str, str], str]:
    if not names or not shutil.which("squeue"):  # the runs may have been copied off the cluster
        return {}
    command = ["squeue", "--noheader", "--array", "--all", "--states=all", "--format=%i|%T|%j"]
    answer = subprocess.run([*command, f"--name={','.join(names)}"], capture_output=True, text=True)
    if answer.returncode:
        raise UserError(f"cannot ask SLURM what is queued: {answer.stderr.strip()}. Try again in a moment.")
    rows = (line.split("|", 2) for line in answer.stdout.splitlines())
    return {(name, job): state for job, state, name in rows}


def tickets(out: Path) -> dict[Path, Ticket]:
    """By run folder, from the latest submission that holds the run."""
    submissions = {}
    for path in sorted(out.glob(f"{HOME}/*/{MANIFEST}"), key=lambda path: path.stat().st_mtime):
        try:
            submissions[path.parent] = Submission.model_validate_json(path.read_bytes())
        except ValidationError:
            warn(f"{path} is damaged, so its jobs are not counted.")
    states = job_states({submission.name for submission in submissions.values()})
    return {
        out / run: Ticket(job, states.get((submission.name, job)), epochs, folder)
        for folder, submission in submissions.items()
        for job, runs in submission.jobs.items()
        for run, epochs in runs.items()
    }
