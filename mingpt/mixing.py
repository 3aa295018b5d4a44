"""How the decoder builds and calls a mixer: a causal module from (B, T, C) to (B, T, C).

`__init__(width)` and `forward(x)` are all that a mixer needs. It gets more by naming it:

- Its constructor may name `heads`, `kv_heads`, `dropout`, `max_length`, `rotary`, `rope_base`, `bias`, and `layer`,
  which counts the earlier layers that have the same mixer.
- `forward` may name `last`, and return only that many positions.
- `step(x, state)` returns the output for any number of further positions, and the new state. A state is None at first,
  then nested lists or tuples of batch-first tensors, where one row serves a whole batch. It is never changed in place.
  `step` may name `last`, and `start`, the position of the first of `x`. Without `step`, decoding rereads its inputs.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

Factory = Callable[..., nn.Module]


def build(factory: Factory, width: int, **offered: Any) -> nn.Module:
    """What a `functools.partial` has bound wins over what the decoder offers."""
    wanted = inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {}).keys()
    return factory(width=width, **{name: value for name, value in offered.items() if name in wanted})


def run(mixer: nn.Module, x: Tensor, last: int) -> Tensor:
    """(B, T, C) -> (B, last, C)"""
    parameters = _parameters(type(mixer).forward)
    if "last" in parameters:
        return tail(mixer(x, last=last), last)
    required = [p for p in parameters.values() if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    wants_last = len(required) > 2  # after `self` and `x`, under another name
    return tail(mixer(x, last) if wants_last else mixer(x), last)


def step(mixer: Any, x: Tensor, state: Any, start: int, last: int) -> tuple[Tensor, Any]:
    """The same after the `start` positions that `state` sums up, and the new state."""
    kind: Any = type(mixer)
    if _can_step(kind):
        offered = {"start": start, "last": last}
        y, state = mixer.step(x, state, **{name: offered[name] for name in offered if name in _parameters(kind.step)})
        return tail(y, last), state
    if "past" in _parameters(kind.forward):  # a list that it adds to, as attention does
        past = list(state or ())
        return tail(mixer(x, last, past), last), past
    if state is not None:
        x = torch.cat([state.expand(len(x), -1, -1), x], dim=1)
    return run(mixer, x, last), x


def tail(x: Tensor, last: int) -> Tensor:
    """The last positions. A slice of all of them would cost a copy in the backward pass."""
    return x if x.shape[1] == last else x[:, -last:]


@functools.cache
def _parameters(method: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(method).parameters


@functools.cache
def _can_step(kind: type) -> bool:
    """A subclass that changes `forward` alone inherits a `step` that no longer matches it."""
    nearest = next(vars(parent) for parent in kind.__mro__ if {"step", "forward"} & vars(parent).keys())
    return callable(nearest.get("step"))
