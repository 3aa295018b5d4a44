"""What a model's name stands for: a run trained on text, a folder of GPT-2's files, or such files on the hub."""

import contextlib
import functools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from data import Tokenizer, load_tokenizer
from data.text import hub
from data.text.next_token import TOKENIZER
from experiments.common.errors import UserError, refusing
from experiments.runs.checkpoint import weights_sha256
from experiments.runs.folder import find_runs
from experiments.runs.loading import LoadedRun, load_run
from experiments.spec.inputs import file_digest
from experiments.spec.settings import Component
from mingpt import gpt2_arguments, load_gpt2

PUBLISHED = ("config.json", "tokenizer.json", "model.safetensors")


@dataclass(frozen=True)
class Source:
    model: Component
    max_length: int  # that the model was built for
    tokenizer: Tokenizer
    load: Callable[[], nn.Module]  # on the CPU, in evaluation mode
    digest: Callable[[], str]  # of the weights
    run: LoadedRun | None = None


def open_source(name: str | os.PathLike[str], plugins: Path | None = None, option: str = "") -> Source:
    """`option` is how the user gave the name, for messages."""
    name = os.fspath(name)
    path = Path(name).expanduser()
    if not name.strip() or path.is_file():
        raise UserError(f"{option}{name}: name a run's folder, a folder of GPT-2's files, or a model on the hub.")
    if path.is_dir() and not (path / "config.json").exists():
        if not find_runs(path):
            raise UserError(f"{option}{name}: this folder holds neither a run nor {', '.join(PUBLISHED)}.")
        return _run(path, plugins)
    with refusing(f"{option}{name}: "):
        config = _config(hub.fetch(name, "config.json"))
        arguments = gpt2_arguments(config)
        tokenizer = load_tokenizer(hub.fetch(name, TOKENIZER).read_text("utf-8", "replace"))
        size, max_length = arguments.pop("vocab_size"), arguments.pop("max_length")
        if len(tokenizer.pieces) != size:
            raise ValueError(f"its tokenizer has {len(tokenizer.pieces):,} tokens, and its config.json {size:,}")
        weights = hub.fetch(name, "model.safetensors")

    def load() -> nn.Module:
        with refusing(f"{option}{name}: "):
            return load_gpt2(config, weights)

    return Source(Component(name="gpt", **arguments), max_length, tokenizer, load, lambda: file_digest(weights)[:16])


def _config(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(config := json.loads(path.read_bytes()), dict):
            return config
    raise ValueError("its config.json is damaged. Fetch it again")


def _run(path: Path, plugins: Path | None) -> Source:
    run = load_run(path, plugins)
    if not hasattr(run.task, "tokenizer"):
        raise UserError(f"{run.path} was trained on {run.settings.task.name}, not on text. Train with task=text.")
    digest = functools.cache(lambda: weights_sha256(run.model.state_dict())[:16])
    max_length = run.cell.max_length or run.settings.n
    return Source(run.settings.model, max_length, run.task.tokenizer, lambda: run.model, digest, run)
