"""One combination of values, resolved into a checked and sized cell."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from experiments.common.errors import UserError, cause
from experiments.config import composing, identity, sizing
from experiments.config.checking import checked, checked_component, picked
from experiments.config.overrides import INPUTS, TEXTS
from experiments.config.pretrained import Pretrained
from experiments.spec import inputs
from experiments.spec.building import build_task, objective_of, task_of
from experiments.spec.options import Options
from experiments.spec.settings import (
    MAX_SIZE,
    SIZES,
    Cell,
    Component,
    Extent,
    Protocol,
    Settings,
    Shape,
    flatten,
    short_name,
    spelt,
)

AXES = ("task", "protocol", "model", "size", "n")  # what names a cell; any other departure is its variant
BUILT_IN = {*Settings.model_fields, *Extent.model_fields, *Options.model_fields}
MAX_MIXED_N = 200  # a mix holds a set of problems for each length
WIDEST_DIAL = (1, 2**20)  # for a dial with no limits of its own


@contextlib.contextmanager
def _constructing(group: str, name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{group}={name}: {error if isinstance(error, ValueError) else cause(error)}") from error


def _digests(task: Component) -> dict[str, str]:
    path = task.arguments.get("path")
    return {"task.path": inputs.digest(Path(path))} if isinstance(path, str) else {}


def _with_exceptions(tree: DictConfig, typed: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    """Applies the protocol's values for cells such as this one, unless the user typed others."""
    config = composing.plain(tree)
    facts = {name.removesuffix(".name"): value for name, value in flatten(config).items()} | dict(facts)
    for exception in config["protocol"].get("meta", {}).get("exceptions", []):
        if all(facts.get(name) in wanted for name, wanted in exception["when"].items()):
            composing.apply(tree, {name: value for name, value in exception["set"].items() if name not in typed})
    return composing.plain(tree)


def _check_mix(task: Component, n: int) -> None:
    if (shortest := task.arguments["min_n"]) is None:
        return
    if "tokenizer" in task.arguments:
        raise UserError(f"task.min_n: task={task.name} has texts of every length already. Leave it out.")
    if type(shortest) is not int or not 2 <= shortest <= n:
        raise UserError(f"task.min_n={spelt(shortest)}: must be a whole number from 2 to n, {n}.")
    if n > MAX_MIXED_N:
        raise UserError(f"n={n}: with task.min_n, n can be at most {MAX_MIXED_N}.")


class Resolver:
    """Resolves the combinations of one command, and remembers what they share."""

    def __init__(self, plugins: Path | None) -> None:
        self.plugins = plugins
        self.notes: dict[str, None] = {}  # an ordered set
        self._cells: dict[str, tuple[Cell, Extent]] = {}
        self._ties: dict[str, str] = {}  # the text of every ${...}
        self._counts: dict[str, int] = {}
        self._starts: dict[str, Pretrained] = {}

    def resolve(self, values: Mapping[str, Any], added: Collection[str]) -> tuple[Cell, Extent]:
        """Combinations that differ only in their seeds or epochs share one cell, unless a setting is tied to those."""
        rest = json.dumps({name: values[name] for name in values if name not in Extent.model_fields}, default=str)
        if rest not in self._ties:
            self._ties[rest] = " ".join(re.findall(r"\$\{[^}]*", f"{composing.defaults(values, self.plugins)} {rest}"))
        extent = {name: values[name] for name in Extent.model_fields if name in values}
        ties = f"{self._ties[rest]} {list(extent.values())}"
        free = {name: value for name, value in extent.items() if name not in ties and not isinstance(value, str)}
        key = rest + str(extent | dict.fromkeys(free))
        if key not in self._cells:
            self._cells[key] = self._cell(values, added)
        cell, first = self._cells[key]
        return cell, checked(Extent, first.model_dump() | free)

    def _cell(self, values: Mapping[str, Any], added: Collection[str]) -> tuple[Cell, Extent]:
        settings, config, params = self._settings(values, added)
        implied = flatten(
            {group: config[group].get("meta", {}).get("implied", {}) for group in ("model", "task", "protocol")}
        )
        implied["task.min_n"] = None
        start = self._pretrained(settings.init)
        files = _digests(settings.task) | ({"init": start.digest} if start else {})
        cell = Cell(
            settings=settings,
            key=identity.cell_key(settings, implied, self.plugins, files),
            variant=self._variant(settings, values),
            params=params,
            record=config["protocol"].get("meta", {}).get("record", []),
            source=identity.source_hash(settings, self.plugins),
            plugins=self.plugins,
            inputs=files,
            max_length=start.max_length if start else None,
        )
        with _constructing("task", settings.task.name):
            task = task_of(cell)
            splits, found = task.splits, {"chance": task.chance, "stored": list(getattr(task, "stored", ()))}
            self.notes |= dict.fromkeys(getattr(task, "notes", ()))
            if not params:  # a count model may not suit the objective
                objective_of(cell, task, seed=0)
        if settings.protocol.validation and "validation" not in splits:
            raise UserError(
                f"task={settings.task.name} makes no validation split. Give its constructor a `validation` argument, "
                "or set protocol.validation=0."
            )
        return cell.model_copy(update=found), picked(Extent, config)

    def _pretrained(self, name: str | None) -> Pretrained | None:
        if name and name not in self._starts:
            self._starts[name] = Pretrained.named(name, self.plugins)
        return self._starts[name] if name else None

    def _settings(self, values: Mapping[str, Any], added: Collection[str]) -> tuple[Settings, dict[str, Any], int]:
        tree = composing.defaults(values, self.plugins)
        if start := self._pretrained(values.get("init")):
            values = start.settle(values, composing.plain(tree)["task"], tree.n) | dict(values)
            tree = composing.defaults(values, self.plugins)
        composing.apply(tree, values, added)
        facts = {"start": start.start if start else "scratch"}
        config = _with_exceptions(tree, values, facts | {"size": None})  # those that sizing must know
        shape = picked(Shape, config)
        picked(Extent, config)  # first, since other settings may be derived from it
        task = checked_component("task", config["task"], self.plugins)
        _check_mix(task, shape.n)
        dials, size, params = ({}, "custom", start.params) if start else self._size(config, task, shape, values)
        composing.apply(tree, {f"model.{dial}": value for dial, value in dials.items()})
        config = _with_exceptions(tree, values, facts | {"size": size})

        protocol = {key: value for key, value in config["protocol"].items() if key != "meta"}
        parts = {
            "task": checked_component("task", config["task"], self.plugins),
            "model": checked_component("model", config["model"], self.plugins),
            "protocol": checked(Protocol, protocol, "protocol."),
            "size": size,
            "tags": {name: value for name, value in config.items() if name not in BUILT_IN},
        }
        for name in parts["tags"]:
            self.notes[f"{name} is not one of the settings: it only labels the runs."] = None
        return picked(Settings, config | parts), config, params

    def _size(
        self, config: Mapping[str, Any], task: Component, shape: Shape, typed: Mapping[str, Any]
    ) -> tuple[dict[str, int], Any, int]:
        """The dials to turn, the size's name and the true count."""
        model = checked_component("model", config["model"], self.plugins)
        meta = config["model"].get("meta", {})
        if "fitter" in meta:
            return {}, "custom", 0
        by_hand = [dial for dial in meta.get("dials", []) if typed.get(f"model.{dial}") is not None]
        limits = {dial: meta.get("limits", {}).get(dial, WIDEST_DIAL) for dial in meta.get("dials", [])}
        free = {dial: range(low, high + 1) for dial, (low, high) in limits.items() if dial not in by_hand}
        held_out = checked(
            Protocol, {k: v for k, v in config["protocol"].items() if k != "meta"}, "protocol."
        ).validation
        with _constructing("task", task.name):
            built = build_task(task, shape.n, self.plugins, held_out, False, None, _digests(task).get("task.path"))

        def count(dials: dict[str, int], vocab_size: int = built.vocab_size) -> int:
            candidate = Component(name=model.name, **model.arguments | dials)
            key = json.dumps([candidate.model_dump(), vocab_size, built.max_length])
            if key not in self._counts:
                with _constructing("model", model.name):
                    self._counts[key] = sizing.count_parameters(candidate, vocab_size, built.max_length, self.plugins)
            return self._counts[key]

        def body(dials: dict[str, int]) -> int:
            """What does not grow with the vocabulary."""
            return 2 * count(dials, 1) - count(dials, 2)

        budgeted = body if config["task"].get("meta", {}).get("budget") == "body" else count
        budget = SIZES[shape.size] if isinstance(shape.size, str) else shape.size
        size: str | int = shape.size
        dials = sizing.search(budgeted, free, budget)
        if not sizing.fits(budgeted(dials), budget):
            if free and not by_hand:
                raise UserError(
                    f"size={shape.size} is out of reach for model={model.name} at n={shape.n}. "
                    f"The nearest is size={budgeted(dials)}; or change the model's other settings."
                )
            dials = {dial: value for dial, value in dials.items() if model.arguments.get(dial) is None}
            if "size" in typed:
                self.notes[f"size={size} cannot be met with {model.name}'s dials as set; its size is custom."] = None
            size = "custom"
        if count(dials) > MAX_SIZE * (1 + sizing.TOLERANCE):
            raise UserError(f"model={model.name} would have {count(dials):,} parameters; the limit is {MAX_SIZE:,}.")
        return dials, size, count(dials)

    def _variant(self, settings: Settings, values: Mapping[str, Any]) -> str:
        flat = settings.flat()
        typed = sorted((flat.keys() & values.keys() | flatten(settings.tags).keys()) - {*AXES, *INPUTS})
        words = [f"init={short_name(settings.init)}"] if settings.init else []
        if not typed:
            return " ".join(words)
        axes = {axis: flat[axis] for axis in AXES if flat[axis] != "custom"}
        axes |= {name: values[name] for name in (*INPUTS, *TEXTS) if name in values}  # no task can be built without
        try:
            usual = self._settings(axes, ())[0].flat()
        except UserError:  # only the typed values bring this size within reach
            tree = composing.defaults(axes, self.plugins)
            usual = flatten(composing.plain(tree))
        usual |= dict.fromkeys(TEXTS)
        return " ".join(words + [f"{k}={spelt(flat[k])}" for k in typed if (k, flat[k]) not in usual.items()])
