"""A whole recurrence as one node of autograd's graph: the same result as `Cell.forward`'s loop, sooner.

Autograd would form the weights' gradient at every step and sum the parts. Here the gates' gradients are kept, and
multiplied once. K is the number of members under `torch.vmap`, T the length, B the batch, H the hidden size and G the
size of all gates.
"""

import itertools
from typing import Any

import torch
from torch import Tensor

from rnn.steps import Step, Tensors

NARROW = 24  # hidden units: too few to fill a processor's vectors, so the batch lies innermost instead


def can_take(tensor: Tensor) -> bool:
    """Of `torch.func`'s transforms it supports only `vmap`, which hides an axis in each tensor that it wraps."""
    if torch.compiler.is_compiling():
        return False
    inner = torch.func.debug_unwrap(tensor, recurse=False)
    return inner is tensor or (inner.ndim > tensor.ndim and can_take(inner))


def unroll(cell: Any, step: Step, projected: Tensor, bias: Tensor | None) -> tuple[list[Tensor], Tensors]:
    """`cell(projected)`, from a state of zeros. `bias` is the recurrence's, or None if `projected` includes it."""
    weight, bias = cell.recurrent.weight.to(projected.dtype), None if bias is None else bias.to(projected.dtype)
    *outputs, _ = Unrolled.apply(cell, step, projected, weight, bias)
    return outputs[: len(projected)], tuple(outputs[len(projected) - 1 :])


def _members(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """-> (K, T, B, G), (K, G, H) and (K, 1, G), where a lone run has K = 1."""
    x, weight = x.reshape(-1, *x.shape[-3:]), weight.reshape(-1, *weight.shape[-2:])
    return x, weight, None if bias is None else bias.reshape(len(x), 1, -1)


def _empty(like: Tensor, shape: tuple[int, ...], narrow: bool) -> Tensor:
    """If `narrow`, the last axis comes second in memory."""
    return like.new_empty(shape[0], shape[-1], *shape[1:-1]).movedim(1, -1) if narrow else like.new_empty(shape)


def _product(left: Tensor, right: Tensor, plus: Tensor | None = None, narrow: bool = False) -> Tensor:
    """`left @ right + plus`. Naming `out` keeps autocast from changing the precision."""
    if narrow:
        return _product(right.mT, left.mT, None if plus is None else plus.mT).mT
    out = left.new_empty(*left.shape[:2], right.shape[2])
    return torch.bmm(left, right, out=out) if plus is None else torch.baddbmm(plus, left, right, out=out)


class Unrolled(torch.autograd.Function):
    """Returns the T hidden vectors, the rest of the final state, and what each step keeps for its backward pass."""

    @staticmethod
    def forward(cell: Any, step: Step, projected: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Any, ...]:
        shape = (*projected.shape[:-3], -1, cell.hidden)
        projected, weight, bias = _members(projected, weight, bias)
        members, _, batch, gates = projected.shape
        if narrow := projected.is_cpu and cell.hidden < NARROW:
            projected = _empty(projected, projected.shape, narrow).copy_(projected)
        state: Tensors = (_empty(projected, (members, batch, cell.hidden), narrow).zero_(),) * cell.vectors
        r = _empty(projected, (members, batch, gates), narrow).zero_()
        if bias is not None:
            r += bias
        transposed, outputs, kept = weight.mT, [], []
        for t, x in enumerate(projected.unbind(1)):
            if t:
                r = _product(state[0], transposed, bias, narrow)
            state, own = step.forward(x, r, state)
            outputs.append(state[0])
            kept.append(own)
        return *(part.view(shape) for part in (*outputs, *state[1:])), kept

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.cell, ctx.step, *tensors = inputs
        kept = output[-1]
        ctx.save_for_backward(*tensors, *output[: len(kept)], *itertools.chain(*kept))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Any) -> tuple[Any, ...]:
        inputs, saved = ctx.saved_tensors[:3], ctx.saved_tensors[3:]
        if torch.is_grad_enabled():
            return None, None, *_differentiable_backward(ctx.cell, inputs, d_outputs[:-1])
        projected, weight, bias = _members(*inputs)
        members, length, batch, _ = projected.shape
        shape = (members, batch, ctx.cell.hidden)
        outputs, kept = saved[:length], saved[length:]
        each = len(kept) // length
        d_given = [None if part is None else part.reshape(shape) for part in d_outputs[:-1]]
        narrow = projected.is_cpu and ctx.cell.hidden < NARROW
        d_x = _empty(projected, projected.shape, narrow)
        d_r = d_x if ctx.step.only_sums else torch.empty_like(d_x)
        d_h = projected.new_zeros(shape) if d_given[length - 1] is None else d_given[length - 1]
        d_rest = d_given[length:]
        for t, d_x_now, d_r_now in zip(reversed(range(length)), d_x.unbind(1)[::-1], d_r.unbind(1)[::-1], strict=True):
            d_direct, *d_rest = ctx.step.backward((d_h, *d_rest), kept[t * each : (t + 1) * each], d_x_now, d_r_now)
            if t:
                d_h = _product(d_r_now, weight, d_direct, narrow)
                if (d_output := d_given[t - 1]) is not None:
                    d_h += d_output
        if length > 1:
            before = torch.cat([h.view(shape) for h in outputs[:-1]], dim=1)  # (K, (T - 1) B, H)
            d_weight = _product(d_r[:, 1:].flatten(1, 2).mT, before)
        else:
            d_weight = torch.zeros_like(weight)
        d_bias = None if bias is None else d_r.flatten(1, 2).sum(1, dtype=d_r.dtype).view(inputs[2].shape)
        return None, None, d_x.view(inputs[0].shape), d_weight.view(inputs[1].shape), d_bias

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], cell: Any, step: Step, *tensors: Tensor | None) -> tuple[Any, Any]:
        def members_first(tensor: Tensor | None, axis: int | None) -> Tensor | None:
            if tensor is None:
                return None
            return tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)

        *outputs, _ = Unrolled.apply(cell, step, *map(members_first, tensors, axes[2:]))
        return (*outputs, None), (*[0] * len(outputs), None)


def _differentiable_backward(cell: Any, inputs: Tensors, d_outputs: tuple[Any, ...]) -> Tensors:
    """For second derivatives: autograd's own backward pass, over the plain steps."""

    def plain(projected: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensors:
        projected, weight, bias = _members(projected, weight, bias)
        state = (projected.new_zeros(len(weight), projected.shape[2], cell.hidden),) * cell.vectors
        outputs = []
        for x in projected.unbind(1):
            state = cell.update(x, state[0] @ weight.mT + (0 if bias is None else bias), state)
            outputs.append(state[0])
        return *outputs, *state[1:]

    outputs, pull_back = torch.func.vjp(plain, *(part for part in inputs if part is not None))[:2]
    pairs = zip(outputs, d_outputs, strict=True)
    gradients = pull_back(tuple(torch.zeros_like(y) if d_y is None else d_y.reshape(y.shape) for y, d_y in pairs))
    return (*gradients, None) if inputs[2] is None else gradients
