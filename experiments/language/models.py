"""A language model by its name."""

import os
from pathlib import Path

import torch

from experiments.language.sources import open_source
from generation import LanguageModel


def load_model(
    name: str | os.PathLike[str], device: torch.device | str = "cpu", plugins: str | os.PathLike[str] | None = None
) -> LanguageModel:
    """`name` is a run trained on text, a GPT-2 on the Hugging Face hub, or a folder of such a model's files."""
    source = open_source(name, Path(plugins) if plugins else None)
    return LanguageModel(source.load(), source.tokenizer, source.max_length, device)
