"""Models and tasks from their settings. A YAML file's `_target_` is the only registry."""

import functools
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from data import MixedLengths, Task
from experiments import catalog
from experiments.errors import UserError, cause
from experiments.settings import Cell, Component

SUPPLIED = (
    "n",
    "validation",
    "vocab_size",
    "max_length",
)  # constructor arguments that come from the cell, not from a YAML file


@functools.cache
def target(group: str, name: str, plugins: Path | None) -> Callable[..., Any]:
    plugins = catalog.plugin_code(plugins)
    path = catalog.locate(group, name, plugins)
    if plugins and str(plugins) not in sys.path:
        sys.path.append(str(plugins))
    dotted = catalog.read(path).get("_target_")
    if not isinstance(dotted, str):
        raise UserError(f"{path} needs a line `_target_: module.Class`.")
    module = dotted.partition(".")[0]
    if plugins and (own := plugins / f"{module}.py").exists():
        found = importlib.util.find_spec(module)
        if found and found.origin and not own.samefile(found.origin):
            raise UserError(f"{own} is hidden by {found.origin}, which has the same name. Rename it.")
    try:
        return pkgutil.resolve_name(dotted)
    except Exception as error:  # a plug-in can raise anything while it is imported
        raise UserError(f"{path}: cannot import {dotted}. {cause(error)}") from error


def _construct(make: Callable[..., Any], arguments: Mapping[str, Any], **offered: float) -> Any:
    accepted = inspect.signature(make).parameters
    return make(**arguments, **{name: value for name, value in offered.items() if name in accepted})


def build_task(task: Component, n: int, plugins: Path | None, validation: float = 0.0, mixed: bool = True) -> Task:
    """`min_n` is a setting of every task, and is met here. `mixed=False` ignores it."""
    make, arguments = target("task", task.name, plugins), task.arguments
    shortest = arguments.pop("min_n", None)
    if shortest is None or not mixed:
        return _construct(make, arguments, n=n, validation=validation)
    return MixedLengths({k: _construct(make, arguments, n=k, validation=validation) for k in range(shortest, n + 1)})


def build_model(model: Component, task: Task, plugins: Path | None) -> nn.Module:
    make = target("model", model.name, plugins)
    return _construct(make, model.arguments, vocab_size=task.vocab_size, max_length=task.max_length)


def task_of(cell: Cell, n: int | None = None) -> Task:
    """The cell's task, or that task at the single length `n`."""
    settings = cell.settings
    return _task(settings.task.model_dump_json(), n or settings.n, cell.plugins, settings.protocol.validation, not n)


@functools.lru_cache(maxsize=2)  # one job asks several times, and a mix of lengths takes seconds to build
def _task(task: str, n: int, plugins: Path | None, validation: float, mixed: bool) -> Task:
    return build_task(Component.model_validate_json(task), n, plugins, validation, mixed)


def objective_of(cell: Cell, task: Task, seed: int) -> nn.Module:
    """The model in its objective, as this seed initialises it. Always on the CPU, so every device starts alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return task.objective(build_model(cell.settings.model, task, cell.plugins), cell.settings.fast)
