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


def can_unroll(projected: Tensor) -> bool:
    """Of `torch.func`'s transforms it supports only `vmap`, which hides an axis in each tensor that it wraps."""
    if torch.compiler.is_compiling():
        return False
    inner = torch.func.debug_unwrap(projected, recurse=False)
    return inner is projected or (inner.ndim > projected.ndim and can_unroll(inner))


def unroll(cell: Any, step: Step, projected: Tensor) -> tuple[list[Tensor], Tensors]:
    """`cell(projected)`, from a state of zeros."""
    weight, bias = cell.recurrent.weight.to(projected.dtype), cell.recurrent.bias.to(projected.dtype)
    *outputs, _ = Unrolled.apply(cell, step, projected, weight, bias)
    return outputs[: len(projected)], tuple(outputs[len(projected) - 1 :])


def _members(x: Tensor, weight: Tensor, bias: Tensor) -> Tensors:
    """-> (K, T, B, G), (K, G, H) and (K, 1, G), where a lone run has K = 1."""
    return x.reshape(-1, *x.shape[-3:]), weight.reshape(-1, *weight.shape[-2:]), bias.reshape(-1, 1, bias.shape[-1])


class Unrolled(torch.autograd.Function):
    """Returns the T hidden vectors, the rest of the final state, and what each step keeps for its backward pass.

    Products name their `out`, which keeps autocast from changing their precision.
    """

    @staticmethod
    def forward(cell: Any, step: Step, projected: Tensor, weight: Tensor, bias: Tensor) -> tuple[Any, ...]:
        shape = (*projected.shape[:-3], -1, cell.hidden)
        projected, weight, bias = _members(projected, weight, bias)
        members, _, batch, gates = projected.shape
        state: Tensors = (projected.new_zeros(members, batch, cell.hidden),) * cell.vectors
        transposed = weight.mT
        outputs, kept = [], []
        for t, x in enumerate(projected.unbind(1)):
            r = x.new_empty(members, batch, gates)
            if t:
                torch.baddbmm(bias, state[0], transposed, out=r)
            else:
                r.copy_(bias)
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
        projected, weight, _ = _members(*inputs)
        members, length, batch, _ = projected.shape
        shape = (members, batch, ctx.cell.hidden)
        outputs, kept = saved[:length], saved[length:]
        each = len(kept) // length
        d_given = [None if part is None else part.reshape(shape) for part in d_outputs[:-1]]
        d_x = projected.new_empty(projected.shape)
        d_r = d_x if ctx.step.only_sums else torch.empty_like(d_x)
        d_h = projected.new_zeros(shape) if d_given[length - 1] is None else d_given[length - 1]
        d_rest = d_given[length:]
        for t, d_x_now, d_r_now in zip(reversed(range(length)), d_x.unbind(1)[::-1], d_r.unbind(1)[::-1], strict=True):
            d_direct, *d_rest = ctx.step.backward((d_h, *d_rest), kept[t * each : (t + 1) * each], d_x_now, d_r_now)
            if t:
                d_h = _product(d_r_now, weight, d_direct)
                if d_given[t - 1] is not None:
                    d_h += d_given[t - 1]
        if length > 1:
            before = torch.cat([h.view(shape) for h in outputs[:-1]], dim=1)  # (K, (T - 1) B, H)
            d_weight = _product(d_r[:, 1:].flatten(1, 2).mT, before, None)
        else:
            d_weight = torch.zeros_like(weight)
        gradients = d_x, d_weight, d_r.flatten(1, 2).sum(1, dtype=d_r.dtype)
        return None, None, *(gradient.view(given.shape) for gradient, given in zip(gradients, inputs, strict=True))

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], cell: Any, step: Step, *tensors: Tensor) -> tuple[Any, Any]:
        stacked = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, axes[2:], strict=True)
        ]
        *outputs, _ = Unrolled.apply(cell, step, *stacked)
        return (*outputs, None), (*[0] * len(outputs), None)


def _product(left: Tensor, right: Tensor, onto: Tensor | None) -> Tensor:
    if onto is None:
        return torch.bmm(left, right, out=left.new_empty(*left.shape[:2], right.shape[2]))
    return torch.baddbmm(onto, left, right, out=onto)


def _differentiable_backward(cell: Any, inputs: Tensors, d_outputs: tuple[Any, ...]) -> Tensors:
    """For second derivatives: autograd's own backward pass, over the plain steps."""

    def plain(*tensors: Tensor) -> Tensors:
        projected, weight, bias = _members(*tensors)
        state = (projected.new_zeros(len(weight), projected.shape[2], cell.hidden),) * cell.vectors
        outputs = []
        for x in projected.unbind(1):
            state = cell.update(x, state[0] @ weight.mT + bias, state)
            outputs.append(state[0])
        return *outputs, *state[1:]

    outputs, pull_back = torch.func.vjp(plain, *inputs)[:2]
    pairs = zip(outputs, d_outputs, strict=True)
    return pull_back(tuple(torch.zeros_like(y) if d_y is None else d_y.reshape(y.shape) for y, d_y in pairs))
