"""The optimiser's steps, as a LightningModule. It knows nothing of epochs' ends, files or signals."""

import functools
import zlib
from collections.abc import Callable

import lightning as L
import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler

from data import Batch, Batches, Task
from experiments.common.errors import cause
from experiments.runs.checkpoint import Checkpoint
from experiments.spec.building import objective_of
from experiments.spec.settings import Cell
from experiments.training import replay
from experiments.training.hardware import Hardware
from experiments.training.optimizer import build_optimizer, moments
from experiments.training.pack import Pack
from experiments.training.ranks import Ranks
from experiments.training.schedule import Schedule


class Stepper(L.LightningModule):
    """Advances `state`. Lightning's own step costs more than a replayed one, so one of its steps holds many."""

    def __init__(self, cell: Cell, task: Task, state: Checkpoint, hardware: Hardware, ranks: Ranks) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings, self.state, self.hardware, self.ranks = cell.settings, state, hardware, ranks
        self.seeds = [member.seed for member in state.members]
        self.pack = Pack(objective_of(cell, task, self.seeds[0]), [member.weights for member in state.members])
        self.schedule = Schedule(cell.settings, task)
        self.batches = Batches(
            task,
            "train",
            self.seeds,
            cell.settings.batch_size,
            training=True,
            shuffle=cell.settings.protocol.shuffle,
            device=hardware.device,
        )
        self.rate = torch.zeros((), device=hardware.device)
        self.replayed: replay.Replayed | None = None

    @property
    def scaler(self) -> GradScaler | None:
        return getattr(self.trainer.precision_plugin, "scaler", None)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.scaler and self.state.scaler:
            self.scaler.load_state_dict(self.state.scaler)
        self.adamw = build_optimizer(self.pack, self.settings.protocol, self.state.members, self.rate)
        return self.adamw

    def capture(self, note: Callable[[str], None]) -> None:
        """Records the step as a graph, where that is possible."""
        if not (self.settings.fast and self.ranks.world == 1 and replay.can_record(self.device)):
            return
        changing = [*self.pack.parameters(), *self.pack.buffers()]
        changing += [tensor for state in self.adamw.state.values() for tensor in state.values()]
        example = Batch(*(part[0] for part in self.batches.take(0, 0, 1)))
        try:
            self.replayed = replay.Replayed(self.step, example, changing, self.scaler)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            note(f"model={self.settings.model.name} cannot be captured in a graph ({cause(error)}); training eagerly.")

    def step(self, batch: Batch) -> Tensor:
        """Returns each member's share of the loss. It never waits for the device, so it can be captured."""
        self.adamw.zero_grad()
        with self.hardware.autocast():
            scores = self.pack(*batch)
        with torch.autocast(self.device.type, enabled=False):  # Lightning's autocast spans its whole step
            parts = (scores[name] for name in ("loss", "auxiliary_loss") if name in scores)
            losses = functools.reduce(torch.add, (total / self.ranks.total(count) for total, count in parts))
            self.manual_backward(losses.sum() * self.ranks.world)  # DDP then averages over the ranks
            if self.settings.protocol.clip is not None:
                if self.scaler:
                    self.scaler.unscale_(self.adamw)  # the fused optimiser would, but too late for clipping
                self.pack.clip(self.settings.protocol.clip)
            self.optimizers().step()  # type: ignore[union-attr]
        return losses.detach()

    def advance(self, count: int) -> Tensor:
        """Takes `count` steps, all within one epoch. Returns their losses, (steps, K), on the CPU."""
        epoch, first = divmod(self.state.step, self.schedule.steps)
        tokens, targets = self.batches.take(epoch, first, first + count)
        losses = torch.empty(count, len(self.seeds), device=self.device)
        for i in range(count):
            step = self.state.step + i
            self.rate.fill_(self.schedule.rate(step))
            self.hardware.seed_dropout(zlib.crc32(f"{self.seeds} {self.ranks.rank} {step}".encode()))
            if self.replayed:
                losses[i] = self.replayed(Batch(tokens[i], targets[i]))
            else:
                rows = self.ranks.own_rows(self.batches.rows(first + i))
                losses[i] = self.step(Batch(tokens[i, :, rows], targets[i, :, rows]))
        self.state.step += count
        return self.ranks.total(losses).cpu()

    def snapshot(self) -> Checkpoint:
        """`state`, with the weights and the optimiser's moments brought up to date."""
        shares = zip(self.state.members, self.pack.weights(), moments(self.pack, self.adamw), strict=True)
        for member, weights, own_moments in shares:
            member.weights, member.moments = weights, own_moments
        self.state.scaler = self.scaler.state_dict() if self.scaler else {}
        return self.state
