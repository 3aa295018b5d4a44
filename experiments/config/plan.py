"""A whole command line, as the runs that it asks for and the options for executing them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from experiments.common.errors import UserError
from experiments.config import composing, overrides
from experiments.config.cells import Resolver
from experiments.config.checking import checked, picked
from experiments.runs.folder import cell_folders
from experiments.runs.jobs import Job
from experiments.spec import catalog
from experiments.spec.options import Options, Slurm
from experiments.spec.settings import Cell

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]  # everything that was asked for, finished or not
    options: Options
    report: str | None  # its name, if the command ends with one
    view: dict[str, str]  # the x and legend of an extra figure in it
    notes: list[str]


def make_plan(words: Sequence[str]) -> Plan:
    typed = overrides.parse(words)
    plugins = overrides.single(typed, "plugins")
    if plugins and not plugins.is_dir():
        raise UserError(f"plugins={plugins}: there is no such folder.")
    experiment = overrides.single(typed, "experiment")
    typed.pop("experiment", None)
    lines, view = [typed], {}
    if experiment is not None:
        path = catalog.locate("experiment", str(experiment), plugins)
        lines = overrides.narrow(overrides.experiment_lines(path), typed)
        view = {name: str(value) for name, value in catalog.read(path).items() if name in ("x", "legend")}
    options = _options(lines, plugins)

    resolver = Resolver(plugins)
    cells: dict[str, Cell] = {}
    wanted: dict[tuple[str, int], set[int]] = {}
    for values, added in overrides.combinations(lines):
        cell, extent = resolver.resolve(values, added)
        cells.setdefault(cell.key, cell)
        if "task.path" in cell.inputs and options.out.is_relative_to(cell.settings.task.arguments["path"]):
            raise UserError(f"out={options.out} lies inside task.path, and would become part of the text. Move one.")
        for seed in range(extent.seed, extent.seed + extent.seeds):
            wanted.setdefault((cell.key, seed), set()).add(extent.epochs)
        if len(wanted) > MAX_RUNS:
            raise UserError(f"this sweep has more than {MAX_RUNS:,} runs. Ask for fewer seeds, or split it up.")

    together: dict[tuple[str, tuple[int, ...]], list[int]] = {}
    for (key, seed), epochs in wanted.items():
        together.setdefault((key, tuple(sorted(epochs))), []).append(seed)
    folders = cell_folders(options.out, cells.values())
    jobs = [
        Job(cell=cells[key], folder=folders[key], seeds=sorted(seeds), epochs=list(epochs))
        for (key, epochs), seeds in together.items()
    ]
    return Plan(jobs, options, experiment or ("sweep" if options.launcher else None), view, list(resolver.notes))


def _options(lines: list[overrides.Line], plugins: Path | None) -> Options:
    line = {name: typed for line in lines for name, typed in line.items()}
    values = {name: overrides.single(line, name) for name in line if name.split(".")[0] in Options.model_fields}
    tree = composing.defaults(values, plugins)
    composing.apply(tree, values, {name for name in values if line[name].added})
    config = {name: value for name, value in composing.plain(tree).items() if name in Options.model_fields}
    launcher = config["launcher"]
    if launcher.pop("name") == "slurm":
        config["launcher"] = _slurm(launcher, values)
    elif "launcher.site" in values:
        raise UserError("launcher.site needs launcher=slurm.")
    else:
        config["launcher"] = None
    options = picked(Options, config | {"out": values.get("out", Path(config["out"]).absolute()), "plugins": plugins})

    existing = next(path for path in (options.out, *options.out.parents) if path.exists())
    if not existing.is_dir():
        raise UserError(f"out={options.out}: {existing} is a file. Name a folder.")
    if not os.access(existing, os.W_OK):
        raise UserError(f"out={options.out}: you cannot write in {existing}. Name another folder.")
    return options


def _slurm(composed: dict[str, Any], typed: Mapping[str, Any]) -> Slurm:
    site = typed.get("launcher.site", os.environ.get("DECOYLAB_SITE") or None)
    if site is None:
        return checked(Slurm, composed, "launcher.")
    site = Path(site).expanduser()
    if not site.is_file():
        raise UserError(f"the site file {site} does not exist. Check launcher.site and $DECOYLAB_SITE.")
    # Read as text: YAML would turn 12:00:00 into 43200, which SLURM takes for minutes.
    written = catalog.read(site, yaml.BaseLoader)
    if list(written) == ["launcher"] and isinstance(written["launcher"], dict):
        written = written["launcher"]
    written = {name.lower(): None if value in ("", "~", "null") else value for name, value in written.items()}
    written = {name: value for name, value in written.items() if value is not None or name not in ("setup", "options")}
    try:
        from_site = checked(Slurm, composed | written | {"site": site}).model_dump()
    except UserError as error:
        raise UserError(f"{site}: {error}") from None
    own = {name: value for name, value in composed.items() if f"launcher.{name}" in typed and name != "site"}
    return checked(Slurm, from_site | own | {"options": from_site["options"] | composed["options"]}, "launcher.")
