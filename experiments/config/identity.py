"""What makes two runs the same run, and which code they rest on."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from experiments.runs.folder import find_runs, folders_by_key
from experiments.spec import building, catalog, inputs, plugins
from experiments.spec.settings import CellSpec, Settings, flatten

# For the settings that every run has but older ones lack, the values that those imply.
IMPLIED: dict[str, Any] = {"optimizer": "adamw", "protocol.schedule": "cosine"}
IMPLIED |= dict.fromkeys(("protocol.evaluated", "task.min_n", "task.test_n"))


def implied_by(config: Mapping[str, Any]) -> dict[str, Any]:
    sections = {group: config[group] for group in ("model", "task", "protocol")}
    sections |= {f"mixer.{name}": section for name, section in config["mixer"].items()}
    (sections["optimizer"],) = config["optimizer"].values()
    return flatten({name: section.get("meta", {}).get("implied", {}) for name, section in sections.items()}) | IMPLIED


def identity(settings: Settings, implied: Mapping[str, Any], files: Mapping[str, str]) -> dict[str, Any]:
    """A setting at its implied value stays out, so that stored runs keep their keys."""
    return {**{name: v for name, v in settings.flat().items() if (name, v) not in implied.items()}, **files}


def key_of(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def code_of(settings: Settings, folder: Path | None) -> tuple[dict[str, str], dict[str, bytes]]:
    """A hash for each part that is the user's own, and the plug-in's files behind them."""
    hashes: dict[str, str] = {}
    files: dict[str, bytes] = {}
    for (group, name), arguments in settings.parts().items():
        if found := building.users_code(group, name, folder, tuple(plugins.targets_in(arguments))):
            hashes[f"{group}/{name}"] = found[0]
            files |= {path.relative_to(folder or "").as_posix(): plugins.content(path) for path in found[1]}
    return hashes, files


def source_of(settings: Settings, folder: Path | None) -> str:
    """Six digits each for the model, the task and any mixers. A change in built-in code only gives a warning."""
    parts = [("model", settings.model.name), ("task", settings.task.name)]
    parts += [("mixer", name) for name in settings.mixer if name != "attention"]
    return "".join(building.source_hash(group, name, folder) for group, name in parts)


class Format1:
    """The cells in `out` that format 1 began. It hashed plug-ins, corpora and some labels in other ways."""

    def __init__(self, out: Path) -> None:
        self.folders = folders_by_key(out)
        self._cells: list[CellSpec] | None = None

    def adopted(self, cell: CellSpec, implied: Mapping[str, Any]) -> CellSpec:
        """`cell`, under the key that it was stored with."""
        if cell.key in self.folders or not (cell.code or cell.inputs or cell.settings.tags):
            return cell
        if self._cells is None:
            self._cells = list(self._stored())
        for old in self._cells:
            if old.present_key == cell.key or (not old.grid_key and _is_same(old, cell, implied)):
                return cell.model_copy(update={"key": old.key, "present_key": cell.key, "variant": old.variant})
        return cell

    def _stored(self) -> Iterable[CellSpec]:
        for folders in self.folders.values():
            records = [record for run in find_runs(folders[0]) if (record := run.readable_record())]
            yield from sorted((record.cell for record in records), key=lambda cell: not cell.grid_key)[:1]


def _is_same(old: CellSpec, new: CellSpec, implied: Mapping[str, Any]) -> bool:
    before, now = (identity(cell.settings, implied, cell.inputs) for cell in (old, new))
    for name in flatten(new.settings.tags):  # 1.10 was read as a number
        if isinstance(before.get(name), float) and str(now[name]).rstrip("0") == str(before[name]).rstrip("0"):
            now[name] = before[name]
    if "task.path" in new.inputs and before.get("task.path") == inputs.digest(
        Path(new.settings.task.arguments["path"])
    ):
        now["task.path"] = before["task.path"]
    return before == now and old.params == new.params and all(_has_same_code(old, new, part) for part in new.code)


def _has_same_code(old: CellSpec, new: CellSpec, part: str) -> bool:
    group, _, name = part.partition("/")
    if group not in ("model", "task") or (group, name) in catalog.GIVEN:
        return False
    made, dotted = building.target(group, name, new.plugins), building.entry(group, name, new.plugins)["_target_"]
    needed = set(plugins.modules_of([dotted], new.plugins).values())
    # Format 1 missed a file that gave only a constant, so it cannot vouch for that.
    is_covered = needed <= set(plugins.visible_files(made, new.plugins))
    return not needed or (is_covered and old.source_of(group) == new.source_of(group))
