"""Models and tasks from their settings. A YAML file's `_target_` is the only registry."""

import functools
import importlib.util
import inspect
import json
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from data import MixedLengths, Task
from experiments.common.errors import UserError, cause
from experiments.spec import catalog, inputs
from experiments.spec.settings import Cell, Component

# Constructor arguments that come from the cell, not from a YAML file.
SUPPLIED = ("n", "validation", "stored", "vocab_size", "max_length")


@functools.cache
def target(group: str, name: str, plugins: Path | None) -> Callable[..., Any]:
    path = catalog.locate(group, name, catalog.plugin_code(plugins))
    dotted = catalog.read(path).get("_target_")
    if not isinstance(dotted, str):
        raise UserError(f"{path} needs a line `_target_: module.Class`.")
    return _imported(dotted, path, catalog.plugin_code(plugins))


def fitter_of(cell: Cell) -> Callable[..., None] | None:
    """What fits this cell's model in one go, if it is not trained by gradient steps."""
    plugins = catalog.plugin_code(cell.plugins)
    path = catalog.locate("model", cell.settings.model.name, plugins)
    dotted = catalog.read(path).get("meta", {}).get("fitter")
    return _imported(dotted, path, plugins) if dotted else None


def _imported(dotted: str, path: Path, plugins: Path | None) -> Callable[..., Any]:
    if plugins and str(plugins) not in sys.path:
        sys.path.append(str(plugins))
    module = dotted.partition(".")[0]
    if plugins and (own := plugins / f"{module}.py").exists():
        found = importlib.util.find_spec(module)
        if found and found.origin and not own.samefile(found.origin):
            raise UserError(f"{own} is hidden by {found.origin}, which has the same name. Rename it.")
    try:
        return pkgutil.resolve_name(dotted)
    except Exception as error:  # a plug-in can raise anything while it is imported
        raise UserError(f"{path}: cannot import {dotted}. {cause(error)}") from error


def _accepted(make: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    return {name: value for name, value in offered.items() if name in inspect.signature(make).parameters}


def build_task(
    task: Component,
    n: int,
    plugins: Path | None,
    validation: float = 0.0,
    mixed: bool = True,
    stored: Mapping[str, str] | None = None,
    digest: str | None = None,
) -> Task:
    """`min_n` is a setting of every task, and is met here. `mixed=False` ignores it. `digest` is its file's."""
    make, arguments = target("task", task.name, plugins), task.arguments
    shortest = arguments.pop("min_n", None)
    arguments |= _accepted(make, validation=validation, stored=stored or None)
    return _task(make, json.dumps(arguments), n, shortest if mixed else None, digest)


@functools.lru_cache(maxsize=2)  # one job asks several times, and a corpus or a mix of lengths takes seconds
def _task(make: Callable[..., Task], arguments: str, n: int, shortest: int | None, _digest: str | None) -> Task:
    tasks = {k: make(**json.loads(arguments), **_accepted(make, n=k)) for k in range(shortest or n, n + 1)}
    return MixedLengths(tasks) if shortest else tasks[n]


def build_model(model: Component, vocab_size: int, max_length: int, plugins: Path | None) -> nn.Module:
    make = target("model", model.name, plugins)
    return make(**model.arguments, **_accepted(make, vocab_size=vocab_size, max_length=max_length))


def check_input(cell: Cell) -> None:
    path = cell.settings.task.arguments.get("path")
    if "task.path" in cell.inputs and inputs.digest(Path(path or "")) != cell.inputs["task.path"]:
        raise UserError(f"{path} has changed since this run was planned. Restore it, or train a new run on it.")


def task_of(cell: Cell, n: int | None = None, stored: Mapping[str, str] | None = None) -> Task:
    """The cell's task, or that task at the single length `n`. With a run's `stored` files, it needs no others."""
    settings = cell.settings
    if not stored:
        check_input(cell)
    if not stored and settings.init:
        stored = _brought(settings.init, cell.inputs["init"], cell.plugins)
    validation, digest = settings.protocol.validation, cell.inputs.get("task.path")
    return build_task(settings.task, n or settings.n, cell.plugins, validation, not n, stored, digest)


@functools.lru_cache(maxsize=1)
def _brought(init: str, _digest: str, plugins: Path | None) -> dict[str, str]:
    from experiments.language.sources import TOKENIZER, open_source  # which loads runs, and so imports this module

    return {TOKENIZER: open_source(init, plugins, "init=").tokenizer.to_json()}


def objective_of(cell: Cell, task: Task, seed: int) -> nn.Module:
    """The model in its objective, as this seed initialises it. Always on the CPU, so every device starts alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = build_model(cell.settings.model, task.vocab_size, cell.max_length or task.max_length, cell.plugins)
        return task.objective(model, cell.settings.fast)
