"""Between run folders and training: what a claimed group of runs starts from, and what it writes back.

The checkpoint is always written first and run.json last, so a record never claims more than is saved.
"""

import platform
import statistics
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from experiments.common import files, provenance
from experiments.common.errors import UserError
from experiments.common.events import Emit, Note, Tick
from experiments.common.scores import headline, shown
from experiments.language.sources import open_source
from experiments.runs import logs
from experiments.runs.checkpoint import Checkpoint, Damaged, Member
from experiments.runs.jobs import ERROR_LOG, Job
from experiments.runs.record import PackRef, Result
from experiments.spec.building import objective_of, task_of
from experiments.spec.options import Options
from experiments.training.compute import epoch_flops
from experiments.training.loop import Observer, Order
from experiments.training.schedule import Schedule


class Regroup(Exception):
    """These runs cannot train together after all. What is on disk now says how they can."""


class Keeper(Observer):
    """A resumed pack may hold members that have left it. They ride along, for the shared dropout, unwritten."""

    def __init__(self, job: Job, options: Options, emit: Emit) -> None:
        self.job, self.options, self.emit = job, options, emit
        self.runs = job.runs_by_seed
        self.records = {seed: job.record(seed) for seed in job.seeds}
        first = job.seeds[0]
        self.pack_file = self.runs[first].pack_checkpoint(self.records[first])
        self.task = task_of(job.cell)
        self.schedule = Schedule(job.cell.settings, self.task)
        self.events: dict[int, logs.EventFile] = {}
        self.rates: list[float] = []

    @property
    def has_ground_to_cover(self) -> bool:
        return any(e > record.epoch for record in self.records.values() for e in record.missing(self.job.epochs))

    def restore(self) -> Checkpoint:
        pack = self.records[self.job.seeds[0]].pack
        if self.pack_file and pack:
            files.remove_drafts(self.job.folder, self.pack_file.name)
            if state := self._load(self.pack_file, pack.seeds):
                return state
            raise Regroup
        states = [self._load(run.checkpoint, [seed]) or self._fresh(seed) for seed, run in self.runs.items()]
        if len({(state.step, state.epoch) for state in states}) > 1:
            for state in states:
                self._publish(state, state.members[0])
            raise Regroup
        return Checkpoint(self.job.cell.key, states[0].step, [own.members[0] for own in states], states[0].scaler)

    def _load(self, path: Path, seeds: list[int]) -> Checkpoint | None:
        if not path.exists():
            return None
        try:
            return Checkpoint.load(path, self.job.cell.key, seeds)
        except Damaged as error:
            self.note(f"{error}. It is set aside as {files.set_aside(path, 'damaged').name}; its steps are repeated.")
            return None

    def _fresh(self, seed: int) -> Checkpoint:
        cell = self.job.cell
        objective = objective_of(cell, self.task, seed)
        if cell.settings.init:
            source = open_source(cell.settings.init, cell.plugins, "init=")
            if source.digest() != cell.inputs["init"]:
                raise UserError(
                    f"init={cell.settings.init} has changed since this run was planned. Give the command again."
                )
            objective.get_submodule("model").load_state_dict(source.load().state_dict())
        return Checkpoint(cell.key, 0, [Member(seed, dict(objective.state_dict()))])

    def begin(self, state: Checkpoint, machine: dict[str, Any]) -> Order:
        """Notes in each run that training starts, and returns what to train."""
        seeds, target = [member.seed for member in state.members], self.job.epochs[-1]
        if len(seeds) > 1 and not self.pack_file:
            self.pack_file = self.job.folder / f"pack-{seeds[0]}-{seeds[-1]}-{uuid.uuid4().hex[:8]}.pt"
        entry = {"started": datetime.now(UTC).isoformat(timespec="seconds"), "step": state.step, "pack": len(seeds)}
        entry |= {"host": platform.node(), **machine, "commit": provenance.commit(), "source": self.job.cell.source}
        flops = None
        for member in self._own(state.members):
            run, record = self.runs[member.seed], self.records[member.seed]
            record.asked = sorted({e for e in (*record.asked, *self.job.epochs) if e <= target})
            record.pack = PackRef(file=self.pack_file.name, seeds=seeds) if self.pack_file else None
            record.epoch_flops = flops = flops or record.epoch_flops or epoch_flops(self.job.cell)
            record.provenance.append(entry | provenance.versions())
            if member.diverged is None:
                record.status, record.error = "unfinished", None
            files.write_all(run.path, getattr(self.task, "stored", {}))
            record.cell = record.cell.model_copy(update={"settings": self.job.cell.settings})  # files may have moved
            run.write(record)
            (run.path / ERROR_LOG).unlink(missing_ok=True)
            if self.options.keep == "all":
                settings = self.job.cell.settings.flat() | {"seed": member.seed, "params": self.job.cell.params}
                self.events[member.seed] = logs.EventFile(run.path, settings, member.metrics)
        asked = {e for record in self.records.values() for e in record.asked}
        in_passing = {e for e in self.job.cell.record if e < target}
        return Order(self.job.cell, state, sorted(asked | in_passing), self.options.save_seconds)

    def note(self, text: str) -> None:
        self.emit(Note(text))

    def progress(self, state: Checkpoint) -> None:
        alive = [member for member in state.members if member.diverged is None and len(member.losses)]
        losses = [float(member.losses[-self.schedule.steps :].mean()) for member in alive]
        if losses:
            rows = [row for member in alive for row in member.metrics[-1:]]
            name = rows and headline(rows[0])
            test = shown(name, statistics.median(row[name] for row in rows)) if name else None
            epoch = state.step / self.schedule.steps
            self.emit(Tick(self.job.title, epoch, self.job.epochs[-1], statistics.median(losses), test))

    def epoch_ended(self, members: list[Member]) -> None:
        for member in members:
            if member.seed in self.events:
                self.events[member.seed].add(member.metrics[-1:])

    def save(self, state: Checkpoint) -> None:
        """Part of the way: a pack stays a pack."""
        state.save(self.pack_file or self.job.runs[0].checkpoint)
        for member in self._own(state.members):
            self._publish(state, member)

    def finish(self, state: Checkpoint) -> None:
        """Gives each member its own checkpoint, and ends the pack."""
        for member in self._own(state.members):
            run, record = self.runs[member.seed], self.records[member.seed]
            arrived = len(member.metrics) == self.job.epochs[-1]
            slim = self.options.keep == "results" and (arrived or member.diverged is not None)
            if member.diverged is None and not slim:
                state.of(member).save(run.checkpoint)
            record.pack = None
            if arrived:
                record.status = "finished"
            self._publish(state, member)
            if slim:
                logs.remove_events(run.path)
                for path in (run.checkpoint, run.path / logs.STEPS):
                    path.unlink(missing_ok=True)
        if self.pack_file:
            self.pack_file.unlink(missing_ok=True)

    def _own(self, members: list[Member]) -> list[Member]:
        return [member for member in members if member.seed in self.runs]

    def _publish(self, state: Checkpoint, member: Member) -> None:
        run, record = self.runs[member.seed], self.records[member.seed]
        run.path.mkdir(exist_ok=True)
        logs.write_metrics(run.path, member)
        if self.options.keep == "all":
            self.rates.extend(map(self.schedule.rate, range(len(self.rates), state.step)))
            logs.write_steps(run.path, member, self.rates)
        record.step, record.epoch = len(member.losses), len(member.metrics)
        record.add(Result(**result) for result in member.results)
        if member.diverged is not None:
            record.status, record.error = "diverged", f"the loss stopped being finite at step {member.diverged}"
        run.write(record)
