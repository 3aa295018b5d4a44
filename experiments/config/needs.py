"""What some settings need of others, checked before anything trains."""

from pathlib import Path
from typing import Any

import torch

from experiments.common.errors import UserError
from experiments.spec import building, catalog
from experiments.spec.settings import MAX_N, CellSpec, Component, Settings, as_text

MAX_MIXED_N = 200  # a mix holds a set of problems for each length


def check_lengths(task: Component, n: int) -> None:
    for name, high in (("min_n", n), ("test_n", MAX_N)):
        if (value := task.arguments[name]) is None:
            continue
        if "tokenizer" in task.arguments:
            raise UserError(f"task.{name}: task={task.name} has texts of every length already. Leave it out.")
        if type(value) is not int or not 2 <= value <= high:
            limit = f"n, {n}" if name == "min_n" else high
            raise UserError(f"task.{name}={as_text(value)}: must be a whole number from 2 to {limit}.")
    if task.arguments["min_n"] and n > MAX_MIXED_N:
        raise UserError(f"n={n}: with task.min_n, n can be at most {MAX_MIXED_N}.")


def check_prompt(model: Component, task: Component, built: Any) -> None:
    if "prompt_length" in model.arguments or getattr(built, "prompt_length", None):
        return
    at_lengths = " at several lengths" if any(task.arguments[name] for name in building.LENGTHS) else ""
    raise UserError(
        f"model={model.name} reads a prompt of one length and then answers, which task={task.name}{at_lengths} "
        "does not offer. Choose a task such as reverse or addition, or a model such as gpt."
    )


def check_validation(settings: Settings, task: Any) -> None:
    """Nothing that ends a run may look at test data."""
    watched = {name: str(own.get("monitor", "")) for name, own in settings.callbacks.items()}
    for name, monitor in watched.items():
        if monitor.startswith("test_"):
            raise UserError(f"callbacks={name} watches {monitor}, which callbacks never see. Use validation_loss.")
    if settings.stop_at and task.chance is None:
        raise UserError(
            f"stop_at goes by accuracy, which task={settings.task.name} lacks. Use callbacks=early_stopping."
        )
    if "validation" in task.splits:
        return
    if settings.protocol.validation:
        raise UserError(
            f"task={settings.task.name} makes no validation split. Give its constructor a `validation` argument, "
            "or set protocol.validation=0."
        )
    needy = [f"callbacks={name}" for name, monitor in watched.items() if monitor.startswith("validation_")]
    if settings.stop_at or needy:
        what = needy[0] if needy else "stop_at"
        raise UserError(f"{what} needs a validation split. Use protocol=fair, or set protocol.validation=0.1.")


def check_optimizer(cell: CellSpec) -> None:
    """Builds one that is not the default, so that it refuses its own bad settings now."""
    optimizer = cell.settings.optimizer
    if optimizer != Component(name="adamw"):
        weights = [torch.zeros(2, 2, requires_grad=True)]
        building.build("optimizer", optimizer.name, optimizer.arguments, cell.plugins, lr=cell.settings.lr)(weights)


def only_observes(callback: str, plugins: Path | None) -> bool:
    """As its YAML file says, or for an object the built-in file of its class."""
    if ("callbacks", callback) in catalog.GIVEN:
        kind = type(catalog.GIVEN["callbacks", callback])
        same = [name for name in catalog.choices("callbacks") if building.target("callbacks", name, None) is kind]
        return any(only_observes(name, None) for name in same)
    return bool(building.entry("callbacks", callback, plugins).get("meta", {}).get("observes"))
