"""A pack's scores on a whole split, with dropout off, and the results made of them."""

import math
from typing import Any

import torch

from data import Batches
from experiments.common import provenance, signals
from experiments.runs.checkpoint import Member, weights_sha256
from experiments.training.hardware import Hardware
from experiments.training.pack import Pack
from experiments.training.ranks import Ranks

Scores = dict[str, Any]  # numbers, but for what a task sums up as text, such as a confusion matrix


class Interrupted(Exception):
    """A signal came. Evaluation can take long, and is simply repeated on resuming."""


def numbers(scores: Scores) -> dict[str, float]:
    return {name: value for name, value in scores.items() if not isinstance(value, str)}


@torch.no_grad()
def evaluate(pack: Pack, batches: Batches, epoch: int, ranks: Ranks, to_the_end: bool = False) -> list[Scores]:
    """Each member's means, as test_loss, test_accuracy and so on. Every example counts once, on one rank."""
    pack.eval()
    totals = torch.zeros(())
    for step in range(batches.steps):
        if not to_the_end and any(ranks.highest(signals.received())):
            raise Interrupted
        rows = ranks.own_rows(batches.rows(step))
        scores = pack(*(part[0, :, rows] for part in batches.take(epoch, step, step + 1)))
        parts = [value.double().reshape(pack.size, -1) for pair in scores.values() for value in pair]
        totals = totals + torch.cat(parts, dim=1)
    pack.train()
    parts = list(ranks.total(totals).cpu().split([part.shape[1] for part in parts], dim=1))  # sums and counts in turn
    means = [(total / count).squeeze(1).tolist() for total, count in zip(parts[::2], parts[1::2], strict=True)]
    members = [dict(zip(scores, own, strict=True)) for own in zip(*means, strict=True)]
    if hasattr(batches.task, "summarise"):
        members = [batches.task.summarise(batches.split, own) for own in members]
    return [{f"{batches.split}_{name}": value for name, value in own.items()} for own in members]


def add_result(member: Member, scores: Scores, hardware: Hardware, ranks: int) -> None:
    """For the member's last evaluation, and the weights that it holds."""
    row = member.metrics[-1]
    member.results = [result for result in member.results if result["epochs"] < row["epoch"]]
    member.results.append(
        {"epochs": math.ceil(row["epoch"]), "steps": row["step"], "train_seconds": member.seconds, **scores}
        | {"device": hardware.name, "precision": hardware.precision, "ranks": ranks}
        | {"weights_sha256": weights_sha256(member.weights), "commit": provenance.commit()}
    )
