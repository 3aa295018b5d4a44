"""The GPT decoder, and GPT-2's weights for it."""

from mingpt.gpt2 import gpt2_arguments, load_gpt2
from mingpt.mixers.attention import CausalSelfAttention
from mingpt.model import GPT, Block

__all__ = ["GPT", "Block", "CausalSelfAttention", "gpt2_arguments", "load_gpt2"]
