"""Training in this process, alone or as one rank."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import NoReturn

import torch

from experiments.common.errors import cause
from experiments.common.events import Emit
from experiments.common.terminal import complain
from experiments.launching import allocation
from experiments.runs.jobs import Job
from experiments.spec.options import Options
from experiments.training.hardware import gpu_count
from experiments.training.ranks import RankFailure, Ranks


def cores_are_allotted() -> bool:
    return "SLURM_CPUS_PER_TASK" in os.environ


def threads_each(options: Options, processes: int) -> int:
    """Processes that each take every core are tens of times slower than those that share them out."""
    if options.threads != "auto":
        return options.threads
    own = torch.get_num_threads()  # follows OMP_NUM_THREADS
    if cores_are_allotted():
        own = min(own, int(os.environ["SLURM_CPUS_PER_TASK"]))
    return max(1, own // processes)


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

    torch.set_num_threads(threads)
    gpu = gpu_count(options) > 0
    if ranks.rank:
        follow(gpu, ranks)
        return
    runner = Runner(options, gpu, ranks, emit)
    for job in jobs:
        runner.run(job)
