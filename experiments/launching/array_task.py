"""What one task of a SLURM array runs."""

import sys

from submitit.helpers import Checkpointable

from experiments.common import signals
from experiments.common.errors import UserError
from experiments.common.terminal import complain, say
from experiments.launching import allocation
from experiments.launching.display import Display
from experiments.runs.jobs import ERROR_LOG, Job
from experiments.spec.options import Options


class ArrayTask(Checkpointable):
    """Checkpointable, so that submitit requeues it on a warning that comes before our own handlers are set."""

    def __init__(self, jobs: list[Job], options: Options) -> None:
        self.jobs, self.options = jobs, options

    def __call__(self) -> None:
        signals.listen()
        try:
            status = self._run()
        except UserError as error:
            complain(str(error))
            status = 1
        if status:
            sys.exit(status)  # submitit would swallow an exception, and SLURM would show COMPLETED

    def _run(self) -> int:
        from experiments.launching import local, process  # slow, so after the handlers are set

        jobs, options = self.jobs, allocation.adopt(self.options)
        with process.started_ranks(options) as ranks, Display(run.path for job in jobs for run in job.runs) as display:
            local.run_locally(jobs, options, ranks, display)
        if ranks.rank:
            return 0
        if signals.received():
            return allocation.leave(options.launcher.max_requeues if options.launcher else None)
        for run, why in display.failures.items():
            if (run / ERROR_LOG).exists():
                say((run / ERROR_LOG).read_text(errors="replace"))
            complain(f"{run}: {why}")
        return 1 if display.failures else 0
