"""A language model by its name."""

import os
from pathlib import Path

import torch

from experiments.language.sources import open_source
from generation import LanguageModel


def load_model(
    name: str | os.PathLike[str],
    device: torch.device | str = "cpu",
    plugins: str | os.PathLike[str] | None = None,
    *,
    trust_code: bool = False,
) -> LanguageModel:
    """`name` is a run trained on text, or a GPT-2 or a Llama, by its name on the Hugging Face hub or its folder."""
    source = open_source(name, Path(plugins) if plugins else None, trust_code=trust_code)
    return LanguageModel(source.load(), source.tokenizer, source.max_length, device)
