"""Training from a checkpoint to an epoch count: evaluating, recording results, saving and stopping on the way."""

import contextlib
import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from data import Batches
from experiments.common import provenance, signals
from experiments.runs.checkpoint import Checkpoint, Member, weights_sha256
from experiments.spec.building import task_of
from experiments.spec.settings import Cell
from experiments.training.evaluation import Interrupted, Scores, evaluate, numbers
from experiments.training.hardware import Hardware
from experiments.training.ranks import Ranks
from experiments.training.stepping import Stepper

BURST_SECONDS = 0.5  # between looks at the signals
GPU_EVALUATION = 8  # times the batch size: evaluation is not replayed, so it should take few steps


@dataclass(frozen=True)
class Order:
    """All that a rank needs in order to train."""

    cell: Cell
    state: Checkpoint
    record: list[int]  # the epoch counts that get a result, ascending; training ends at the last
    save_seconds: float


class Observer:
    """Rank 0 has one that writes files and shows progress. Other ranks have this one."""

    def note(self, text: str) -> None: ...

    def progress(self, state: Checkpoint) -> None: ...

    def epoch_ended(self, members: list[Member]) -> None: ...

    def save(self, state: Checkpoint) -> None: ...


def add_result(member: Member, scores: Scores, weights: dict[str, Tensor], hardware: Hardware, ranks: int) -> None:
    """For the epoch that has just ended."""
    member.results.append(
        {"epochs": len(member.metrics), "train_seconds": member.seconds, **scores}
        | {"device": hardware.name, "precision": hardware.precision, "ranks": ranks}
        | {"weights_sha256": weights_sha256(weights), "commit": provenance.commit()}
    )


class Loop(Stepper):
    def __init__(self, order: Order, hardware: Hardware, ranks: Ranks, observer: Observer) -> None:
        task = task_of(order.cell)
        super().__init__(order.cell, task, order.state, hardware, ranks)
        self.record, self.save_seconds, self.observer = order.record, order.save_seconds, observer
        rows = self.settings.batch_size * (GPU_EVALUATION if hardware.gpu else 1)
        self.splits = {split: Batches(task, split, self.seeds, rows, device=hardware.device) for split in task.splits}
        self.burst = 1
        self.saved_at = time.monotonic()

    @property
    def alive(self) -> list[tuple[int, Member]]:
        return [(i, member) for i, member in enumerate(self.state.members) if member.diverged is None]

    def on_train_start(self) -> None:
        signals.listen()  # Lightning has just installed a handler that exits without saving
        self.capture(self.observer.note)
        self.hardware.synchronize()
        self.observer.progress(self.state)

    def training_step(self, _batch: Any) -> None:
        steps, epoch = self.schedule.steps, self.state.epoch + 1
        if count := min(self.burst, epoch * steps - self.state.step):
            began = time.perf_counter()
            losses = self.advance(count)
            (seconds,) = self.ranks.highest(time.perf_counter() - began)
            self._account(losses, seconds)
            self.burst = max(1, min(8 * self.burst, int(BURST_SECONDS * count / seconds)))
        if self.state.step == epoch * steps and self.alive:
            with contextlib.suppress(Interrupted):
                self._end_epoch(epoch)
        self.observer.progress(self.state)

        unsaved, signal = self.ranks.highest(time.monotonic() - self.saved_at, signals.received())
        if signal:
            signals.note(int(signal))
        if signal or not self.state.falls_short(self.record[-1]):
            self.snapshot()
            self.trainer.should_stop = True
        elif unsaved > self.save_seconds:
            self.saved_at = time.monotonic()
            self.observer.save(self.snapshot())

    def _account(self, losses: Tensor, seconds: float) -> None:
        for i, member in self.alive:
            own = losses[:, i]
            if len(bad := (~own.isfinite()).nonzero()):
                own = own[: int(bad[0]) + 1]
                member.diverged = len(member.losses) + len(own)
            member.losses = torch.cat([member.losses, own])
            member.seconds += seconds / len(self.seeds)

    def _end_epoch(self, epoch: int) -> None:
        recorded = epoch in self.record
        with self.hardware.autocast():
            scores = [
                evaluate(self.pack, batches, epoch, self.ranks)
                for split, batches in self.splits.items()
                if split in ("validation", "test") or recorded
            ]
        weights = self.pack.weights() if recorded else []
        for i, member in self.alive:
            own = {name: value for split in scores for name, value in split[i].items()}
            if not all(math.isfinite(value) for name, value in own.items() if name.endswith("loss")):
                member.diverged = self.state.step
                continue
            step, loss = self.state.step, float(member.losses[-self.schedule.steps :].mean())
            member.metrics.append(
                {"epoch": epoch, "step": step, "lr": self.schedule.rate(step - 1), "loss": loss}
                | {"train_seconds": member.seconds, **numbers(own)}
            )
            if recorded:
                add_result(member, own, weights[i], self.hardware, self.ranks.world)
        self.observer.epoch_ended([member for _, member in self.alive])
