"""Which code a stored run may be opened with: that which trained it, and none that came with it unasked."""

import re
import sys
import warnings
from pathlib import Path

from experiments.common.errors import UserError
from experiments.runs.folder import CODE, Run
from experiments.spec import building, catalog, plugins
from experiments.spec.settings import CellSpec

NEEDED = ("model", "mixer", "task")  # the groups that loading builds


class EditedCode(UserWarning):
    pass


def with_its_code(run: Run, cell: CellSpec, moved_to: Path | None, trust: bool) -> CellSpec:
    """`cell`, with the plug-in folder to build it from."""
    building.forget()
    folder, copy = moved_to or cell.plugins, run.path.absolute() / CODE
    # A record from someone else could point at the copy itself.
    if (
        folder
        and not moved_to
        and (not folder.is_absolute() or folder.resolve().is_relative_to(copy.resolve().parents[1]))
    ):
        folder = None
    problem = _problem(cell, folder)
    if problem is None:
        return cell.model_copy(update={"plugins": folder if _users_parts(cell) else None})
    if trust and copy.is_dir() and _problem(cell, copy) is None:
        return cell.model_copy(update={"plugins": copy})
    if trust and not cell.grid_key and "edited" in problem:
        warnings.warn(f"{run.path} kept no copy of its code, so the edited code runs.", EditedCode, stacklevel=1)
        return cell.model_copy(update={"plugins": folder})
    if copy.is_dir():
        problem += f" Or read its own copy, {copy}, and allow that with --trust-code (trust_code=True)."
    elif not cell.grid_key and "edited" in problem:
        problem += " Or allow the edited code with --trust-code (trust_code=True)."
    raise UserError(f"{run.path}: {problem}")


def _users_parts(cell: CellSpec) -> list[tuple[str, str]]:
    parts = [(group, name) for group, name in cell.settings.parts() if group in NEEDED]
    if cell.grid_key:
        return [part for part in parts if "/".join(part) in cell.code]
    return [(group, name) for group, name in parts if name not in catalog.RESERVED[group]]  # format 1


def _problem(cell: CellSpec, folder: Path | None) -> str | None:
    arguments = cell.settings.parts()
    for group, name in _users_parts(cell):
        nested, stored = tuple(plugins.targets_in(arguments[group, name])), cell.code.get(f"{group}/{name}")
        if stored and stored.startswith(building.FROM_PYTHON):
            if (group, name) not in catalog.GIVEN and callable(made := getattr(sys.modules["__main__"], name, None)):
                catalog.GIVEN[group, name] = made
            if (group, name) not in catalog.GIVEN or _hash(group, name, None, nested) != stored:
                return f"its {group} is the class {name} of a notebook or script. Define it as it was, then load."
        elif not (folder and (folder / group / f"{name}.yaml").exists()):
            where = folder or cell.plugins
            return f"its plug-in folder {where} has no {group}/{name}.yaml. If it has moved, give --plugins."
        elif stored != _hash(group, name, folder, nested) if stored else _was_edited(cell, group, name, folder):
            return f"the code of {group}={name} in {folder} was edited after training. Restore it, or give --plugins."
    # A record's own `_target_` could name any function at all.
    if nested := tuple(dotted for own in arguments.values() for dotted in plugins.targets_in(own)):
        written = " ".join(path.read_text("utf-8", "replace") for path in folder.glob("*/*.yaml")) if folder else ""
        for dotted in set(nested) - set(re.findall(r"[\w.]+", written)):
            return f"it builds {dotted}, which none of its plug-in's files names. Restore them, or give --plugins."
    return None


def _hash(group: str, name: str, folder: Path | None, nested: tuple[str, ...]) -> str | None:
    found = building.users_code(group, name, folder, nested)
    return found[0] if found else None


def _was_edited(cell: CellSpec, group: str, name: str, folder: Path) -> bool:
    """Of a run in format 1, whose only record of its code is `source`."""
    is_own_class = plugins.modules_of([building.entry(group, name, folder).get("_target_", "")], folder)
    return bool(is_own_class) and building.source_hash(group, name, folder) != cell.source_of(group)
