"""Measurements that show why a run succeeded or failed. T is the length of an input."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from data import UNSCORED, Batch, Batches, Task
from experiments.common.errors import UserError
from experiments.runs.loading import LoadedRun
from experiments.spec.building import objective_of, task_of

PROBE_PROBLEMS = 2000
MAX_POSITIONS = 64  # that get a probe each, or a row of an attention map
TOKENS = 4096  # in one batch


@dataclass(frozen=True)
class Diagnosis:
    gradients: dict[str, Tensor]  # (T,), before and after training
    probe_name: str | None
    probes: dict[str, dict[int, float]]  # accuracy by position, before and after training
    attention: list[Tensor]  # for each layer (heads, queries, T); the queries are the last positions
    errors_by_place: list[float]
    group_name: str | None
    errors_by_group: dict[int, tuple[float, int]]  # the share of problems wrong, and their number
    answer_start: int  # the first position that is scored


def problems(task: Task, split: str, seed: int, count: int, device: torch.device) -> Batch:
    batch = Batches(task, split, [seed], count, shuffle=True, device=device).take(0, 0, 1)
    return Batch(*(part[0, 0] for part in batch))


def _chunks(tensor: Tensor, length: int) -> tuple[Tensor, ...]:
    return tensor.split(max(1, TOKENS // length))


def input_gradients(model: Any, batch: Batch) -> Tensor:
    """The norm of the loss's gradient at each position's embedding, as a mean over problems."""
    norms, length = [], batch.tokens.shape[1]
    for tokens, targets in zip(_chunks(batch.tokens, length), _chunks(batch.targets, length), strict=True):
        x = model.embed(tokens).detach().requires_grad_()
        logits = model.head(model.states(x))[:, -targets.shape[1] :]
        loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=UNSCORED, reduction="sum")
        norms.append(torch.autograd.grad(loss, x)[0].double().norm(dim=-1))
    return torch.cat(norms).mean(0).cpu()


def probe(known: Tensor, known_classes: Tensor, unseen: Tensor, unseen_classes: Tensor) -> float:
    """Fits a logistic regression from states (N, C) to each of k classes (N, k). Returns how often all k are right."""
    mean, spread = known.mean(0), known.std(0) + 1e-6
    known, unseen = (known - mean) / spread, (unseen - mean) / spread
    shape = (int(known_classes.max()) + 1, known_classes.shape[1])
    weights, biases = (known.new_zeros(rows, shape[0] * shape[1], requires_grad=True) for rows in (known.shape[1], 1))
    optimizer = torch.optim.LBFGS([weights, biases], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy((known @ weights + biases).unflatten(1, shape), known_classes)
        value = value + 1e-4 * weights.square().sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    guesses = (unseen @ weights + biases).unflatten(1, shape).argmax(1)
    return float((guesses == unseen_classes).all(1).float().mean())


def probes_by_position(model: Any, task: Any, known: Batch, unseen: Batch) -> dict[int, float]:
    length = task.max_length
    positions = torch.linspace(0, length - 1, min(length, MAX_POSITIONS)).round().long().tolist()
    with torch.no_grad():
        states = [
            torch.cat([model.states(model.embed(part))[:, positions] for part in _chunks(batch.tokens, length)])
            for batch in (known, unseen)
        ]
    classes = [task.probe_targets(batch.tokens)[1] for batch in (known, unseen)]
    return {at: probe(states[0][:, i], classes[0], states[1][:, i], classes[1]) for i, at in enumerate(positions)}


@torch.no_grad()
def attention_maps(model: Any, tokens: Tensor) -> list[Tensor]:
    """What each `nn.Softmax` in the model gives, as a mean over problems."""
    totals: dict[nn.Module, Tensor] = {}

    def add(module: nn.Module, _inputs: Any, weights: Tensor) -> None:
        total = weights.sum(0).reshape(-1, *weights.shape[-2:])[:, -MAX_POSITIONS:]
        totals[module] = totals.get(module, 0) + total.cpu()

    hooks = [module.register_forward_hook(add) for module in model.modules() if isinstance(module, nn.Softmax)]
    for part in _chunks(tokens, tokens.shape[1]) if hooks else ():
        model.states(model.embed(part))
    for hook in hooks:
        hook.remove()
    return [total / len(tokens) for total in totals.values()]


def diagnose(run: LoadedRun, device: torch.device) -> Diagnosis:
    """On test problems of the run's own n. A task offers `probe_targets` and `error_groups` if it has such things."""
    if hasattr(run.task, "tokenizer"):
        raise UserError(
            f"explain is for problems with one answer, not task={run.settings.task.name}. Try decoylab report."
        )
    if not run.cell.params:
        raise UserError(f"model={run.settings.model.name} counts, and has no gradients or states to explain.")
    task: Any = task_of(run.cell, run.settings.n)
    trained, seed = run.model.to(device), run.settings.seed
    if not all(hasattr(trained, part) for part in ("embed", "states", "head")):
        raise UserError(f"model={run.settings.model.name} needs the methods embed, states and head to be explained.")
    fresh = objective_of(run.cell, run.task, seed).get_submodule("model").to(device).eval()
    models = {"at initialisation": fresh, "after training": trained}
    test = problems(task, "test", seed, 1000, device)

    probe_name, probes = None, {}
    if hasattr(task, "probe_targets"):
        known = problems(task, "train", seed, PROBE_PROBLEMS, device)
        probe_name = task.probe_targets(test.tokens)[0]
        probes = {when: probes_by_position(model, task, known, test) for when, model in models.items()}

    with torch.no_grad():
        answers = torch.cat(
            [trained(part, last=task.tail).argmax(-1) for part in _chunks(test.tokens, task.max_length)]
        )
    scored = test.targets != UNSCORED
    wrong = (answers != test.targets) & scored
    group_name, by_group = None, {}
    if hasattr(task, "error_groups"):
        group_name, groups = task.error_groups(test.tokens)
        members = {int(group): groups == group for group in groups.unique()}
        by_group = {group: (float(wrong.any(1)[own].float().mean()), int(own.sum())) for group, own in members.items()}

    return Diagnosis(
        gradients={when: input_gradients(model, test) for when, model in models.items()},
        probe_name=probe_name,
        probes=probes,
        attention=attention_maps(trained, test.tokens),
        errors_by_place=(wrong.sum(0) / scored.sum(0))[scored.any(0)].tolist(),
        group_name=group_name,
        errors_by_group=by_group,
        answer_start=task.max_length - task.tail,
    )
