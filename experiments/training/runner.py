"""Carries out jobs in this process: claims their runs, packs them, trains them and reports how each ended."""

import contextlib
import gc
import shutil
import traceback
from collections import deque

import torch

from experiments.common import signals
from experiments.common.errors import cause
from experiments.common.events import Emit, Ended, Note
from experiments.runs.folder import Busy, Run, claim
from experiments.runs.jobs import Job, mark_failed, remaining
from experiments.spec.building import fitter_of
from experiments.spec.options import Options
from experiments.training import capacity
from experiments.training.counting import fit_at_once
from experiments.training.evaluation import Interrupted
from experiments.training.fitting import fit, quiet
from experiments.training.hardware import Hardware
from experiments.training.keeping import Keeper, Regroup
from experiments.training.ranks import RankFailure, Ranks

SCRATCH = ".scratch"


class Runner:
    def __init__(self, options: Options, gpu: bool, ranks: Ranks, emit: Emit) -> None:
        self.options, self.gpu, self.ranks, self.emit = options, gpu, ranks, emit

    def run(self, job: Job) -> None:
        """A failure is recorded and reported, not raised, unless it leaves the ranks out of step."""
        with quiet():
            try:
                hardware = Hardware.choose(self.gpu, job.cell.settings.precision)
                width, why = capacity.pack_width(job.cell, self.options, hardware, len(job.seeds))
            except Exception as error:
                self._fail(job, error)
                return
            if why:
                self.emit(Note(f"{why}; training one seed at a time."))
            self._run_groups(job, width, hardware)

    def _run_groups(self, job: Job, width: int, hardware: Hardware, report: bool = True) -> None:
        waiting = deque(remaining(job, width))
        while waiting and not signals.received():
            group, again = waiting.popleft(), []
            try:
                with claim(group.runs):
                    self._train(group, width, hardware)
            except Regroup:
                again = remaining(group, width)
            except Busy as error:
                busy = [seed for seed, run in group.runs_by_seed.items() if run in error.runs]
                again = remaining(group.only(seed for seed in group.seeds if seed not in busy), width)
                if any(set(busy) & set(other.seeds) for other in again):  # one pack
                    busy, again = group.seeds, []
                self.emit(Ended(group.only(busy).title, [run.path for run in group.only(busy).runs], str(error)))
            except Exception as error:
                if not report:
                    raise
                if isinstance(error, torch.OutOfMemoryError) and len(group.seeds) > 1 and self.options.pack == "auto":
                    width = len(group.seeds) // 2
                    self.emit(Note(f"{group.title} ran out of memory; trying packs of {width}."))
                    self._unpack(group)
                    again = remaining(group.only(seed for part in (group, *waiting) for seed in part.seeds), width)
                    waiting.clear()
                else:
                    self._fail(group, error)
            else:
                if report and not signals.received():
                    self.emit(Ended(group.title, [run.path for run in group.runs]))
            waiting.extendleft(reversed(again))
            if self.gpu:  # a Trainer is a reference cycle, and holds the graph's memory
                gc.collect()
                torch.cuda.empty_cache()

    def _train(self, group: Job, width: int, hardware: Hardware) -> None:
        """With the group's runs claimed."""
        now = remaining(group, len(group.seeds))
        if not now:
            return
        if [part.seeds for part in now] != [group.seeds]:  # another process got to some of them first
            raise Regroup
        keeper = Keeper(group, self.options, self.emit)
        if keeper.has_ground_to_cover:
            state = keeper.restore()
            if len(state.members) > 1 and (self.ranks.world > 1 or hardware.precision == "16-mixed"):
                keeper.finish(state)  # a pack cannot go on here, but its members can
                raise Regroup
            machine = {"device": hardware.name, "precision": hardware.precision, "ranks": self.ranks.world}
            order = keeper.begin(state, machine | {"threads": torch.get_num_threads()})
            if fitter := fitter_of(group.cell):
                with contextlib.suppress(Interrupted):
                    fit_at_once(fitter, order, keeper)
            elif state.falls_short(group.epochs[-1]):
                state = fit(self.ranks.share(order), self.gpu, self.ranks, keeper)
            if state.falls_short(group.epochs[-1]):
                keeper.save(state)
                return
            keeper.finish(state)
        self._revisit(group, width, hardware)

    def _revisit(self, group: Job, width: int, hardware: Hardware) -> None:
        """Epoch counts that a run has passed unrecorded are trained again in a scratch folder, for their rows alone."""
        records = {seed: group.record(seed) for seed in group.seeds}
        seeds = [seed for seed, record in records.items() if record.missing(group.epochs)]
        if not seeds:
            return
        epochs = sorted({e for seed in seeds for e in records[seed].missing(group.epochs)})
        scratch = Job(cell=group.cell, folder=group.folder / SCRATCH, seeds=seeds, epochs=epochs)
        self._run_groups(scratch, width, hardware, report=False)
        if signals.received():
            return
        for seed, run in scratch.runs_by_seed.items():
            records[seed].add(result for result in scratch.record(seed).results if result.epochs in epochs)
            if records[seed].status == "failed" and records[seed].result(records[seed].epoch):
                records[seed].status, records[seed].error = "finished", None
            Run.of(group.folder, seed).write(records[seed])
            shutil.rmtree(run.path)

    def _unpack(self, group: Job) -> None:
        with claim(group.runs):
            keeper = Keeper(group, self.options, self.emit)
            if keeper.pack_file:
                keeper.finish(keeper.restore())

    def _fail(self, job: Job, error: Exception) -> None:
        mark_failed(job, cause(error), "".join(traceback.format_exception(error)))
        self.emit(Ended(job.title, [run.path for run in job.runs], cause(error)))
        if isinstance(error, RankFailure):
            raise error
