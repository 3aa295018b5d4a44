"""The GPT decoder."""

from mingpt.model import GPT, Block, CausalSelfAttention

__all__ = ["GPT", "Block", "CausalSelfAttention"]
