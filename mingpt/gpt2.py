"""GPT-2's published files, read into our decoder."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from mingpt.model import GPT

GELUS = {"gelu_new": "tanh", "gelu_pytorch_tanh": "tanh", "gelu_fast": "tanh", "gelu": "erf"}
FIXED = {
    "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}


def gpt2_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    """`GPT`'s arguments for a config.json. Raises ValueError for a model that it cannot be."""
    if config.get("model_type") != "gpt2":
        kind = config.get("model_type", "unnamed")
        raise ValueError(f"its architecture is {kind}, and only GPT-2's can be loaded, such as openai-community/gpt2")
    activation = config.get("activation_function", "gelu_new")
    odd = [name for name, usual in FIXED.items() if config.get(name, usual) != usual]
    if odd := odd + ["activation_function"] * (activation not in GELUS):
        raise ValueError(f"its config.json has {odd[0]}={config[odd[0]]}, which is not GPT-2's")
    for name in ("vocab_size", "n_positions", "n_layer", "n_embd", "n_head"):
        if type(config.get(name)) is not int or config[name] < 1:
            raise ValueError(f"its config.json needs a whole number for {name}")
    return {
        "vocab_size": config["vocab_size"],
        "max_length": config["n_positions"],
        "layers": config["n_layer"],
        "width": config["n_embd"],
        "heads": config["n_head"],
        "mlp": config.get("n_inner") or 4 * config["n_embd"],
        "dropout": float(config.get("resid_pdrop", 0.1)),
        "positions": "learned",
        "gelu": GELUS[activation],
        "tied": config.get("tie_word_embeddings", True),
    }


def load_gpt2(config: Mapping[str, Any], weights: Path) -> GPT:
    """From a config.json's content and a model.safetensors. The decoder is in evaluation mode."""
    with torch.device("meta"):
        model = GPT(**gpt2_arguments(config))
    wanted = model.state_dict()
    state: dict[str, Tensor] = {}
    try:
        with safetensors.safe_open(weights, "pt") as file:
            for key in file.keys():  # noqa: SIM118, it is no dict
                name = key.removeprefix("transformer.").replace("wpe.weight", "wpe")
                if name in wanted:  # leaves out stored masks, and a copy of a tied head
                    tensor = file.get_tensor(key).float()
                    is_matrix = re.search(r"\.c_\w+\.weight", name)  # stored as (in, out)
                    state[name] = tensor.T.contiguous() if is_matrix else tensor.clone()
    except safetensors.SafetensorError as error:
        raise ValueError(f"its {weights.name} is damaged ({error}). Fetch it again") from None
    for name, tensor in wanted.items():
        if name not in state or state[name].shape != tensor.shape:
            raise ValueError(f"its {weights.name} lacks {name} in the shape that its config.json implies")
    model.load_state_dict(state, assign=True)
    return model.eval()
