"""Positions that are computed, not learned, and so have no longest length."""

import torch
from torch import Tensor


def _angles(start: int, end: int, width: int, like: Tensor, base: float = 10_000.0) -> Tensor:
    """(end - start, ceil(width / 2)): wavelengths from 2 pi to `base` times that."""
    dtype = torch.promote_types(like.dtype, torch.float32)
    frequencies = base ** -(torch.arange(0, width, 2, device=like.device, dtype=dtype) / width)
    return torch.arange(start, end, device=like.device, dtype=dtype)[:, None] * frequencies


def sinusoidal(x: Tensor, start: int = 0) -> Tensor:
    """Embeddings (B, T, C), scaled by the root of C so that they are not drowned, plus sines and cosines."""
    _, length, width = x.shape
    angles = _angles(start, start + length, width, x)
    return x * width**0.5 + torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


def rotate(x: Tensor, length: int, base: float = 10_000.0) -> Tensor:
    """Rotary positions for queries or keys (..., T, C) that end a sequence of `length`."""
    angles = _angles(length - x.shape[-2], length, x.shape[-1], x, base)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
