"""Random numbers as a hash of their coordinates: no generator to save, and the same values on every device."""

import torch
from torch import Tensor

# SplitMix64's constants, as the signed integers that torch holds.
_GAMMA, _FIRST, _SECOND = (c - 2**64 for c in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def _shift(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & ((1 << (64 - bits)) - 1)


def scramble(x: Tensor) -> Tensor:
    """SplitMix64's first output for the state `x`. One to one on 64-bit integers."""
    x = x + _GAMMA
    x = (x ^ _shift(x, 30)) * _FIRST
    x = (x ^ _shift(x, 27)) * _SECOND
    return x ^ _shift(x, 31)


def key(first: Tensor, *rest: Tensor | int) -> Tensor:
    """64 random bits for each combination of coordinates, which broadcast."""
    bits = scramble(first)
    for coordinate in rest:
        bits = scramble(bits ^ coordinate)
    return bits


def integers(keys: Tensor, high: int, count: int) -> Tensor:
    """(N,) -> (N, count) integers from 0 to `high` - 1."""
    return _shift(scramble(keys[:, None] ^ torch.arange(count, device=keys.device)), 1) % high


def coins_and_integers(keys: Tensor, probability: float, high: int, count: int) -> tuple[Tensor, Tensor]:
    """(N,) -> (N, count) coins that are true with this probability, and as many independent `integers`."""
    grain = 2**30
    rolls = integers(keys, grain * high, count)
    return rolls // high < round(probability * grain), rolls % high


def without_replacement(keys: Tensor, high: int, count: int) -> Tensor:
    """(N,) -> (N, count) different integers below `high`, in a random order."""
    if count * count > 16 * high:
        return integers(keys, 2**62, high).argsort()[:, :count]
    # Cheaper for a few of many: the i-th is drawn among the `high` - i that remain, and steps over those before it.
    chosen = integers(keys, 2**62, count) % (high - torch.arange(count, device=keys.device))
    for i in reversed(range(count - 1)):
        chosen[:, i + 1 :] += chosen[:, i + 1 :] >= chosen[:, i, None]
    return chosen
