"""What makes two runs the same run, and whether the code behind them has changed."""

import functools
import hashlib
import inspect
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from experiments.spec import catalog
from experiments.spec.building import target
from experiments.spec.settings import Settings


def cell_key(settings: Settings, implied: Mapping[str, Any], plugins: Path | None, inputs: Mapping[str, str]) -> str:
    """`implied` has the settings that were added later, with the value that older runs imply: those stay out."""
    identity = {name: value for name, value in settings.flat().items() if (name, value) not in implied.items()}
    identity |= inputs
    for group, name in (("model", settings.model.name), ("task", settings.task.name)):
        if name not in catalog.choices(group):
            identity[f"{group} code"] = code_hash(group, name, plugins)
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def source_hash(settings: Settings, plugins: Path | None) -> str:
    return code_hash("model", settings.model.name, plugins)[:6] + code_hash("task", settings.task.name, plugins)[:6]


@functools.cache
def code_hash(group: str, name: str, plugins: Path | None) -> str:
    """Of the file that defines a model or task, and the files that it imports from the same package or plug-in."""
    first = sys.modules[target(group, name, plugins).__module__]
    own = Path(inspect.getfile(first))
    home = plugins if plugins and own.is_relative_to(plugins) else own.parent
    files, waiting = {own}, [first]
    while waiting:
        for value in list(vars(waiting.pop()).values()):
            module = value if inspect.ismodule(value) else sys.modules.get(str(getattr(value, "__module__", "")))
            path = Path(getattr(module, "__file__", None) or "")
            if module and path.is_relative_to(home) and path not in files:
                files.add(path)
                waiting.append(module)
    return hashlib.sha256(b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in sorted(files))).hexdigest()
