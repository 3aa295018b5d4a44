"""The GPT decoder, and GPT-2's weights for it."""

from mingpt.gpt2 import gpt2_arguments, load_gpt2
from mingpt.model import GPT, Block, CausalSelfAttention

__all__ = ["GPT", "Block", "CausalSelfAttention", "gpt2_arguments", "load_gpt2"]
