"""`train --help`, from the YAML files and the settings' own descriptions. It must not import torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from experiments.common.terminal import say
from experiments.spec import catalog
from experiments.spec.options import Options, Slurm
from experiments.spec.settings import ProtocolSettings, Scale, Settings, Wanted, as_text

USAGE = """usage: python train.py [name=value ...] [--cfg job]      (installed: decoylab train ...)

examples:
  python train.py model=gpt n=7
  python train.py -m model=gpt,rnn,lstm,gru 'n=range(2,11)' epochs=20,50
  python train.py experiment=paper model=gru seeds=5 dry_run=true
  python train.py task=mqar model=mamba2,deltanet size=30000 optimizer=muon
  python train.py task=text task.path=book.txt model=gru
  python train.py task=classify task.path=reviews.csv init=distilbert/distilgpt2

A list or a range sweeps a setting. +name=value labels the runs. --cfg job prints the resolved settings."""


def _describe(title: str, schemas: Sequence[type[BaseModel]], defaults: Mapping[str, Any], prefix: str = "") -> None:
    say(f"\n{title}:")
    for schema in schemas:
        for name, field in schema.model_fields.items():
            if field.description:
                say(f"  {f'{prefix}{name}={as_text(defaults.get(name))}':<31} {field.description}")


def show(words: Sequence[str]) -> None:
    folders = [word.partition("=")[2] for word in words if word.startswith("plugins=")]
    plugins = Path(folders[-1]).expanduser() if folders else None
    say(USAGE)
    say("\nchoices:")
    for group in catalog.GROUPS:
        names = "|".join(catalog.choices(group, plugins))
        say(f"  model={names} or several, as model.mixers=[A,B]" if group == "mixer" else f"  {group}={names}")
    say("\nexperiments:")
    for name, path in catalog.choices("experiment", plugins).items():
        say(f"  {name:<16}{catalog.read(path).get('description', '')}")

    defaults = catalog.read(catalog.ROOT / "config.yaml") | catalog.read(catalog.locate("protocol", "paper"))
    _describe("settings", [Scale, Wanted, Settings], defaults)
    _describe("where and how", [Options], defaults)
    _describe("the protocol", [ProtocolSettings], defaults["protocol"], "protocol.")
    _describe("with launcher=slurm", [Slurm], catalog.read(catalog.locate("launcher", "slurm")), "launcher.")
    say("\neach choice's own (a task that reads no file also has task.min_n and task.test_n):")
    for group in ("model", "mixer", "task", "optimizer", "callbacks", "logger"):
        for name in catalog.choices(group, plugins):
            prefix = group if group in ("model", "task", "optimizer") else f"{group}.{name}"
            own = [f"{prefix}.{key}" for key in catalog.entry(group, name, plugins) if key not in catalog.NOT_ARGUMENTS]
            if own:
                say(f"  {name:<18}{' '.join(own)}")
