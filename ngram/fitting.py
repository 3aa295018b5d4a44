"""Counting an n-gram model in one go, and fitting its weights on held-out text."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ngram.counts import BUCKETS, END, NGram, Table

CHUNK = 2**17  # positions at a time, few enough for a processor's cache
DIRECT = 2**26  # up to so many possible keys, an array with a place for each replaces sorting and searching
FITTED_ON = 200_000  # held-out positions, evenly spaced
ROUNDS = 40
# Held-out text seldom has a new symbol, so fitting alone would leave the uniform distribution nothing.
HIGHEST_WEIGHT = 0.999

Examples = tuple[Tensor, Tensor]  # tokens (N, T), and the targets (N, tail) of the last positions; negative is none


def fit(model: NGram, train: Examples, validation: Examples | None = None) -> None:
    """With no validation examples, each order keeps a weight of one half."""
    _count(model, *(part.numpy() for part in train))
    if validation is not None and model.smoothing != "none":
        _weigh(model, *(part.long() for part in validation))


def _count(model: NGram, tokens: np.ndarray, targets: np.ndarray) -> None:
    size, shape = model.vocab_size, tokens.shape
    targets = np.pad(targets, ((0, 0), (shape[1] - targets.shape[1], 0)), constant_values=-1).ravel()
    tokens = tokens.ravel()
    numbers = np.zeros(len(tokens), np.int32)  # of the context that ends at each position
    known = np.zeros(1, np.int64)  # the empty context

    def keys(following: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(0, len(numbers), CHUNK):
            part = slice(start, start + CHUNK)
            joined = np.multiply(numbers[part], size, dtype=np.int64)
            joined += following[part]
            joined[(numbers[part] < 0) | (following[part] < 0)] = -1
            yield part, joined

    for length in range(model.order):
        if length > 1:
            rows = numbers.reshape(shape)
            rows[:, 1:], rows[:, 0] = rows[:, :-1], -1
        if length:
            possible = len(known) * size
            known, _ = _tally((chunk for _, chunk in keys(tokens)), possible)
            place = _finder(known, possible)
            for part, chunk in keys(tokens):
                numbers[part] = place(chunk)
        followers, counts = _tally((chunk for _, chunk in keys(targets)), len(known) * size)
        _fill(model.followers[length], followers, counts)
        _fill(model.contexts[length], known, np.bincount(followers // size, counts, len(known)))


def _tally(chunks: Iterable[np.ndarray], possible: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys from 0 up, and how often each came."""
    if possible <= DIRECT:
        counts = np.zeros(possible + 1, np.int32)  # the last place takes the -1s
        for chunk in chunks:
            np.add.at(counts, chunk, np.int32(1))
        keys = np.flatnonzero(counts[:-1])
        return keys, counts[keys]
    parts: list[tuple[np.ndarray, np.ndarray]] = []
    for chunk in chunks:
        parts.append(np.unique(chunk[chunk >= 0], return_counts=True))
        if sum(len(keys) for keys, _ in parts) > 2 * len(parts[0][0]) + CHUNK:  # seldom enough to stay linear
            parts = [_merged(parts)]
    return _merged(parts)


def _merged(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    keys = np.concatenate([keys for keys, _ in parts])
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    counts = np.zeros(len(keys), np.int64)
    for own_keys, own_counts in parts:
        counts[keys.searchsorted(own_keys)] += own_counts
    return keys, counts


def _finder(known: np.ndarray, possible: int) -> Callable[[np.ndarray], np.ndarray]:
    """From keys to their places in `known`. -1 stays -1."""
    if possible > DIRECT:
        return lambda keys: np.where(keys >= 0, known.searchsorted(keys), -1)
    places = np.full(possible + 1, -1, np.int32)
    places[known] = np.arange(len(known))
    return places.take


def _fill(table: Table, keys: np.ndarray, counts: np.ndarray) -> None:
    table.keys = torch.from_numpy(np.append(keys, END))
    table.counts = torch.from_numpy(np.append(counts, 0).astype(np.int32))


def _weigh(model: NGram, tokens: Tensor, targets: Tensor) -> None:
    """Expectation maximisation: a weight becomes the share that its order explains of what is left to it."""
    scored = targets >= 0
    spacing = int(scored.sum()) // FITTED_ON + 1
    chosen = scored.nonzero()[::spacing].unbind(1)
    windows = F.pad(tokens, (model.order - 1, 0), value=-1).unfold(1, model.order, 1)[:, -targets.shape[1] :]
    orders = list(model.evidence(model.states(windows[chosen])[:, -1], targets[chosen]))
    for _ in range(ROUNDS):
        mixed, explained = model.weights.new_tensor(1 / model.vocab_size), []
        for weights, (share, seen, bucket) in zip(model.weights, orders, strict=True):
            weight = weights[bucket] * seen
            mixed = weight * share + (1 - weight) * mixed
            explained.append(weight * share / mixed)
        left = torch.ones_like(mixed)
        for order in reversed(range(model.order)):
            _, seen, bucket = orders[order]
            used, offered = (bucket.bincount(part, BUCKETS) for part in (left * explained[order], left * seen))
            model.weights[order] = ((used + 0.5) / (offered + 1)).clamp(max=HIGHEST_WEIGHT)
            left = left * (1 - explained[order])
