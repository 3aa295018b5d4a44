"""GPT-2's published files, read into our decoder."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mingpt.model import GPT
from mingpt.stored import Stored, number, require

GELUS = {"gelu": "erf", "gelu_python": "erf"} | dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "tanh")
HONOURED: dict[str, Sequence[Any]] = {
    "activation_function": list(GELUS),
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "add_cross_attention": [False],
}
# transformers takes these names too.
ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


def gpt2_arguments(config: Mapping[str, Any], weights: Path | Sequence[Path] = ()) -> dict[str, Any]:
    """`GPT`'s arguments for a config.json. Raises ValueError for a model that it cannot be.

    The files of `weights` settle whether the head is tied.
    """
    return _arguments(config, _stored(weights))


def load_gpt2(config: Mapping[str, Any], weights: Path | Sequence[Path]) -> GPT:
    """From a config.json's content, and a file of weights or its shards. The decoder is in evaluation mode."""
    stored = _stored(weights)

    def convert(name: str, _shape: torch.Size) -> Tensor:
        tensor = stored.read("wpe.weight" if name == "wpe" else name).float()
        is_transposed = re.search(r"\.c_\w+\.weight", name)  # stored as (in, out)
        return tensor.T.contiguous() if is_transposed else tensor

    return stored.decoder(_arguments(config, stored), convert)


def _stored(weights: Path | Sequence[Path]) -> Stored:
    return Stored(weights, prefix="transformer.", embedding="wte.weight")


def _arguments(config: Mapping[str, Any], stored: Stored) -> dict[str, Any]:
    """The defaults are transformers'."""
    if config.get("model_type") != "gpt2":
        raise ValueError(f"its architecture is {config.get('model_type', 'unnamed')}, not GPT-2's")
    require(config, HONOURED)
    config = {**config, **{name: config[alias] for alias, name in ALIASES.items() if alias in config}}
    width = number(config, "n_embd", 768)
    return {
        "vocab_size": number(config, "vocab_size", 50257),
        "max_length": number(config, "n_positions", 1024),
        "layers": number(config, "n_layer", 12),
        "width": width,
        "heads": number(config, "n_head", 12),
        "mlp": number(config, "n_inner", 4 * width),
        "dropout": float(number(config, "resid_pdrop", 0.1, (int, float))),
        "positions": "learned",
        "gelu": GELUS[config.get("activation_function", "gelu_new")],
        "tied": stored.is_tied(bool(config.get("tie_word_embeddings", True))),
        "norm_eps": float(number(config, "layer_norm_epsilon", 1e-5, (int, float))),
    }
