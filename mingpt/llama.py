"""The published files of a model with Llama's architecture, read into our decoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mingpt.model import GPT
from mingpt.narrow import Narrow
from mingpt.stored import Stored, number, require

# Each of our parts, and the published ones that it joins.
PARTS = {
    "wte": ["embed_tokens"],
    "ln_1": ["input_layernorm"],
    "attn.c_attn": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attn.c_proj": ["self_attn.o_proj"],
    "ln_2": ["post_attention_layernorm"],
    "mlp.c_gate": ["mlp.gate_proj"],
    "mlp.c_fc": ["mlp.up_proj"],
    "mlp.c_proj": ["mlp.down_proj"],
    "ln_f": ["norm"],
    "lm_head": ["lm_head"],
}


def llama_arguments(config: Mapping[str, Any], weights: Path | Sequence[Path] = ()) -> dict[str, Any]:
    """`GPT`'s arguments for a config.json. Raises ValueError for a model that it cannot be.

    The files of `weights` settle whether the head is tied.
    """
    return _arguments(config, _stored(weights))


def load_llama(config: Mapping[str, Any], weights: Path | Sequence[Path]) -> GPT:
    """From a config.json's content, and a file of weights or its shards. The decoder is in evaluation mode.

    Matrices that are stored in 16 bits stay so, and compute in 32. `model.float()` widens them for training.
    """
    stored = _stored(weights)

    def convert(name: str, shape: torch.Size) -> Tensor:
        part, _, kind = name.rpartition(".")
        layer = ""
        if part.startswith("h."):
            _, index, part = part.split(".", 2)
            layer = f"layers.{index}."
        if kind == "bias" and not config.get("mlp_bias" if part.startswith("mlp") else "attention_bias"):
            return torch.zeros(shape)  # the decoder has biases in both, or in neither
        tensors = [stored.read(f"{layer}{theirs}.{kind}") for theirs in PARTS[part]]
        if any(tensor.shape[1:] != shape[1:] for tensor in tensors):
            raise ValueError(f"its {layer}{PARTS[part][0]}.{kind} has another shape than its config.json implies")
        tensor = torch.cat(tensors) if len(tensors) > 1 else tensors[0]
        return tensor.as_subclass(Narrow) if tensor.ndim == 2 and tensor.itemsize == 2 else tensor.float()

    return stored.decoder(_arguments(config, stored), convert)


def _stored(weights: Path | Sequence[Path]) -> Stored:
    return Stored(weights, prefix="model.", embedding="embed_tokens.weight")


def _arguments(config: Mapping[str, Any], stored: Stored) -> dict[str, Any]:
    """The defaults are transformers'."""
    if config.get("model_type") != "llama":
        raise ValueError(f"its architecture is {config.get('model_type', 'unnamed')}, not Llama's")
    width, heads = number(config, "hidden_size", 4096), number(config, "num_attention_heads", 32)
    require(config, {"hidden_act": ["silu", "swish"], "head_dim": [None, width // heads]})
    return {
        "vocab_size": number(config, "vocab_size", 32000),
        "max_length": number(config, "max_position_embeddings", 2048),
        "layers": number(config, "num_hidden_layers", 32),
        "width": width,
        "heads": heads,
        "kv_heads": number(config, "num_key_value_heads", heads),
        "mlp": number(config, "intermediate_size", 11008),
        "dropout": 0.0,
        "positions": "rotary",
        "rope_base": _rope_base(config),
        "norm": "rms",
        "norm_eps": float(number(config, "rms_norm_eps", 1e-6, (int, float))),
        "activation": "swiglu",
        "bias": bool(config.get("attention_bias") or config.get("mlp_bias")),
        "tied": stored.is_tied(bool(config.get("tie_word_embeddings"))),
    }


def _rope_base(config: Mapping[str, Any]) -> float:
    """transformers 5 keeps in `rope_parameters` what stood in `rope_scaling` and beside it."""
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = config.get(section) or {}
    kind = rope.get("rope_type", rope.get("type", "default")) if isinstance(rope, dict) else rope
    if kind != "default":
        raise ValueError(f"its config.json has {section} with rope_type={kind}, which the decoder cannot honour")
    merged = {**config, **rope}
    require(merged, {"partial_rotary_factor": [None, 1], "rope_interleaved": [None, False]})
    return float(number(merged, "rope_theta", 10_000, (int, float)))
