"""Carrying out jobs on this machine."""

import torch

from experiments.common import signals
from experiments.common.events import Emit
from experiments.launching import pool, process
from experiments.runs.jobs import Job
from experiments.spec.options import Options
from experiments.training.hardware import gpu_count
from experiments.training.ranks import Ranks

SHARING_JOBS = 4  # from so many jobs on, a second process is worth its start-up


def run_locally(jobs: list[Job], options: Options, ranks: Ranks, emit: Emit) -> None:
    """`ranks` is connected if srun or torchrun started this process."""
    unless_stopped = (job for job in jobs if not signals.received())
    if ranks.world > 1:
        # With SLURM_CPUS_PER_TASK, the cores have been shared out already.
        threads = process.threads_each(options, 1 if process.cores_are_allotted() else ranks.per_node)
        process.serve(unless_stopped, options, ranks, threads, emit)
        return
    if not jobs:
        return
    gpus = gpu_count(options)
    if options.workers == "auto":
        # Two processes on one GPU: while one builds, evaluates or saves, the other trains.
        count, gpus = (2, 1) if gpus and options.ranks == 1 and len(jobs) >= SHARING_JOBS else (1, gpus)
    else:
        count = min(options.workers, len(jobs))
    threads = process.threads_each(options, count * options.ranks)
    if count == options.ranks == 1:
        earlier = torch.get_num_threads()
        try:
            process.serve(unless_stopped, options, ranks, threads, emit)
        finally:
            torch.set_num_threads(earlier)
        return
    workers = [pool.Worker(options, threads, share) for share in pool.gpu_shares(count, options.per_node, gpus)]
    pool.run_pool(jobs, workers, emit)
