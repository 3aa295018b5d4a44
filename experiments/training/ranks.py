"""The processes of a DDP job. Rank 0 reads and writes every file, and tells the others what to train."""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from experiments.common.errors import UserError

PATIENCE = timedelta(minutes=10)  # a rank that is silent for longer has hung


class RankFailure(UserError):
    """The ranks are out of step, so all of their processes must end."""


class Ranks:
    """One process, until `connect` joins it to those that the environment names."""

    def __init__(self) -> None:
        self.rank, self.world, self.local_rank, self.per_node = 0, 1, 0, 1

    def connect(self, gpu: bool) -> None:
        """Reads torchrun's variables: RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT."""
        self.store, self.rank, self.world = next(dist.rendezvous("env://", timeout=PATIENCE))
        self.local_rank, self.per_node = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
        os.environ["NODE_RANK"] = os.environ["GROUP_RANK"] = str(self.rank // self.per_node)  # for Lightning
        if gpu:
            torch.cuda.set_device(self.local_rank)
        backend = "nccl" if gpu else "gloo"
        dist.init_process_group(backend, store=self.store, rank=self.rank, world_size=self.world, timeout=PATIENCE)
        self.messages = dist.new_group(backend="gloo", timeout=PATIENCE)

    def dismiss(self) -> None:
        if self.rank == 0:
            self.share(None)  # no more orders
        dist.barrier(self.messages)
        dist.destroy_process_group()

    def share(self, message: Any = None) -> Any:
        """Rank 0's message, on every rank."""
        box = [message]
        if self.world > 1:
            try:
                dist.broadcast_object_list(box, src=0, group=self.messages)
            except RuntimeError as error:
                raise self.failure("lost contact with the other ranks") from error
        return box[0]

    def highest(self, *values: float) -> list[float]:
        """Each value's maximum over the ranks, which lets them all decide alike."""
        if self.world == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self.messages)
        return tensor.tolist()

    def total(self, tensor: Tensor) -> Tensor:
        if self.world > 1:
            tensor = tensor.clone()
            dist.all_reduce(tensor)
        return tensor

    def own_rows(self, rows: int) -> slice:
        """This rank's share of a batch with so many real rows. It takes a padded row rather than none."""
        return slice(self.rank, max(rows, self.world), self.world)

    def failure(self, why: str) -> RankFailure:
        """With the first cause that any rank gave: the others see only a closed connection."""
        own = f"rank {self.rank}: {why}"
        try:
            return RankFailure(self.store.compare_set("failure", "", own).decode())
        except RuntimeError:  # the store went with rank 0
            return RankFailure(own)
