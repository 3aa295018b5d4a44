"""One combination of values, resolved into a checked and sized cell."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from experiments.building import build_task, task_of
from experiments.errors import UserError, cause
from experiments.options import Options
from experiments.planning import composing, identity, sizing
from experiments.planning.checking import checked, checked_component, picked
from experiments.settings import MAX_SIZE, SIZES, Cell, Component, Extent, Protocol, Settings, Shape, flatten, spelt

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


def _check_mix(shortest: Any, n: int) -> None:
    if shortest is None:
        return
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
        cell = Cell(
            settings=settings,
            key=identity.cell_key(settings, implied, self.plugins),
            variant=self._variant(settings, values),
            params=params,
            record=config["protocol"].get("meta", {}).get("record", []),
            source=identity.source_hash(settings, self.plugins),
            plugins=self.plugins,
        )
        with _constructing("task", settings.task.name):
            task = task_of(cell)
            chance = task.chance
        if settings.protocol.validation and "validation" not in task.splits:
            raise UserError(
                f"task={settings.task.name} makes no validation split. Give its constructor a `validation` argument, "
                "or set protocol.validation=0."
            )
        return cell.model_copy(update={"chance": chance}), picked(Extent, config)

    def _settings(self, values: Mapping[str, Any], added: Collection[str]) -> tuple[Settings, dict[str, Any], int]:
        tree = composing.defaults(values, self.plugins)
        composing.apply(tree, values, added)
        config = composing.plain(tree)
        shape = picked(Shape, config)
        picked(Extent, config)  # first, since other settings may be derived from it
        task = checked_component("task", config["task"], self.plugins)
        _check_mix(task.arguments["min_n"], shape.n)
        dials, size, params = self._size(config["model"], task, shape, values)

        composing.apply(tree, {f"model.{dial}": value for dial, value in dials.items()})
        axes = {"task": task.name, "model": config["model"]["name"], "size": size, "n": shape.n}
        for exception in config["protocol"].get("meta", {}).get("exceptions", []):
            if all(axes[axis] in wanted for axis, wanted in exception["when"].items()):
                composing.apply(tree, {name: value for name, value in exception["set"].items() if name not in values})
        config = composing.plain(tree)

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
        self, section: Mapping[str, Any], task: Component, shape: Shape, typed: Mapping[str, Any]
    ) -> tuple[dict[str, int], Any, int]:
        """The dials to turn, the size's name and the true count."""
        model = checked_component("model", section, self.plugins)
        meta = section.get("meta", {})
        by_hand = [dial for dial in meta.get("dials", []) if typed.get(f"model.{dial}") is not None]
        limits = {dial: meta.get("limits", {}).get(dial, WIDEST_DIAL) for dial in meta.get("dials", [])}
        free = {dial: range(low, high + 1) for dial, (low, high) in limits.items() if dial not in by_hand}
        with _constructing("task", task.name):
            built = build_task(task, shape.n, self.plugins, mixed=False)

        def count(dials: dict[str, int]) -> int:
            candidate = Component(name=model.name, **model.arguments | dials)
            key = json.dumps([candidate.model_dump(), built.vocab_size, built.max_length])
            if key not in self._counts:
                with _constructing("model", model.name):
                    self._counts[key] = sizing.count_parameters(candidate, built, self.plugins)
            return self._counts[key]

        budget = SIZES[shape.size] if isinstance(shape.size, str) else shape.size
        dials = sizing.search(count, free, budget)
        if sizing.fits(count(dials), budget):
            return dials, shape.size, count(dials)
        if free and not by_hand:
            raise UserError(
                f"size={shape.size} is out of reach for model={model.name} at n={shape.n}. "
                f"The nearest is size={count(dials)}; or change the model's other settings."
            )
        dials = {dial: value for dial, value in dials.items() if model.arguments.get(dial) is None}
        if count(dials) > MAX_SIZE:
            raise UserError(f"model={model.name} would have {count(dials):,} parameters; the limit is {MAX_SIZE:,}.")
        if "size" in typed:
            self.notes[f"size={shape.size} cannot be met with {model.name}'s dials as set; its size is custom."] = None
        return dials, "custom", count(dials)

    def _variant(self, settings: Settings, values: Mapping[str, Any]) -> str:
        flat = settings.flat()
        typed = sorted((flat.keys() & values.keys() | flatten(settings.tags).keys()) - set(AXES))
        if not typed:
            return ""
        axes = {axis: flat[axis] for axis in AXES if flat[axis] != "custom"}
        try:
            usual = self._settings(axes, ())[0].flat()
        except UserError:  # only the typed values bring this size within reach
            tree = composing.defaults(axes, self.plugins)
            usual = flatten(composing.plain(tree))
        return " ".join(f"{name}={spelt(flat[name])}" for name in typed if (name, flat[name]) not in usual.items())
