"""One combination of values, laid over Hydra's config groups."""

import copy
import functools
import inspect
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from experiments.common.errors import UserError, nearest
from experiments.config.overrides import INPUTS, PATHS, TEXTS
from experiments.spec import building, catalog
from experiments.spec.settings import as_text, flatten

COMPOSED = ("model", "task", "protocol", "launcher")
CHOSEN = ("optimizer", "mixer", "callbacks", "logger")  # groups whose settings are their constructors' arguments
INTERNAL = {"_target_", "meta"}
OPEN = "launcher.options."  # takes any name, with or without a +
PRIMARY = "_decoylab"  # under this name, a plug-in's config.yaml cannot hide ours

# A wrong type passes through, to be refused under its own name.
OmegaConf.register_new_resolver("times", lambda a, b: a * b if isinstance(b, int) else b, replace=True)


def _stand_in(group: str, name: str, plugins: Path | None) -> str:
    """The YAML file that Hydra composes for this choice."""
    if group == "model" and (catalog.names_a_mixer(name, plugins) or (group, name) in catalog.GIVEN):
        return "gpt"
    if (group, name) in catalog.GIVEN:  # a task, which needs a protocol
        return "parity" if "validation" in inspect.signature(catalog.GIVEN[group, name]).parameters else "addition"
    catalog.lineage(group, name, plugins)  # for its plainer errors
    return name


@functools.cache
def _hydra(words: tuple[str, ...], plugins: Path | None, _contents: tuple[bytes, ...]) -> dict[str, Any]:
    """Composing is slow, so it happens once for each combination of groups. It leaves Hydra's globals alone."""
    ConfigStore.instance().store(PRIMARY, catalog.read(catalog.ROOT / "config.yaml"))
    search = create_config_search_path("pkg://conf")
    if plugins:
        search.prepend("plugins", f"file://{plugins}", anchor="main")
    try:
        config = ConfigLoaderImpl(search).load_configuration(PRIMARY, list(words), RunMode.RUN)
    except (HydraException, yaml.YAMLError) as error:
        raise UserError(f"cannot compose {' '.join(words)}: {str(error).splitlines()[0]}") from None
    tree: Any = OmegaConf.to_container(config)
    chosen = tree.pop("hydra")["runtime"]["choices"]
    return tree | {group: {"name": chosen[group]} | tree.get(group, {}) for group in COMPOSED}


def defaults(values: Mapping[str, Any], plugins: Path | None) -> DictConfig:
    """A private copy of the config for the groups that `values` names."""
    return OmegaConf.create(written_defaults(values, plugins))


def written_defaults(values: Mapping[str, Any], plugins: Path | None) -> dict[str, Any]:
    """The same as plain values, with nothing resolved."""
    names = {group: as_text(values[group]) for group in COMPOSED if group in values}
    words = tuple(f"{group}={_stand_in(group, name, plugins)}" for group, name in names.items())
    own = [path for group in COMPOSED for path in (plugins / group).glob("*.yaml")] if plugins else []
    tree = copy.deepcopy(_hydra(words, plugins, tuple(path.read_bytes() for path in own)))
    for group, name in names.items():
        if (group, name) in catalog.GIVEN:
            tree[group] = copy.deepcopy(building.entry(group, name, plugins))
        tree[group]["name"] = name
    if catalog.names_a_mixer(tree["model"]["name"], plugins):
        tree["model"]["mixers"] = [tree["model"]["name"]]
    tree["task"] = dict.fromkeys(building.LENGTHS) | tree["task"]
    tree["protocol"] = {"schedule": "cosine", "evaluated": None} | tree["protocol"]
    return tree


def drop_unknown_defaults(config: DictConfig, group: str, plugins: Path | None) -> None:
    """A variant's own class may be older than a setting that it inherits."""
    parameters = inspect.signature(building.target(group, config[group].name, plugins)).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key, value in config[group].get("meta", {}).get("implied", {}).items():
            if key not in parameters and key in config[group] and config[group][key] == value:
                del config[group][key]


def apply(config: DictConfig, values: Mapping[str, Any], added: Collection[str] = ()) -> None:
    """Sets what the user typed. A name must exist, unless it came with a +."""
    known = {name for name in flatten(plain(config, resolve=False)) if not INTERNAL & set(name.split("."))}
    known -= {f"{group}.name" for group in COMPOSED}
    known |= {name.rpartition(".")[0] for name in known if name.startswith(OPEN)}
    for name, value in values.items():
        head, *rest = name.split(".")
        if INTERNAL & set(rest) or head == "tags" or (head in (*COMPOSED, "optimizer") and rest == ["name"]):
            raise UserError(f"{name} cannot be set from the command line. See --help for the settings.")
        if name in COMPOSED or name in PATHS or head in CHOSEN:
            continue
        if head == "launcher" and config.launcher.name != "slurm":
            raise UserError(f"{name} needs launcher=slurm.")
        is_new = name not in known and not f"{name}.".startswith(OPEN)
        if is_new and (name not in added or any(name.startswith(f"{other}.") for other in known)):
            siblings = {other for other in known if other.startswith(f"{head}.")}
            owner = f" for {head}={config[head].name}" if head in COMPOSED else ""
            raise UserError(
                f"{name}: there is no such setting{owner}. {nearest(name, siblings or known | set(catalog.GROUPS))}"
            )
        if name in (*INPUTS, *TEXTS) and isinstance(value, str):
            value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)  # a file's name is no interpolation
        update(config, name, value)


def update(config: DictConfig, name: str, value: Any) -> None:
    try:
        OmegaConf.update(config, name, value, merge=False, force_add=True)
    except (OmegaConfBaseException, ValueError) as error:
        raise UserError(f"{name}={as_text(value)}: {str(error).splitlines()[0]}") from None


def choose(config: DictConfig, group: str, names: Any, values: Mapping[str, Any], plugins: Path | None) -> None:
    """Makes `config[group]` the named files' contents by name, with what the user typed for each."""
    if names is None or names is False or names == "none":
        names = []
    names = list(dict.fromkeys(map(as_text, names if isinstance(names, list) else [names])))
    config[group] = {name: building.entry(group, name, plugins) for name in names}
    for key, value in values.items():
        head, _, rest = key.partition(".")
        if head != group or not rest:
            continue
        name, _, setting = rest.partition(".")
        if not setting and len(names) == 1:  # with one choice, its name may be left out
            name, setting = names[0], rest
        if not setting:
            raise UserError(f"{key}: write {group}.NAME.{rest}, with the NAME of the {group} that has this setting.")
        if name in names:
            update(config, f"{group}.{name}.{setting}", value)
        else:  # it may be meant for another cell of the sweep
            building.entry(group, name, plugins)


def plain(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    try:
        tree: Any = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return tree
