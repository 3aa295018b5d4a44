"""What the planner needs to know of a cell, measured on the device that will train it. Each part is asked for once."""

import contextlib
import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from data import Batch, Batches
from experiments.common.errors import UserError, cause
from experiments.spec.building import objective_of, task_of
from experiments.spec.options import Options
from experiments.spec.settings import CellSpec
from experiments.training import causality
from experiments.training.hardware import Hardware
from experiments.training.pack import Pack

AUTO_PACK = 48  # wider packs gain little, and lose more to one interruption
GPU_SHARE = 0.2  # of its memory: evaluation and other workers need room too
CPU_PACK_BYTES = 48e6  # a pack pays while Python costs more than the arithmetic, and its tensors stay near the cache
CPU_NARROWEST = 3  # a narrower one does not repay vmap
TRANSIENT = 1.5  # peak memory over what the backward pass is handed
STATE_BYTES = 28  # for a parameter: itself, its gradient and two moments, and a checkpoint's copy of three of them


def why_no_packs(cell: CellSpec, options: Options, precision: str) -> str | None:
    """What the settings alone say against them."""
    reasons = {
        "a count model is not packed": cell.is_counted,
        "fast=false uses no packs": not cell.settings.fast,
        "DDP uses no packs": options.ranks > 1,
        "a callback or logger watches one run at a time": cell.is_watched,
        "16-mixed uses no packs, since its loss scaler would skip a step for all at once": precision == "16-mixed",
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class Probe:
    def __init__(self, cell: CellSpec, options: Options, hardware: Hardware) -> None:
        self.cell, self.options, self.hardware = cell, options, hardware
        self._is_causal = False  # as far as is known

    def _built(self, rows: int, seeds: int = 1) -> tuple[Any, Batch]:
        task, device = task_of(self.cell), self.hardware.device
        batch = Batches(task, "train", range(seeds), rows, training=True, device=device).take(0, 0, 1)
        return objective_of(self.cell, task, seed=0).to(device), Batch(*(part[0] for part in batch))

    @functools.cached_property
    def run_bytes(self) -> float:
        """For one run on one rank, from what a single example keeps for the backward pass.

        It gives up at the device's memory, so that an absurd cell costs neither time nor memory.
        """
        if self.cell.is_counted:
            return 1.0
        objective, (tokens, targets) = self._built(1)
        rows = math.ceil(min(self.cell.settings.batch_size, task_of(self.cell).splits["train"]) / self.options.ranks)
        seen = {parameter.untyped_storage().data_ptr() for parameter in objective.parameters()}
        total, limit = float(STATE_BYTES * self.cell.params), self.hardware.memory
        held = []  # or a freed tensor's address could come again

        def measure(tensor: Tensor) -> Tensor:
            nonlocal total
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in seen:
                seen.add(storage.data_ptr())
                held.append(storage)
                total += TRANSIENT * rows * storage.nbytes()
            if total > limit:
                raise MemoryError
            return tensor.detach()

        with contextlib.suppress(MemoryError), torch.autograd.graph.saved_tensors_hooks(measure, lambda kept: kept):
            objective(tokens[0], targets[0])
        return total

    @functools.cached_property
    def epoch_flops(self) -> int:
        """Floating-point operations in the matrix products of one epoch, forward and backward, shortcuts taken."""
        from torch.utils.flop_counter import FlopCounterMode  # slow to import

        if self.cell.is_counted:
            return 0
        task = task_of(self.cell)
        # Enough rows that a model takes the shortcuts of a real batch. The difference leaves out what a step does once.
        rows = min(self.cell.settings.batch_size, task.vocab_size // task.max_length + 1, task.splits["train"] - 1)
        objective, (tokens, targets) = self._built(rows + 1)

        def count(rows: int) -> int:
            with FlopCounterMode(display=False) as counter:
                totals = objective(tokens[0, :rows], targets[0, :rows]).values()
                torch.autograd.backward([total for total, _ in totals if total.requires_grad])
            return counter.get_total_flops()

        return (count(rows + 1) - (count(rows) if rows else 0)) * task.splits["train"]

    @functools.cached_property
    def state_size(self) -> int | None:
        """The numbers that the model carries after reading a test problem, if it can read step by step."""
        if self.cell.is_counted:
            return None
        model, task = self._built(1)[0].model.eval(), task_of(self.cell)
        tokens = Batches(task, "test", [0], 1, device=self.hardware.device).take(0, 0, 1).tokens[0, 0]
        try:
            with torch.no_grad():
                state = model.step(tokens, None, 1)[1]
        except Exception:  # it has no `step`, or one that it inherited and that no longer suits it
            return None
        carried = [part for part in tree_leaves(state) if isinstance(part, Tensor) and part.ndim]
        return sum(part.numel() * (2 if part.is_complex() else 1) for part in carried)

    @functools.cached_property
    def why_not_stacked(self) -> str | None:
        """Tries one small step as a pack of two."""
        objective, batch = self._built(2, seeds=2)
        try:
            with self.hardware.autocast():
                loss = Pack(objective, [objective.state_dict()] * 2)(*batch)["loss"][0].sum()
            loss.backward()
        except Exception as error:
            return f"model={self.cell.settings.model.name} cannot be stacked ({cause(error)})"
        return None

    def refuse_leaks(self) -> None:
        if not self._is_causal:
            causality.check(self.cell, self.hardware.device)
            self._is_causal = True

    def refuse_if_unfit(self, members: int = 1) -> None:
        """A CPU has no clean out-of-memory error, so too much is refused beforehand."""
        if not self.hardware.gpu and self.run_bytes * members * self.options.per_node > self.hardware.memory:
            lower = "pack, batch_size" if members > 1 else "batch_size"
            raise UserError(
                f"{self.cell.title} needs more than this machine's {self.hardware.memory / 1e9:,.0f} GB of memory. "
                f"Lower {lower}, n or size."
            )
        self.refuse_leaks()

    def pack_width(self) -> int:
        """The most runs to train at once, if the model can be stacked."""
        if why_no_packs(self.cell, self.options, self.hardware.precision):
            return 1
        if self.options.pack != "auto":
            return self.options.pack
        if self.hardware.gpu:
            return max(1, min(AUTO_PACK, int(GPU_SHARE * self.hardware.memory / self.run_bytes)))
        width = min(AUTO_PACK, int(CPU_PACK_BYTES / self.run_bytes))
        return width if width >= CPU_NARROWEST else 1
