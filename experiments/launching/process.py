"""Training in this process, alone or as one rank."""

import contextlib
import math
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import NoReturn

import joblib
import psutil

from experiments.common.errors import cause
from experiments.common.events import Emit
from experiments.common.notices import quiet_libraries
from experiments.common.terminal import complain
from experiments.launching import allocation
from experiments.runs.jobs import Job
from experiments.spec.options import Options
from experiments.training.hardware import gpu_count, start_gpu
from experiments.training.processor import set_up_for_training
from experiments.training.ranks import RankFailure, Ranks


def cores() -> int:
    """Those that this process may use, by its affinity, its container, SLURM and OMP_NUM_THREADS."""
    limits = (os.environ.get(name, "") for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"))
    usable = min(joblib.cpu_count(), psutil.cpu_count(logical=False) or math.inf)
    return int(max(1, min([usable, *(int(limit) for limit in limits if limit.isdecimal())])))


def threads_each(options: Options, processes: int) -> int:
    """Processes that each take every core are tens of times slower than those that share them out."""
    return max(1, cores() // processes) if options.threads == "auto" else options.threads


def end_now(status: int) -> NoReturn:
    """Without Python's clean-up, which can wait for ever on a broken process group."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


@contextlib.contextmanager
def as_rank(options: Options) -> Iterator[Ranks]:
    """Joins the other ranks, and dismisses them at the end."""
    ranks = Ranks()
    ranks.connect(gpu_count(options) > 0)
    try:
        yield ranks
    except RankFailure:
        raise
    except BaseException:
        ranks.dismiss()
        raise
    ranks.dismiss()


@contextlib.contextmanager
def started_ranks(options: Options) -> Iterator[Ranks]:
    """The ranks that srun or torchrun started, or this process alone. They end the others when one exits badly."""
    if not allocation.is_rank():
        yield Ranks()
        return
    try:
        with as_rank(options) as ranks:
            yield ranks
    except RankFailure as error:
        traceback.print_exception(error.__cause__ or error)
        complain(cause(error))
        end_now(1)


def serve(jobs: Iterable[Job], options: Options, ranks: Ranks, threads: int, emit: Emit) -> None:
    """Only rank 0 looks at `jobs`."""
    from experiments.training.fitting import follow  # Lightning takes seconds to import
    from experiments.training.runner import Runner

    gpu = gpu_count(options) > 0
    if gpu:
        start_gpu()
    with quiet_libraries(), set_up_for_training(threads, gpu):
        if ranks.rank:
            follow(gpu, ranks)
            return
        runner = Runner(options, gpu, ranks, emit)
        for job in jobs:
            runner.run(job)
