"""Two checks of the GPU's path that need no GPU."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def waits_for_the_device(operation, args):
    if operation is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on data
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return bool(WAITS & set(operation.tags))


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it records operations once and replays them on the same memory, with none of our Python."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if waits_for_the_device(operation, args):
            raise RuntimeError(f"{operation} depends on data")
        result = operation(*args, **kwargs or {})
        read = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(args, kwargs)}
        made = [tensor.untyped_storage().data_ptr() not in read for tensor in tensors_in(result)]
        reshapes_in_place = torch.Tag.inplace_view in operation.tags
        if (any(made) or operation._schema.is_mutable) and not reshapes_in_place:
            # Aliases, since autograd takes over a gradient only if nothing else holds it.
            held = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
            self.operations.append((operation, *held, made))
        return result

    def replay(self):
        for operation, args, kwargs, result, made in self.operations:
            again = tensors_in(operation(*args, **kwargs))
            for old, new, is_new in zip(tensors_in(result), again, made, strict=True):
                if is_new:
                    old.copy_(new)


class DeviceAudit(TorchDispatchMode):
    """For a step on the meta device: notes any wait for the device, and any CPU tensor that is not a scalar."""

    def __init__(self):
        super().__init__()
        self.operations, self.faults = 0, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations += 1
        if waits_for_the_device(operation, args):
            self.faults.append(f"{operation} waits")
        result = operation(*args, **kwargs or {})
        if any(tensor.is_cpu and tensor.ndim for tensor in tensors_in(args, kwargs, result)):
            self.faults.append(f"{operation} has a CPU tensor")
        return result


@contextlib.contextmanager
def without_vmap_fallback():
    """Which would run an operation once for each member."""
    torch._C._functorch._set_vmap_fallback_enabled(False)
    try:
        yield
    finally:
        torch._C._functorch._set_vmap_fallback_enabled(True)
