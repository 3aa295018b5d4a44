"""Whether a user's model reads its own future. The built-in ones are held to that by the tests.

Later tokens are changed, and earlier outputs must stay as they were. Both passes draw the same dropout, and all is
computed in float64, where rounding is far smaller than any leak.
"""

import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from data import Batches
from experiments.common.errors import UserError
from experiments.spec.building import objective_of, task_of
from experiments.spec.settings import CellSpec

ROWS = 4
MAX_CUTS = 48  # positions from which on the tokens are changed, each in turn
TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4}  # relative to the outputs' size
WIDER = dict.fromkeys((torch.float32, torch.bfloat16, torch.float16), torch.float64) | {torch.cfloat: torch.cdouble}


class Leak(UserError):
    pass


class _InFloat64(TorchDispatchMode):
    """Also where the model asks for fewer bits, as `.float()` before an FFT does."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            if isinstance(value, Tensor) and value.dtype in WIDER:
                return value.to(WIDER[value.dtype])
            return WIDER.get(value, value) if isinstance(value, torch.dtype) else value

        return tree_map(widened, func(*tree_map(widened, args), **tree_map(widened, kwargs or {})))


def check_trained(cell: CellSpec, weights: Mapping[str, Tensor], device: torch.device) -> None:
    """A gate that starts at zero can open a leak as it learns."""
    check(cell, device, weights)


@torch.no_grad()
def check(cell: CellSpec, device: torch.device, weights: Mapping[str, Tensor] | None = None) -> None:
    if not cell.has_users_model or cell.is_counted:
        return
    task = task_of(cell)
    batch = Batches(task, "train", [0], ROWS, training=True, shuffle=True, device=device).take(0, 0, 1)
    tokens, tail = batch.tokens[0, 0], batch.targets.shape[-1]

    def first_leak(dtype: torch.dtype) -> str | None:
        objective = objective_of(cell, task, seed=0)
        if weights:
            objective.load_state_dict(weights)
        model = objective.get_submodule("model").to(device)
        with _InFloat64() if dtype == torch.float64 else contextlib.nullcontext():
            for tensor in (*model.parameters(), *model.buffers()) if dtype == torch.float64 else ():
                tensor.data = tensor.data.to(WIDER.get(tensor.dtype, tensor.dtype))
            for training in (False, True):
                for last in dict.fromkeys((tokens.shape[1], tail)):
                    if found := _leak(model.train(training), tokens, last, task.vocab_size, TOLERANCE[dtype]):
                        return f"{found}, in training mode" if training else found
        return None

    try:
        found = first_leak(torch.float64)
    except Exception:  # it has a kernel for fewer bits only
        found = first_leak(torch.float32)
    if found:
        when = "after training, " if weights else ""
        raise Leak(
            f"{when}model={cell.settings.model.name} reads its own future, so its scores would mean nothing: {found}. "
            "Mask later positions, pad on the left only, and do not normalise over time."
        )


def _leak(model: nn.Module, tokens: Tensor, last: int, vocab_size: int, tolerance: float) -> str | None:
    length = tokens.shape[1]
    first = length - last  # the position of the first output
    before = _outputs(model, tokens, last)
    cuts = list(range(first + 1, length))
    if len(cuts) > MAX_CUTS:
        cuts = sorted({*cuts[:8], *cuts[-8:], *random.Random(0).sample(cuts, MAX_CUTS - 16)})
    shifts = torch.randint(1, max(2, vocab_size), tokens.shape, generator=torch.Generator().manual_seed(0))
    other = (tokens + shifts.to(tokens.device)) % vocab_size
    for cut in cuts:
        changed = torch.cat([tokens[:, :cut], other[:, cut:]], dim=1)
        moved = _moved(before, _outputs(model, changed, last), cut - first, tolerance)
        if moved is not None:
            layer = _culprit(model, tokens, changed, last, cut, tolerance)
            return f"in {layer}, the output at position {first + moved} depends on the tokens from position {cut} on"
    return None


def _moved(before: Tensor, after: Tensor, count: int, tolerance: float) -> int | None:
    """The last of the first `count` positions whose output differs."""
    before, after = (each[:, : max(0, count)].nan_to_num(0, 0, 0) for each in (before, after))
    if not before.numel():
        return None
    differs = (before - after).abs().transpose(0, 1).flatten(1).amax(1) > tolerance * before.abs().max()
    return int(differs.nonzero()[-1]) if differs.any() else None


@contextlib.contextmanager
def _repeatable(model: nn.Module, device: torch.device) -> Iterator[None]:
    """With the same random numbers and the same buffers each time, and no trace afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            random.seed(0)
            np.random.seed(0)
            torch.default_generator.manual_seed(0)
            if device.type == "cuda":
                torch.cuda.manual_seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for name, value in buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, value)


def _outputs(model: nn.Module, tokens: Tensor, last: int) -> Tensor:
    with _repeatable(model, tokens.device):
        return model(tokens, last=last)


def _culprit(model: nn.Module, tokens: Tensor, changed: Tensor, last: int, cut: int, tolerance: float) -> str:
    """The first module to finish whose earlier outputs move, among those that look like (B, T, C)."""
    seen: list[tuple[nn.Module, Tensor]] = []

    def keep(module: nn.Module, _inputs: Any, output: Any) -> None:
        first = next(iter(tree_leaves(output)), None)
        if isinstance(first, Tensor) and first.ndim == 3 and first.shape[:2] in (tokens.shape, (len(tokens), last)):
            seen.append((module, first.clone()))

    hooks = [module.register_forward_hook(keep) for module in model.modules()]
    for rows in (tokens, changed):
        _outputs(model, rows, last)
    for hook in hooks:
        hook.remove()
    names = {module: name for name, module in model.named_modules()}
    for (module, before), (_, after) in zip(seen[: len(seen) // 2], seen[len(seen) // 2 :], strict=False):
        count = cut - (tokens.shape[1] - before.shape[1])
        if before.shape == after.shape and _moved(before, after, count, tolerance) is not None:
            name = names[module]
            # A layer that works on each position alone only passes on what its owner did.
            if isinstance(module, nn.Linear | nn.Dropout) or (not [*module.children(), *module.parameters()] and name):
                name = name.rpartition(".")[0] if type(module).__module__.startswith("torch.") else name
            return f"{name or 'the model'} ({type(model.get_submodule(name)).__name__})"
    return "the model"
