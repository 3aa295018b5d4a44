"""What can be chosen by name: our YAML files, those in a plug-in folder, and what a Python caller has handed over."""

import copy
import functools
import os
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf._utils import get_yaml_loader  # as Hydra reads files: to PyYAML alone, 1e-3 is text

import conf
from experiments.common.errors import UserError, nearest

GROUPS = ("model", "mixer", "task", "protocol", "optimizer", "callbacks", "logger", "launcher", "experiment")
ROOT = Path(conf.__file__).parent
COPY_VARIABLE = "DECOYLAB_PLUGINS_COPY"  # in a SLURM job, the plug-in folder as it was when submitted
NOT_ARGUMENTS = ("_target_", "_partial_", "meta", "defaults")

# A plug-in may not take these names. It wins over any built-in that came later, since it may have been there first.
RESERVED = {
    "model": {"attention_rnn", "ffn", "gpt", "gru", "lstm", "mingru", "ngram", "rnn"},
    "task": {"addition", "classify", "parity", "recall", "selective_copy", "text"},
    "protocol": {"fair", "finetune", "paper", "text"},
    "experiment": {
        "context",
        "equals",
        "gap",
        "ladder",
        "million",
        "moving",
        "paper",
        "quick",
        "recurrence",
        "replayed",
    },
    "mixer": {"attention"},
    "optimizer": {"adamw"},
}

GIVEN: dict[tuple[str, str], Any] = {}  # classes and objects from Python, by group and name


def plugin_code(plugins: Path | None) -> Path | None:
    return plugins and Path(os.environ.get(COPY_VARIABLE, plugins))


def choices(group: str, plugins: Path | None = None) -> dict[str, Path]:
    found = {path.stem: path for path in sorted((ROOT / group).glob("*.yaml"))}
    if plugins and group != "launcher":
        for path in sorted((plugins / group).glob("*.yaml")):
            if path.stem in RESERVED.get(group, ()):
                raise UserError(f"{path} has the name of a built-in {group}. Rename it.")
            found[path.stem] = path
    return found


def names_a_mixer(model: str, plugins: Path | None) -> bool:
    """Whether `model=NAME` means the decoder with that mixer alone."""
    if ("model", model) in GIVEN or model in choices("model", plugins):
        return False
    return ("mixer", model) in GIVEN or model in choices("mixer", plugins)


def locate(group: str, name: str, plugins: Path | None = None) -> Path:
    known = choices(group, plugins)
    if name not in known:
        offered = [*known, *choices("mixer", plugins)] if group == "model" else known
        raise UserError(f"{group}={name}: there is no such {group}. {nearest(name, offered)}")
    return known[name]


def lineage(group: str, name: str, plugins: Path | None, depth: int = 0) -> list[Path]:
    """The file, after those of its group that its `defaults` name."""
    path = locate(group, name, plugins)
    if depth > 20:
        raise UserError(f"{path} inherits from itself. Check its `defaults`.")
    named = (str(item).removesuffix(".yaml").removeprefix(f"/{group}/") for item in read(path).get("defaults") or ())
    parents = [parent for parent in (each.partition("@")[0] for each in named) if parent in choices(group, plugins)]
    return [*(each for parent in parents for each in lineage(group, parent, plugins, depth + 1)), path]


def entry(group: str, name: str, plugins: Path | None) -> dict[str, Any]:
    """A YAML file's content, with what it inherits. Nothing in it is resolved."""
    if group == "model" and names_a_mixer(name, plugins):
        name = "gpt"
    merged: Any = OmegaConf.to_container(OmegaConf.merge(*map(read, lineage(group, name, plugins))))
    merged.pop("defaults", None)
    return merged


def read(path: Path, loader: Any = None) -> dict[str, Any]:
    try:
        content = copy.deepcopy(_parsed(path.read_bytes(), loader))
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold lines of the form `name: value`.")
    return content or {}


@functools.lru_cache(maxsize=256)  # planning reads the same few files for every cell
def _parsed(text: bytes, loader: Any) -> Any:
    return yaml.load(text, loader or get_yaml_loader())
