"""How many seeds of a cell can train at once: what fits in memory, and whether the model can be stacked."""

import contextlib
import math

import torch
from torch import Tensor

from data import Batches
from experiments.common.errors import UserError, cause
from experiments.spec.building import objective_of, task_of
from experiments.spec.options import Options
from experiments.spec.settings import Cell
from experiments.training.hardware import Hardware
from experiments.training.pack import Pack

AUTO_PACK = 32  # wider packs gain little, and lose more to one interruption
AUTO_SHARE = 0.25  # of a GPU's memory: evaluation and a second worker need room too
TRANSIENT = 1.5  # peak memory over what the backward pass is handed
STATE_BYTES = 28  # for a parameter: itself, its gradient and two moments, and a checkpoint's copy of three of them


def widest_pack(cell: Cell, options: Options, gpu: bool) -> int:
    """The limit that the settings alone put on a pack."""
    # fp16's loss scaler would skip a step for every member when one of them overflows.
    if options.ranks > 1 or not cell.params or not cell.settings.fast or cell.settings.precision == "16-mixed":
        return 1
    if options.pack == "auto":
        return AUTO_PACK if gpu else 1
    return options.pack


def run_bytes(cell: Cell, ranks: int, limit: float = math.inf) -> float:
    """An estimate for one seed on one rank, from what a single example keeps for the backward pass.

    It gives up once it passes `limit`, so that an absurd cell costs neither time nor memory.
    """
    task = task_of(cell)
    objective = objective_of(cell, task, seed=0)
    rows = math.ceil(min(cell.settings.batch_size, task.splits["train"]) / ranks)
    seen = {parameter.untyped_storage().data_ptr() for parameter in objective.parameters()}
    total = float(STATE_BYTES * cell.params)

    def measure(tensor: Tensor) -> Tensor:
        nonlocal total
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in seen:
            seen.add(storage.data_ptr())
            total += TRANSIENT * rows * storage.nbytes()
        if total > limit:
            raise MemoryError
        return tensor.detach()

    tokens, targets = Batches(task, "train", [0], 1, training=True).take(0, 0, 1)
    with contextlib.suppress(MemoryError), torch.autograd.graph.saved_tensors_hooks(measure, lambda tensor: tensor):
        objective(tokens[0, 0], targets[0, 0])
    return total


def check_memory(cell: Cell, options: Options, hardware: Hardware, members: int = 1) -> float:
    """Returns one run's bytes. A CPU has no clean out-of-memory error, so too much is refused beforehand."""
    room = hardware.memory if hardware.gpu else hardware.memory / (members * options.per_node)
    each = run_bytes(cell, options.ranks, room)
    if not hardware.gpu and each > room:
        raise UserError(
            f"{cell.title} needs more than this machine's {hardware.memory / 1e9:,.0f} GB of memory. "
            f"Lower {'pack, ' if members > 1 else ''}batch_size, n or size."
        )
    return each


def why_not_stacked(cell: Cell, hardware: Hardware) -> str | None:
    """Tries one small step as a pack of two."""
    task = task_of(cell)
    objective = objective_of(cell, task, seed=0)
    tokens, targets = Batches(task, "train", [0, 1], 2, training=True, device=hardware.device).take(0, 0, 1)
    try:
        pack = Pack(objective, [objective.state_dict()] * 2).to(hardware.device)
        with hardware.autocast():
            loss = pack(tokens[0], targets[0])["loss"][0].sum()
        loss.backward()
    except Exception as error:
        return cause(error)
    return None


def pack_width(cell: Cell, options: Options, hardware: Hardware, seeds: int) -> tuple[int, str | None]:
    """The most seeds to train at once, and why not more where the user would expect it."""
    width = 1 if hardware.precision == "16-mixed" else min(seeds, widest_pack(cell, options, hardware.gpu))
    each = check_memory(cell, options, hardware, width)
    if width == 1:
        ignored = options.pack not in ("auto", 1) and seeds > 1 and cell.params
        return 1, "packs need fast=true, one device, and bf16 or 32 bits" if ignored else None
    if why := why_not_stacked(cell, hardware):
        return 1, f"model={cell.settings.model.name} cannot be stacked ({why})"
    if options.pack == "auto":
        width = min(width, max(1, int(AUTO_SHARE * hardware.memory / each)))
        width = math.ceil(seeds / math.ceil(seeds / width))  # even packs: 10 and 10, not 16 and 4
    return width, None
