"""Our training against the baseline's, timed in turn, and against itself on longer problems."""

import contextlib
import dataclasses
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean, median
from typing import Any

import psutil

from experiments.benchmark import timings
from experiments.benchmark.timings import Case, Timing
from experiments.common.terminal import say, say_table

PACK = 20
Call = Callable[..., Any]


@contextlib.contextmanager
def _process(gpu: bool) -> Iterator[Call]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (gpu,)) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()


def _start(gpu: bool) -> None:
    multiprocessing.set_start_method(None, force=True)  # loader workers start as they would in a script
    timings.prepare(gpu)


def _median(repeated: list[Timing]) -> Timing:
    training, whole = median(each.training for each in repeated), median(each.whole for each in repeated)
    return Timing(training, whole, max(each.memory for each in repeated))


def _time_in_turn(case: Case, repeats: int) -> tuple[int, Timing, dict[int, Timing]]:
    """The baseline's best number of loader workers, its timing there, and ours for each pack size."""
    packs = (1, PACK) if case.gpu else (1,)
    warm_up = dataclasses.replace(case, n=2, epochs=1)
    with contextlib.ExitStack() as stack:
        theirs, *ours = (stack.enter_context(_process(case.gpu)) for _ in range(1 + len(packs)))
        theirs(timings.baseline, warm_up, 0)
        for call, pack in zip(ours, packs, strict=True):
            call(timings.ours, warm_up, pack)
        counts = [count for count in (0, 1, 2, 4, 8) if count < (psutil.cpu_count() or 1)]
        workers = min(counts, key=lambda count: theirs(timings.baseline, case, count).training)
        turns: list[tuple[Call, Call, int]] = [(theirs, timings.baseline, workers)]
        turns += [(call, timings.ours, pack) for call, pack in zip(ours, packs, strict=True)]
        rounds = [[call(side, case, argument) for call, side, argument in turns] for _ in range(repeats)]
    baseline, *own = (_median(list(column)) for column in zip(*rounds, strict=True))
    return workers, baseline, dict(zip(packs, own, strict=True))


def compare(cases: list[Case], repeats: int) -> None:
    measured, peak = [], 0.0
    with _process(cases[0].gpu) as call:  # apart, so that its tensors count in neither side's memory
        for case in cases:
            say(f"timing {case.model} {case.size} ...")
            peak = max(peak, call(timings.peak_flops, case))
            measured.append((case, call(timings.epoch_flops, case), *_time_in_turn(case, repeats)))
    rows = []
    ratios: dict[int, list[float]] = {}
    for case, flops, workers, baseline, ours in measured:
        for pack, timing in ours.items():
            ratio, share = baseline.training / timing.training, flops * case.epochs / timing.training / peak
            ratios.setdefault(pack, []).append(ratio)
            times = [f"{1000 * each.training / case.epochs:,.1f}" for each in (baseline, timing)]
            speeds = [f"{ratio:.2f}", f"{baseline.whole / timing.whole:.2f}", f"{share:.0%}"]
            memory = [f"{each.memory / 1e6:,.0f}" for each in (baseline, timing)]
            rows.append([case.model, case.size, pack, workers, *times, *speeds, *memory])
    say("\nMedian milliseconds for one run's epoch. `whole` also counts our building, evaluation and saving.")
    say(f"`of peak` is our share of the {peak / 1e9:,.0f} GFLOP/s that a large matrix product reaches here.")
    speeds = ["ratio", "whole", "of peak"]
    say_table(("model", "size", "pack", "workers", "baseline", "ours", *speeds, "baseline MB", "our MB"), rows)
    for pack, own in ratios.items():
        say(f"pack of {pack}: geometric mean {geometric_mean(own):.2f}, lowest {min(own):.2f}")


def scale(cases: list[Case], repeats: int) -> None:
    """n = 100 against n = 10."""
    rows = []
    for case in cases:
        say(f"timing {case.model} {case.size} ...")
        lengths = [dataclasses.replace(case, n=n) for n in (10, 100)]
        with _process(case.gpu) as first, _process(case.gpu) as second:
            turns = list(zip((first, second), lengths, strict=True))
            idle = max(call(timings.ours, dataclasses.replace(case, n=2, epochs=1), 1).memory for call, _ in turns)
            rounds = [[call(timings.ours, own, 1) for call, own in turns] for _ in range(repeats)]
            short_flops, long_flops = (call(timings.epoch_flops, own) for call, own in turns)
        short, long = (_median(list(column)) for column in zip(*rounds, strict=True))
        times = [f"{1000 * each.training / case.epochs:,.0f}" for each in (short, long)]
        memory = [f"{each / 1e6:,.0f}" for each in (idle, short.memory, long.memory)]
        arithmetic, time = long_flops / short_flops, long.training / short.training
        growth = [f"{value:.1f}" for value in (long.memory / short.memory, arithmetic, time)]
        rows.append([case.model, case.size, *times, *memory, *growth, f"{time / arithmetic:.2f}"])
    say("\nMedian milliseconds for an epoch and peak MB at each n, and how many times each grows from n=10 to n=100.")
    growth = ["memory", "arithmetic", "time", "time / arithmetic"]
    say_table(("model", "size", "ms n=10", "ms n=100", "MB n=2", "MB n=10", "MB n=100", *growth), rows)
