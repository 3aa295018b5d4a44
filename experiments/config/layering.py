"""Which value wins: the user's, then a protocol's exception, then the model's own for that protocol, then the rest."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from experiments.common.errors import UserError
from experiments.config import composing
from experiments.spec import building, catalog
from experiments.spec.settings import as_text, flatten, size_name


def layered(typed: Mapping[str, Any], added: Collection[str], plugins: Path | None, start: str) -> DictConfig:
    """The config of one combination, with its model still to be sized. `start` is `scratch`, or the size of `init`."""
    tree = composing.defaults(typed, plugins)
    for group in ("model", "task"):
        composing.drop_unknown_defaults(tree, group, plugins)
    if "mixer" in typed:
        raise UserError(
            f"mixer={as_text(typed['mixer'])}: choose one with model=NAME, or several with model.mixers=[A,B]."
        )
    for group in ("optimizer", "callbacks", "logger"):
        composing.choose(tree, group, typed.get(group, tree[group]), typed, plugins)
    if len(tree.optimizer) != 1:
        raise UserError(f"optimizer={as_text(typed['optimizer'])}: name one optimiser, such as adamw.")

    own = _model_defaults(tree, plugins)
    if start != "scratch":
        own = {name: value for name, value in own.items() if not name.startswith("model.")}
    (optimizer,) = tree.optimizer.values()
    if "lr" in optimizer and "optimizer.lr" not in typed:
        own["lr"] = optimizer.pop("lr")
    composing.apply(tree, own)
    composing.apply(tree, typed, added)
    apply_exceptions(tree, typed, start, size=None)
    _choose_mixers(tree, typed, plugins)
    return tree


def _model_defaults(tree: DictConfig, plugins: Path | None) -> dict[str, Any]:
    """From `meta.protocols`. A value that a variant's own file sets beats the default that it inherits.

    A protocol's `every_model` beats both.
    """
    name = "gpt" if catalog.names_a_mixer(tree.model.name, plugins) else tree.model.name
    if ("model", name) in catalog.GIVEN:
        files = [composing.plain(tree.model, resolve=False)]
    else:
        files = [catalog.read(path) for path in catalog.lineage("model", name, plugins)]
    meta = composing.plain(tree.protocol, resolve=False).get("meta", {})
    protocols = [meta.get("family"), *(path.stem for path in catalog.lineage("protocol", tree.protocol.name, plugins))]
    own: dict[str, Any] = {}
    for file in files:
        own = {key: value for key, value in own.items() if key.removeprefix("model.") not in file}
        for protocol in protocols:
            own |= flatten(file.get("meta", {}).get("protocols", {}).get(protocol, {}))
    own |= flatten(meta.get("every_model", {}), "model.")
    if "layers" in meta.get("every_model", {}) and "dials" in tree.model.get("meta", {}):
        tree.model.meta.dials = [dial for dial in tree.model.meta.dials if dial != "layers"]
    return _applicable(own, tree)


def _applicable(values: Mapping[str, Any], tree: DictConfig) -> dict[str, Any]:
    """Less the model's settings that this model lacks."""
    return {key: value for key, value in values.items() if not key.startswith("model.") or key[6:] in tree.model}


def apply_exceptions(tree: DictConfig, typed: Mapping[str, Any], start: str, size: Any) -> None:
    """The protocol's values for cells such as this one. One that asks for a size waits until that is known."""
    exceptions = composing.plain(tree.protocol.meta).get("exceptions") if "meta" in tree.protocol else None
    if not exceptions:
        return
    facts = {name.removesuffix(".name"): value for name, value in flatten(composing.plain(tree)).items()}
    facts |= {"start": start, "size": size_name(size), "family": facts.get("model.meta.family", facts["model"])}
    for exception in exceptions:
        if all(facts.get(name) in wanted for name, wanted in exception["when"].items()):
            values = _applicable(exception["set"], tree)
            composing.apply(tree, {name: value for name, value in values.items() if name not in typed})


def _choose_mixers(tree: DictConfig, typed: Mapping[str, Any], plugins: Path | None) -> None:
    model = composing.plain(tree.model)
    rule = model.get("meta", {}).get("with_mixers")
    names = model.get("mixers") if rule else None
    if isinstance(names, str):
        tree.model.mixers = names = [names]
    if rule and "mixers" in model and not (isinstance(names, list) and names):
        raise UserError(f"model.mixers={as_text(names)}: give a list of mixers, as in model.mixers=[mamba2,attention].")
    shared = composing.plain(tree.protocol, resolve=False).get("meta", {}).get("every_mixer", {})
    held = {
        f"mixer.{name}.{setting}": value
        for name in map(as_text, names or [])
        for setting, value in shared.items()
        if setting in building.entry("mixer", name, plugins)
    }
    composing.choose(tree, "mixer", names, held | dict(typed), plugins)
    if not names or (names == ["attention"] and not catalog.names_a_mixer(model["name"], plugins)):
        return
    if model["layers"] is None or ("model.layers" not in typed and model["layers"] < len(names)):
        tree.model.layers = max(rule["layers"], len(names))
    elif isinstance(model["layers"], int) and model["layers"] < len(names):
        raise UserError(f"model.layers={model['layers']} is too few for the {len(names)} in model.mixers. Raise it.")
    tree.model.meta.dials = rule["dials"]
