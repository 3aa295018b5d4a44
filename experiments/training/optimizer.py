"""One AdamW for a whole pack. It works element by element, so the members do not meet."""

from collections.abc import Sequence

import torch
from torch import Tensor

from experiments.runs.checkpoint import Member
from experiments.spec.settings import Protocol
from experiments.training.pack import Pack


def build_optimizer(pack: Pack, protocol: Protocol, members: Sequence[Member], rate: Tensor) -> torch.optim.AdamW:
    """`rate` is a tensor on the device, so that a replayed step can read a new value."""
    named = {name: weight for name, weight in pack.objective.named_parameters() if weight.requires_grad}
    biases = {name for name in named if "bias" in name.rpartition(".")[2]}  # by name: a stacked bias has two axes
    groups = [
        {"params": [named[name] for name in named if name not in biases], "weight_decay": protocol.weight_decay},
        {"params": [named[name] for name in named if name in biases], "weight_decay": 0.0},
    ]
    first, second = protocol.betas
    optimizer = torch.optim.AdamW(groups, lr=rate, betas=(first, second), fused=True, capturable=rate.is_cuda)
    for name, weight in named.items():
        state = optimizer.state[weight]
        saved = [member.moments[name] for member in members if name in member.moments]
        state["step"] = (saved[0]["step"].clone() if saved else torch.zeros(())).to(weight.device)
        for moment in ("exp_avg", "exp_avg_sq"):
            stacked = pack.join([own[moment] for own in saved]) if saved else torch.zeros_like(weight)
            state[moment] = stacked.to(weight.device)
    return optimizer


def moments(pack: Pack, optimizer: torch.optim.Optimizer) -> list[dict[str, dict[str, Tensor]]]:
    """Each member's share of the optimiser's state, by parameter name."""
    named = pack.objective.named_parameters()
    shares = {name: pack.split(optimizer.state[weight]) for name, weight in named if weight.requires_grad}
    return [{name: share[i] for name, share in shares.items()} for i in range(pack.size)]
