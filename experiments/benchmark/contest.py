"""Taking turns, and summing up."""

import contextlib
import dataclasses
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean, median
from typing import Any

import psutil

from experiments.benchmark import contestants
from experiments.benchmark.contestants import Case, Timing
from experiments.common.terminal import say, say_table

PACK = 20
Call = Callable[..., Any]


@contextlib.contextmanager
def _process(gpu: bool) -> Iterator[Call]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (gpu,)) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()


def _start(gpu: bool) -> None:
    multiprocessing.set_start_method(None, force=True)  # loader workers start as they would in a script
    contestants.prepare(gpu)


def _median(timings: list[Timing]) -> Timing:
    return Timing(median(t.training for t in timings), median(t.whole for t in timings), max(t.peak for t in timings))


def race(case: Case, repeats: int) -> tuple[int, Timing, dict[int, Timing]]:
    """The baseline's best number of loader workers, its timing there, and ours for each pack size."""
    packs = (1, PACK) if case.gpu else (1,)
    warm_up = dataclasses.replace(case, n=2, epochs=1)
    with contextlib.ExitStack() as stack:
        theirs, *ours = (stack.enter_context(_process(case.gpu)) for _ in range(1 + len(packs)))
        theirs(contestants.baseline, warm_up, 0)
        for call, pack in zip(ours, packs, strict=True):
            call(contestants.ours, warm_up, pack)
        counts = [count for count in (0, 1, 2, 4, 8) if count < (psutil.cpu_count() or 1)]
        workers = min(counts, key=lambda count: theirs(contestants.baseline, case, count).training)
        turns: list[tuple[Call, Call, int]] = [(theirs, contestants.baseline, workers)]
        turns += [(call, contestants.ours, pack) for call, pack in zip(ours, packs, strict=True)]
        rounds = [[call(side, case, argument) for call, side, argument in turns] for _ in range(repeats)]
    baseline, *timings = (_median(list(column)) for column in zip(*rounds, strict=True))
    return workers, baseline, dict(zip(packs, timings, strict=True))


def compare(cases: list[Case], repeats: int) -> None:
    rows = []
    ratios: dict[int, list[float]] = {}
    for case in cases:
        say(f"timing {case.model} {case.size} ...")
        workers, baseline, ours = race(case, repeats)
        for pack, timing in ours.items():
            ratio = baseline.training / timing.training
            ratios.setdefault(pack, []).append(ratio)
            times = [f"{1000 * each.training / case.epochs:,.1f}" for each in (baseline, timing)]
            speeds = [f"{ratio:.2f}", f"{baseline.whole / timing.whole:.2f}"]
            peaks = [f"{each.peak / 1e6:,.0f}" for each in (baseline, timing)]
            rows.append([case.model, case.size, pack, workers, *times, *speeds, *peaks])
    say("\nMedian milliseconds for one run's epoch. `whole` also counts our building, evaluation and saving.")
    say_table(("model", "size", "pack", "workers", "baseline", "ours", "ratio", "whole", "baseline MB", "our MB"), rows)
    for pack, own in ratios.items():
        say(f"pack of {pack}: geometric mean {geometric_mean(own):.2f}, lowest {min(own):.2f}")


def scale(cases: list[Case], repeats: int) -> None:
    """n = 100 against n = 10."""
    rows = []
    for case in cases:
        say(f"timing {case.model} {case.size} ...")
        measured = []
        for n in (10, 100):
            with _process(case.gpu) as call:
                idle = call(contestants.ours, dataclasses.replace(case, n=2, epochs=1), 1).peak
                own = dataclasses.replace(case, n=n)
                timing = _median([call(contestants.ours, own, 1) for _ in range(repeats)])
                measured.append(
                    (1000 * timing.training / case.epochs, timing.peak / 1e6, call(contestants.arithmetic, own))
                )
        (short_time, short_peak, short_work), (time, peak, work) = measured
        growth = [f"{value:.1f}" for value in (work / short_work, time / short_time, peak / short_peak)]
        rows.append(
            [case.model, case.size, *(f"{v:,.0f}" for v in (short_time, time, idle / 1e6, short_peak, peak)), *growth]
        )
    say("\nMedian milliseconds for an epoch and peak MB at each n, and how many times each grows from n=10 to n=100.")
    header = ("model", "size", "ms n=10", "ms n=100", "MB n=2", "MB n=10", "MB n=100", "arithmetic", "time", "memory")
    say_table(header, rows)
