"""The YAML files of the config groups: ours, and those in a plug-in folder."""

import os
from pathlib import Path
from typing import Any

import yaml

import conf
from experiments.common.errors import UserError, nearest

GROUPS = ("model", "task", "protocol", "launcher", "experiment")
ROOT = Path(conf.__file__).parent
COPY_VARIABLE = "DECOYLAB_PLUGINS_COPY"  # in a SLURM job, the plug-in folder as it was when submitted


def plugin_code(plugins: Path | None) -> Path | None:
    return plugins and Path(os.environ.get(COPY_VARIABLE, plugins))


def choices(group: str, plugins: Path | None = None) -> dict[str, Path]:
    found = {path.stem: path for path in sorted((ROOT / group).glob("*.yaml"))}
    if plugins and group != "launcher":
        for path in sorted((plugins / group).glob("*.yaml")):
            if path.stem in found:
                raise UserError(f"{path} has the name of a built-in {group}. Rename it.")
            found[path.stem] = path
    return found


def locate(group: str, name: str, plugins: Path | None = None) -> Path:
    known = choices(group, plugins)
    if name not in known:
        raise UserError(f"{group}={name}: there is no such {group}. {nearest(name, known)}")
    return known[name]


def read(path: Path, loader: Any = yaml.SafeLoader) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold lines of the form `name: value`.")
    return content or {}
