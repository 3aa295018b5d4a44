"""The GPT decoder, and published weights for it."""

from mingpt.gpt2 import gpt2_arguments, load_gpt2
from mingpt.llama import llama_arguments, load_llama
from mingpt.mixers.attention import CausalSelfAttention
from mingpt.model import GPT, Block

__all__ = ["GPT", "Block", "CausalSelfAttention", "gpt2_arguments", "llama_arguments", "load_gpt2", "load_llama"]
