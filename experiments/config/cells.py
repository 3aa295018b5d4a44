"""One combination of values, resolved into a checked and sized cell."""

import contextlib
import inspect
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from experiments.common.errors import UserError, cause
from experiments.config import composing, identity, layering, needs, sizing
from experiments.config.checking import checked, checked_arguments, checked_component, picked
from experiments.config.overrides import INPUTS, TEXTS
from experiments.config.pretrained import Pretrained
from experiments.spec import building, inputs
from experiments.spec.options import Options
from experiments.spec.settings import (
    MAX_SIZE,
    SIZES,
    CellSpec,
    Component,
    Parts,
    ProtocolSettings,
    Scale,
    Settings,
    Wanted,
    as_text,
    flatten,
    short_name,
)

AXES = ("task", "protocol", "model", "size", "n")  # what names a cell; any other departure is its variant
BUILT_IN = {*Settings.model_fields, *Wanted.model_fields, *Options.model_fields, "logger"}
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
    return {"task.path": inputs.digest(Path(path), task.name)} if isinstance(path, str) else {}


def _protocol(config: Mapping[str, Any]) -> ProtocolSettings:
    protocol = checked(ProtocolSettings, {k: v for k, v in config["protocol"].items() if k != "meta"}, "protocol.")
    # A constant rate does not depend on the length, so more epochs go on with the same run.
    return protocol.model_copy(update={"cosine_epochs": 1.0}) if protocol.schedule == "constant" else protocol


def _labelled(value: Any) -> str:
    """Text is quoted where it would pass for another value."""
    is_ambiguous = isinstance(value, str) and re.fullmatch(r"true|false|null|-?(0|[1-9]\d*)(\.(0|\d*[1-9]))?", value)
    return f'"{value}"' if is_ambiguous else as_text(value)


class Resolver:
    """Resolves the combinations of one command, and remembers what they share."""

    def __init__(self, options: Options) -> None:
        self.plugins, self.earlier = options.plugins, identity.Format1(options.out)
        self.notes: dict[str, None] = {}  # an ordered set
        self._cells: dict[str, tuple[CellSpec, Wanted]] = {}
        self._ties: dict[str, str] = {}  # the text of every ${...}
        self._counts: dict[str, int] = {}
        self._usual: dict[str, dict[str, Any]] = {}
        self._starts: dict[str, Pretrained] = {}

    def resolve(self, values: Mapping[str, Any], added: Collection[str]) -> tuple[CellSpec, Wanted]:
        """Combinations that differ only in their seeds or epochs share one cell, unless a setting is tied to those."""
        rest = json.dumps({name: values[name] for name in values if name not in Wanted.model_fields}, default=str)
        if rest not in self._ties:
            written = f"{composing.written_defaults(values, self.plugins)} {rest}"
            self._ties[rest] = " ".join(re.findall(r"\$\{[^}]*", written))
        wanted = {name: values[name] for name in Wanted.model_fields if name in values}
        ties = f"{self._ties[rest]} {list(wanted.values())}"
        free = {name: value for name, value in wanted.items() if name not in ties and not isinstance(value, str)}
        key = rest + str(wanted | dict.fromkeys(free))
        if key not in self._cells:
            self._cells[key] = self._cell(values, added)
        cell, first = self._cells[key]
        return cell, checked(Wanted, first.model_dump() | free)

    def _cell(self, values: Mapping[str, Any], added: Collection[str]) -> tuple[CellSpec, Wanted]:
        settings, config, params = self._settings(values, added)
        start, implied = self._pretrained(settings.init), identity.implied_by(config)
        files = _digests(settings.task) | ({"init": start.digest} if start else {})
        code, plugin_files = identity.code_of(settings, self.plugins)
        facts = identity.identity(settings, implied, files) | code
        observers = {group: self._parts(group, config) for group in ("callbacks", "logger")}
        observers["callbacks"] = {k: v for k, v in observers["callbacks"].items() if k not in settings.callbacks}
        cell = CellSpec(
            settings=settings,
            key=identity.key_of(facts),
            grid_key=identity.key_of(facts | {"lr": None}),
            variant=self._variant(settings, values),
            params=params,
            record=config["protocol"].get("meta", {}).get("record", []),
            source=identity.source_of(settings, self.plugins),
            plugins=self.plugins,
            code=code,
            inputs=files,
            max_length=start.max_length if start else None,
            brought=start.stored if start else {},
            plugin_files=plugin_files,
            observers=observers,
        )
        with _constructing("task", settings.task.name):
            task = building.task_of(cell)
            found = {name: getattr(task, name, None) for name in ("chance", "floor", "target_floor")}
            found["epoch_tokens"] = task.splits["train"] * getattr(task, "trained", task).max_length
            found["stored"] = list(getattr(task, "stored", ()))
            self.notes |= dict.fromkeys(getattr(task, "notes", ()))
            if cell.is_counted:  # it may not suit the objective
                building.objective_of(cell, task, seed=0)
            needs.check_validation(settings, task)
        with _constructing("optimizer", settings.optimizer.name):
            needs.check_optimizer(cell)
        return self.earlier.adopted(cell.model_copy(update=found), implied), picked(Wanted, config)

    def _pretrained(self, name: str | None) -> Pretrained | None:
        if name and name not in self._starts:
            self._starts[name] = Pretrained.named(name, self.plugins)
        return self._starts[name] if name else None

    def _parts(self, group: str, config: Mapping[str, Any]) -> Parts:
        return {name: checked_arguments(group, name, own, self.plugins) for name, own in config[group].items()}

    def _settings(self, values: Mapping[str, Any], added: Collection[str]) -> tuple[Settings, dict[str, Any], int]:
        pretrained = self._pretrained(values.get("init"))
        if pretrained:
            usual = composing.defaults(values, self.plugins)
            values = pretrained.settle(values, composing.plain(usual.task), usual.n) | dict(values)
        start = pretrained.start if pretrained else "scratch"
        tree = layering.layered(values, added, self.plugins, start)
        size, params = ("custom", pretrained.params) if pretrained else self._size(tree, values)
        layering.apply_exceptions(tree, values, start, size)

        config = composing.plain(tree)
        picked(Scale, config)
        ((optimizer, arguments),) = self._parts("optimizer", config).items()
        callbacks = self._parts("callbacks", config)
        parts: dict[str, Any] = {
            "task": checked_component("task", config["task"], self.plugins),
            "model": checked_component("model", config["model"], self.plugins),
            "protocol": _protocol(config),
            "optimizer": Component(name=optimizer, **arguments),
            "mixer": self._parts("mixer", config),
            "callbacks": {k: v for k, v in callbacks.items() if not needs.only_observes(k, self.plugins)},
            "size": size,
            "tags": {name: value for name, value in config.items() if name not in BUILT_IN},
        }
        for name in flatten(parts["tags"]):
            self.notes[f"{name.removeprefix('tag.')} is not one of the settings: it only labels the runs."] = None
        return picked(Settings, config | parts), config, params

    def _size(self, tree: DictConfig, typed: Mapping[str, Any]) -> tuple[Any, int]:
        """Turns the model's dials in `tree`. Returns the size's name and the true count."""
        config = composing.plain(tree)
        scale, task = picked(Scale, config), checked_component("task", config["task"], self.plugins)
        picked(Wanted, config)  # first, since other settings may be derived from it
        needs.check_lengths(task, scale.n)
        model, meta = checked_component("model", config["model"], self.plugins), config["model"].get("meta", {})
        if "fitter" in meta:
            return "custom", 0
        with _constructing("task", task.name):
            digest = _digests(task).get("task.path")
            built = building.build_task(task, scale.n, self.plugins, _protocol(config).validation, None, digest)
        if "prompt_length" in inspect.signature(building.target("model", model.name, self.plugins)).parameters:
            needs.check_prompt(model, task, built)
        lengths = built.max_length, getattr(built, "prompt_length", None)
        written = composing.plain(tree.model, resolve=False)
        unsized = json.dumps([written, config["model"], config["mixer"], lengths])

        def count(dials: dict[str, int], vocab_size: int = built.vocab_size) -> int:
            key = f"{unsized} {dials} {vocab_size}"
            if key not in self._counts:
                tree.model.update(dials)  # in the tree, since other settings may follow a dial
                now = {group: composing.plain(tree[group]) for group in ("model", "mixer")}
                tree.model.update({dial: written.get(dial) for dial in dials})
                parts = checked_component("model", now["model"], self.plugins), self._parts("mixer", now)
                with _constructing("model", model.name):
                    self._counts[key] = sizing.count_parameters(
                        lambda: building.build_model(*parts, built, self.plugins, vocab_size=vocab_size)
                    )
            return self._counts[key]

        def body(dials: dict[str, int]) -> int:
            """What does not grow with the vocabulary."""
            return 2 * count(dials, 1) - count(dials, 2)

        budgeted = body if config["task"].get("meta", {}).get("budget") == "body" else count
        budget = SIZES[scale.size] if isinstance(scale.size, str) else scale.size
        free = {dial: _range(dial, meta) for dial in meta.get("dials", []) if typed.get(f"model.{dial}") is None}
        dials = sizing.search(budgeted, free, budget)
        size: str | int = scale.size
        if not sizing.fits(budgeted(dials), budget):
            if free and len(free) == len(meta["dials"]):
                raise UserError(
                    f"size={scale.size} is out of reach for model={model.name} at n={scale.n}. "
                    f"The nearest is size={budgeted(dials)}; or change the model's other settings."
                )
            dials = {dial: value for dial, value in dials.items() if model.arguments.get(dial) is None}
            if "size" in typed:
                self.notes[f"size={size} cannot be met with {model.name}'s dials as set; its size is custom."] = None
            size = "custom"
        if count(dials) > MAX_SIZE * (1 + sizing.TOLERANCE):
            raise UserError(f"model={model.name} would have {count(dials):,} parameters; the limit is {MAX_SIZE:,}.")
        params = count(dials)
        tree.model.update(dials)
        return size, params

    def _variant(self, settings: Settings, values: Mapping[str, Any]) -> str:
        flat = settings.flat()
        chosen = {key.partition(".")[0] for key in values if "." in key} & set(composing.CHOSEN)
        typed = {name for name in flat if name in values or name not in settings.flat(tags=False)}
        typed |= {name for name in flat for group in chosen if f"{group}.{name.rpartition('.')[2]}" in values}
        words = [f"init={short_name(settings.init)}"] if settings.init else []
        if names := sorted(typed - {*AXES, *INPUTS}):
            axes = {axis: flat[axis] for axis in AXES if flat[axis] != "custom"}
            axes |= {name: values[name] for name in (*INPUTS, *TEXTS) if name in values}  # a task needs them
            usual = self._usual_for(axes) | dict.fromkeys(TEXTS)
            words += [f"{name}={_labelled(flat[name])}" for name in names if (name, flat[name]) not in usual.items()]
        return " ".join(words)

    def _usual_for(self, axes: Mapping[str, Any]) -> dict[str, Any]:
        key = json.dumps(axes)
        if key not in self._usual:
            try:
                self._usual[key] = self._settings(axes, ())[0].flat()
            except UserError:  # only the typed values bring this size within reach
                self._usual[key] = flatten(composing.written_defaults(axes, self.plugins))
        return self._usual[key]


def _range(dial: str, meta: Mapping[str, Any]) -> range:
    low, high = meta.get("limits", {}).get(dial, WIDEST_DIAL)
    if dial not in meta.get("multiples", {}):
        return range(low, high + 1)
    step = math.lcm(sizing.FRIENDLY, meta["multiples"][dial])
    return range(step * math.ceil(low / step), high + 1, step)
