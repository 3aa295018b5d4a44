"""One timing of the baseline, of our training, or of the device. Each side runs in a process of its own."""

import os
import sys
import tempfile
import time
from dataclasses import dataclass

from experiments.common.errors import UserError
from experiments.common.events import Event, Note
from experiments.common.notices import plain_warnings, quiet_libraries
from experiments.common.terminal import say


@dataclass(frozen=True)
class Case:
    model: str
    size: str
    n: int
    epochs: int
    gpu: bool
    precision: str


@dataclass(frozen=True)
class Timing:
    training: float  # seconds for each run
    whole: float  # with building, capture, evaluation and saving
    memory: int  # peak bytes: on a GPU its own, otherwise the process's


def prepare(gpu: bool) -> None:
    """Before torch is imported."""
    if not gpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")


def _peak_memory(gpu: bool) -> int:
    import psutil
    import torch

    if gpu:
        return torch.cuda.max_memory_reserved()
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def baseline(case: Case, workers: int) -> Timing:
    from experiments.benchmark import plain

    with plain_warnings(), quiet_libraries():
        seconds = plain.seconds(case.model, case.size, case.n, case.epochs, workers, case.precision)
    return Timing(seconds, seconds, _peak_memory(case.gpu))


def _show_notes(event: Event) -> None:
    if isinstance(event, Note):  # such as a failed capture, which would explain a poor timing
        say(f"note: {event.text}")


def ours(case: Case, seeds: int) -> Timing:
    """The real command's route, at the baseline's batch size."""
    from experiments.config.plan import make_plan
    from experiments.launching.local import Machine
    from experiments.training.ranks import Ranks

    with plain_warnings(), tempfile.TemporaryDirectory() as out:
        words = f"model={case.model} size={case.size} n={case.n} epochs={case.epochs} seeds={seeds} pack={seeds}"
        device = ["accelerator=gpu"] if case.gpu else ["accelerator=cpu", "threads=1"]
        plan = make_plan([*words.split(), *device, f"precision={case.precision}", "batch_size=128", f"out={out}"])
        (job,) = plan.jobs
        began = time.perf_counter()
        Machine(plan.options).run([job], Ranks(), _show_notes)
        whole = (time.perf_counter() - began) / seeds
        record = job.runs[0].record()
        if not (result := record.result(case.epochs)):
            raise UserError(f"{job.title} did not finish: {record.error}")
    return Timing(result.train_seconds, whole, _peak_memory(case.gpu))


def peak_flops(case: Case) -> float:
    """Operations a second in the quickest of many large matrix products, in the case's precision."""
    import torch

    from experiments.training.hardware import DTYPES, Hardware

    hardware, rates = Hardware.choose(case.gpu, case.precision), []
    for size in (4096, 8192) if case.gpu else (512, 1024):
        x = torch.randn(size, size, device=hardware.device).to(DTYPES.get(case.precision, torch.float32))
        out = torch.empty_like(x)
        for _ in range(10):
            hardware.synchronize()
            began = time.perf_counter()
            torch.mm(x, x, out=out)
            hardware.synchronize()
            rates.append(2 * size**3 / (time.perf_counter() - began))
    return max(rates)


def epoch_flops(case: Case) -> int:
    from experiments.config.plan import make_plan
    from experiments.training.hardware import Hardware
    from experiments.training.probe import Probe

    out = tempfile.gettempdir()  # planning writes nothing
    plan = make_plan([f"model={case.model}", f"size={case.size}", f"n={case.n}", f"out={out}"])
    return Probe(plan.jobs[0].cell, plan.options, Hardware.choose(False, "32-true")).epoch_flops
