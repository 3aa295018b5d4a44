"""Settings of the process that make small steps fast on a CPU. torch's are put back afterwards."""

import contextlib
import ctypes
import gc
import os
from collections.abc import Iterator

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's settings
OMP_PAUSE_HARD = 2


def _call(function: str, *arguments: int) -> None:
    """A function of the C library or of OpenMP, on a system that has it."""
    if os.name == "posix" and (found := getattr(ctypes.CDLL(None), function, None)):
        found(*arguments)


def flushes_subnormals() -> bool:
    return float(torch.tensor(1e-30, dtype=torch.float32) * 1e-10) == 0


def flush_subnormals(flush: bool) -> None:
    """A recurrent model's gradient fades into them, and each costs an Intel processor a hundred cycles."""
    torch.set_flush_denormal(flush)
    _call("omp_pause_resource_all", OMP_PAUSE_HARD)  # the flag belongs to a thread, and new ones inherit it


def keep_freed_memory() -> None:
    """So that a step reuses the last one's pages, and need not fault in new ones."""
    _call("mallopt", M_MMAP_THRESHOLD, 2**25)
    _call("mallopt", M_TRIM_THRESHOLD, 2**30)


@contextlib.contextmanager
def set_up_for_training(threads: int, gpu: bool) -> Iterator[None]:
    earlier_threads, flushed = torch.get_num_threads(), flushes_subnormals()
    keep_freed_memory()
    try:
        torch.set_num_threads(threads)
        flush_subnormals(True)
        gc.freeze()  # or each collection would walk through all that has been imported
        with torch.random.fork_rng(devices=[torch.cuda.current_device()] if gpu else []):
            yield
    finally:
        gc.unfreeze()
        flush_subnormals(flushed)
        torch.set_num_threads(earlier_threads)
        _call("malloc_trim", 0)
