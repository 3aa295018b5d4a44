"""Lightning's Trainer, set up so that it guesses nothing and prints nothing."""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import lightning as L
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from experiments.common import signals
from experiments.common.errors import cause
from experiments.runs.checkpoint import Checkpoint
from experiments.training.hardware import Hardware
from experiments.training.loop import Loop, Observer, Order
from experiments.training.ranks import Ranks


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides the libraries' tips and warnings: users can act on none of them."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _trainer(hardware: Hardware, ranks: Ranks) -> L.Trainer:
    # Left to itself, Lightning would take any SLURM allocation for a DDP job.
    plugins: list[Any] = [LightningEnvironment()]
    if hardware.precision == "16-mixed":
        plugins.append(MixedPrecision("16-mixed", hardware.device.type))  # by name, a CPU would get bf16 instead
    elif hardware.precision == "bf16-mixed":
        plugins.append(MixedPrecision("bf16-mixed", hardware.device.type))
    return L.Trainer(
        accelerator=hardware.device.type,
        devices=ranks.per_node,
        num_nodes=ranks.world // ranks.per_node,
        # This option also stops DDP from regrouping its sums after one step, which would change a resumed run's bits.
        strategy=DDPStrategy(find_unused_parameters=True) if ranks.world > 1 else "auto",
        plugins=plugins,
        max_epochs=-1,
        barebones=True,
        use_distributed_sampler=False,
    )


def fit(order: Order, gpu: bool, ranks: Ranks, observer: Observer) -> Checkpoint:
    """Trains to the order's end, a signal, or every member's divergence. All ranks call it together."""
    try:
        hardware = Hardware.choose(gpu, order.cell.settings.precision)
        loop = Loop(order, hardware, ranks, observer)
        _trainer(hardware, ranks).fit(loop, train_dataloaders=itertools.count())
    except SystemExit:  # Lightning's answer to a signal, in the instant before ours is back
        if not signals.received():
            raise
        return loop.snapshot()
    except Exception as error:
        if ranks.world > 1:
            raise ranks.failure(cause(error)) from error
        raise
    return loop.state


def follow(gpu: bool, ranks: Ranks) -> None:
    """The life of every rank but the first."""
    with quiet():
        while order := ranks.share():
            fit(order, gpu, ranks, Observer())
