"""Building a model whose tensors have shapes but no values, to count them or to fill them from a file."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _SkipInitialisation(TorchFunctionMode):
    """On the meta device `nn.init` would draw nothing, but take seconds to import torch's compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


@contextlib.contextmanager
def shapes_only() -> Iterator[None]:
    with torch.device("meta"), _SkipInitialisation():
        yield
