"""One combination of values, laid over Hydra's config groups."""

import copy
import functools
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from experiments.common.errors import UserError, nearest
from experiments.config.overrides import INPUTS, PATHS, TEXTS
from experiments.spec import catalog
from experiments.spec.settings import flatten, spelt

COMPOSED = ("model", "task", "protocol", "launcher")
INTERNAL = {"_target_", "meta", "name"}
OPEN = "launcher.options."  # takes any name, with or without a +

# A wrong type passes through, to be refused under its own name.
OmegaConf.register_new_resolver("times", lambda a, b: a * b if isinstance(b, int) else b, replace=True)


@functools.cache
def _compose_groups(choices: tuple[tuple[str, str], ...], plugins: Path | None) -> DictConfig:
    """Composing is slow, so it happens once for each combination of groups."""
    for group, name in choices:
        catalog.read(catalog.locate(group, name, plugins))
    words = [f"{group}={name}" for group, name in choices]
    if plugins:
        address = f"file://{plugins}".replace("${", "\\${")
        words.append(f"hydra.searchpath=[{QuotedString(address, Quote.single).with_quotes()}]")
    try:
        with initialize_config_module("conf", version_base="1.3"):
            config = compose("config", words, return_hydra_config=True)
    except (HydraException, yaml.YAMLError) as error:
        raise UserError(f"cannot compose {' '.join(words)}: {str(error).splitlines()[0]}") from None
    OmegaConf.set_struct(config, False)
    chosen = config.pop("hydra").runtime.choices
    for group in COMPOSED:
        config[group] = {"name": chosen[group]} | OmegaConf.to_container(config.get(group, OmegaConf.create()))  # type: ignore[operator]
    config.task.setdefault("min_n", None)  # every task has it
    return config


def defaults(values: Mapping[str, Any], plugins: Path | None) -> DictConfig:
    """A private copy of the config for the groups that `values` names."""
    choices = tuple((group, spelt(values[group])) for group in COMPOSED if group in values)
    return copy.deepcopy(_compose_groups(choices, plugins))


def apply(config: DictConfig, values: Mapping[str, Any], added: Collection[str] = ()) -> None:
    """Sets what the user typed. A name must exist, unless it came with a +."""
    known = {name for name in flatten(plain(config, resolve=False)) if not INTERNAL & set(name.split("."))}
    known |= {name.rpartition(".")[0] for name in known if name.startswith(OPEN)}
    for name, value in values.items():
        if name in COMPOSED or name in PATHS:
            continue
        head, *rest = name.split(".")
        if INTERNAL & set(rest) or head in ("hydra", "tags"):
            raise UserError(f"{name} cannot be set from the command line. See --help for the settings.")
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
        try:
            OmegaConf.update(config, name, value, merge=False, force_add=True)
        except (OmegaConfBaseException, ValueError) as error:
            raise UserError(f"{name}={spelt(value)}: {str(error).splitlines()[0]}") from None


def plain(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    try:
        tree: Any = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return tree
