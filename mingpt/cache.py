"""One layer's keys and values so far, in stretches. A stretch of one row, such as a prompt's, serves a whole batch."""

import torch
from torch import Tensor

Cache = list[tuple[Tensor, Tensor]]  # each (B or 1, heads, T, C / heads)


def length(cache: Cache | None) -> int:
    return sum(keys.shape[2] for keys, _ in cache or ())


def append(cache: Cache, keys: Tensor, values: Tensor) -> None:
    """Changes the list but none of its tensors, so a copy of the list stays valid."""
    if cache and len(cache[-1][0]) == len(keys):
        old_keys, old_values = cache.pop()
        keys, values = torch.cat([old_keys, keys], dim=2), torch.cat([old_values, values], dim=2)
    cache.append((keys.contiguous(), values.contiguous()))


def scores(queries: Tensor, cache: Cache) -> Tensor:
    # Unlike matmul, einsum does not copy a shared stretch for each row.
    return torch.cat([torch.einsum("bhqc,bhtc->bhqt", queries, keys) for keys, _ in cache], dim=-1)


def mix(weights: Tensor, cache: Cache) -> Tensor:
    shares = weights.split([values.shape[2] for _, values in cache], dim=-1)
    parts = [torch.einsum("bhqt,bhtc->bhqc", share, values) for share, (_, values) in zip(shares, cache, strict=True)]
    return sum(parts[1:], parts[0])
