"""A plug-in's Python files: which of them a class needs, and importing them as they are now."""

import contextlib
import importlib.util
import inspect
import modulefinder
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from experiments.common.errors import UserError, cause
from experiments.common.provenance import PACKAGES

_imported: dict[str, tuple[Path, bytes]] = {}  # each plug-in module's file and content, when it was imported
_on_path: list[str] = []


def content(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def targets_in(value: Any) -> Iterator[str]:
    """Every `_target_` in a YAML file's content, however deep."""
    if isinstance(value, dict) and "_target_" in value:
        yield str(value["_target_"])
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from targets_in(inner)


def modules_of(targets: Iterable[str], folder: Path | None) -> dict[str, Path]:
    """The folder's files that these dotted names need, by module. They are read, not run."""
    if folder is None:
        return {}
    finder = modulefinder.ModuleFinder([str(folder)], excludes=list(PACKAGES))
    for dotted in targets:
        words = dotted.replace(":", ".").split(".")
        for count in range(1, len(words)):
            with contextlib.suppress(ImportError, SyntaxError):  # importing will say what is wrong
                finder.import_hook(".".join(words[:count]))
    files = {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
    return {name: Path(file) for name, file in sorted(files.items()) if file}


def resolve(dotted: str, origin: object, folder: Path | None) -> Any:
    """What a `_target_` names. `origin` is where it was written, for messages."""
    if folder:
        _make_current(folder, dotted)
    try:
        return pkgutil.resolve_name(dotted)
    except Exception as error:  # a plug-in can raise anything while it is imported
        raise UserError(f"{origin}: cannot import {dotted}. {cause(error)}") from error


def _make_current(folder: Path, dotted: str) -> None:
    """Python would keep a module that was edited in a notebook, or that came from another folder."""
    for earlier in set(_on_path) & set(sys.path):
        sys.path.remove(earlier)
    _on_path[:] = [] if str(folder) in sys.path else [str(folder)]
    sys.path += _on_path
    importlib.invalidate_caches()

    now = {name: (path, content(path)) for name, path in modules_of([dotted], folder).items()}
    if any(_imported.get(name) != state for name, state in now.items()):
        for name, (path, _) in now.items():
            if name in _imported or getattr(sys.modules.get(name), "__file__", None) == str(path):
                sys.modules.pop(name, None)
            with contextlib.suppress(OSError):  # it goes by the second, so a quick edit leaves it looking current
                Path(importlib.util.cache_from_source(str(path))).unlink()
    module = dotted.partition(".")[0]
    if (own := folder / f"{module}.py").exists():
        found = importlib.util.find_spec(module)
        if found and found.origin and not own.samefile(found.origin):
            raise UserError(f"{own} is hidden by {found.origin}, which has the same name. Rename it.")
    _imported.update(now)


def visible_files(made: Any, folder: Path | None) -> list[Path]:
    """The file that defines `made`, and those of its package or plug-in whose classes or functions it names."""
    first = sys.modules[made.__module__]
    own = Path(inspect.getfile(first))
    home = folder if folder and own.is_relative_to(folder) else own.parent
    files, waiting = {own}, [first]
    while waiting:
        for value in list(vars(waiting.pop()).values()):
            module = value if inspect.ismodule(value) else sys.modules.get(str(getattr(value, "__module__", "")))
            path = Path(getattr(module, "__file__", None) or "")
            if module and path.is_relative_to(home) and path not in files:
                files.add(path)
                waiting.append(module)
    return sorted(files)
