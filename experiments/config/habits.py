"""The keys that users of Hydra and Lightning type from habit, turned into ours."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from experiments.common.errors import UserError
from experiments.config.overrides import HYDRA_PATHS, Line, Typed, parse
from experiments.spec import catalog
from experiments.spec.settings import LATER_NAMES, as_text

SAME_VALUE = {
    "trainer.max_epochs": "epochs",
    "trainer.devices": "devices",
    "trainer.num_nodes": "nodes",
    "trainer.accelerator": "accelerator",
    "hydra.launcher.timeout_min": "launcher.time",
    "hydra.launcher.cpus_per_task": "launcher.cpus",
    "hydra.launcher.array_parallelism": "launcher.max_parallel",
    "hydra.launcher.max_num_timeout": "launcher.max_requeues",
    "hydra.launcher.nodes": "nodes",
    "hydra.launcher.tasks_per_node": "devices",
    "hydra.launcher.gpus_per_node": "devices",
    **{f"hydra.launcher.{name}": f"launcher.{name}" for name in ("partition", "account", "qos", "setup")},
    **{
        f"hydra.launcher.{name}": f"launcher.options.{name}"
        for name in ("comment", "constraint", "exclude", "gres", "mem_per_cpu", "mem_per_gpu", "gpus_per_task")
    },
}
PRECISIONS = {16: "16-mixed", "16": "16-mixed", "bf16": "bf16-mixed", 32: "32-true", "32": "32-true"}
LAUNCHERS = {"submitit_slurm": "slurm", "basic": "local"}
CONVERTED: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "trainer.precision": ("precision", lambda value: PRECISIONS.get(value, value) if value else value),
    "hydra.launcher.mem_gb": ("launcher.memory", lambda value: value and f"{value}G"),
    "hydra/launcher": ("launcher", lambda value: LAUNCHERS[value]),
}
# For a key that is refused: ours, by a word in it.
OURS = {
    "clip": "protocol.clip",
    "val_": "evaluate_every",
    "steps": "epochs, or task.examples",
    "epochs": "epochs",
    "batches": "batch_size, or task.examples",
    "strategy": "devices and nodes",
    "gpus": "devices",
    "callback": "callbacks",
    "log": "logger",
    "checkpoint": "keep and save_seconds",
    "deterministic": "seed: runs repeat by themselves",
    "dir": "out",
    "folder": "out",
    "n_jobs": "workers",
    "hydra/launcher": "launcher=slurm, or workers",
    "hydra.launcher": "launcher.options.NAME, for any option of sbatch",
    "sweeper": "a list such as n=2,3,4, or decoylab tune",
    "fast_dev": "epochs=1, or dry_run=true",
    "time": "launcher.time",
    "trainer": "epochs, devices, nodes, accelerator and precision",
}


def translate(line: Line) -> Line:
    ours: Line = {}
    spellings: dict[str, str] = {}
    plugins = line["plugins"].values[0] if "plugins" in line else None
    for key, typed in line.items():
        for name, own in _translated(key, typed, plugins).items():
            if name in ours and ours[name].values != own.values:
                raise UserError(f"{spellings[name]} and {key} both set {name}, and differ. Give one of them.")
            ours[name], spellings[name] = own, key
    return ours


def _translated(key: str, typed: Typed, plugins: Path | None) -> Line:
    extra = "hydra.launcher.additional_parameters"
    if key in SAME_VALUE:
        return {SAME_VALUE[key]: Typed(typed.values)}
    if key in CONVERTED and not (key == "hydra/launcher" and not set(map(as_text, typed.values)) <= set(LAUNCHERS)):
        name, convert = CONVERTED[key]
        return {name: Typed([convert(value) for value in typed.values])}
    if key in HYDRA_PATHS:
        folder = re.sub(r"\$\{now:([^}]*)\}", lambda found: time.strftime(found[1]), str(typed.values[0]))
        if "${" in folder:
            raise UserError(f"{key}={folder}: only ${{now:...}} can stand in it. Each run gets its own folder in out.")
        return parse([f"out={folder}"])
    if key == extra and isinstance(typed.values[0], dict):
        return {f"launcher.options.{name}": Typed([value]) for name, value in typed.values[0].items()}
    if key.startswith(f"{extra}."):
        return {key.replace(extra, "launcher.options"): typed}
    if re.match(r"hydra\b|trainer\.", key) or (key == "trainer" and not typed.added):
        name = next((name for word, name in OURS.items() if word in key), "one of those in --help")
        raise UserError(f"{key}={as_text(typed.values[0])} is not taken here. Ours is {name}.")
    if typed.added and key in LATER_NAMES and _is_a_label(key, typed, plugins):
        return {f"tag.{key}": typed}
    return {key: typed}


def _is_a_label(key: str, typed: Typed, plugins: Path | None) -> bool:
    """Commands such as +optimizer=lion are older than the groups of those names."""
    if key not in catalog.GROUPS:
        return any(isinstance(value, str) for value in typed.values)
    known = catalog.choices(key, plugins)
    return key == "mixer" or any(not isinstance(value, list) and as_text(value) not in known for value in typed.values)
