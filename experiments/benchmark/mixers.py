"""Each mixer's time and memory for a forward and backward pass, and two of them against transformers' layers."""

import functools
import pkgutil
import time
import weakref
from collections.abc import Sequence
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from experiments.common.terminal import say, say_table
from experiments.spec import catalog
from mingpt import mixing

BATCH, WIDTH, HEADS = 8, 128, 4
LENGTHS = (64, 640)
THEIR_CHUNKS = (32, 64, 128, 256)  # each is tried, and the fastest counts


def our_mixer(name: str, layer: int = 0) -> nn.Module:
    settings = dict(catalog.read(catalog.locate("mixer", name)))
    settings.pop("meta", None)
    factory = functools.partial(pkgutil.resolve_name(settings.pop("_target_")), **settings)
    return mixing.build(factory, WIDTH, heads=HEADS, max_length=max(LENGTHS), layer=layer)


def their_mamba2(width: int, chunk: int = 64) -> nn.Module:
    """transformers' layer, with the shapes of our defaults."""
    from transformers.models.mamba2 import modeling_mamba2 as theirs

    shapes: dict[str, Any] = {"num_heads": HEADS, "head_dim": 2 * width // HEADS, "state_size": 64, "n_groups": 1}
    return theirs.Mamba2Mixer(theirs.Mamba2Config(hidden_size=width, chunk_size=chunk, **shapes), 0)


def their_gated_deltanet(width: int) -> nn.Module:
    """Qwen3-Next's layer, with the shapes of our defaults. Its chunk is not a setting."""
    from transformers.models.qwen3_next import modeling_qwen3_next as theirs

    shapes: dict[str, Any] = {
        "linear_num_key_heads": HEADS,
        "linear_num_value_heads": HEADS,
        "linear_key_head_dim": width // HEADS,
        "linear_value_head_dim": 2 * width // HEADS,
    }
    return theirs.Qwen3NextGatedDeltaNet(theirs.Qwen3NextConfig(hidden_size=width, rms_norm_eps=1e-5, **shapes), 0)


class _Memory(TorchDispatchMode):
    """The most bytes that operations' results hold at once. A process's own peak would depend on its allocator."""

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0

    def _free(self, size: int) -> None:
        self.live -= size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def storages(values: Any) -> set[torch.UntypedStorage]:
            return {value.untyped_storage() for value in tree_leaves(values) if isinstance(value, Tensor)}

        result = func(*args, **(kwargs or {}))
        for storage in storages(result) - storages((args, kwargs)):
            self.live += storage.nbytes()
            weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.live)
        return result


def _pass(layer: nn.Module, x: Tensor) -> float:
    """Seconds for the output, and the gradients of the input and the parameters."""
    clock = time.process_time if x.is_cpu else time.perf_counter  # other programs barely move the processor's time
    start = clock()
    torch.autograd.grad(layer(x), [x, *layer.parameters()], x.detach())
    if x.is_cuda:
        torch.cuda.synchronize(x.device)
    return clock() - start


def _measure(layers: Sequence[nn.Module], length: int, device: torch.device, repeats: int) -> list[tuple[float, float]]:
    """Each layer's median milliseconds and peak megabytes. They take turns, so that a busy moment slows them all."""
    x, peaks = torch.randn(BATCH, length, WIDTH, device=device, requires_grad=True), []
    for layer in layers:
        with _Memory() as memory:  # also the warm-up
            _pass(layer.to(device), x)
        peaks.append(memory.peak / 1e6)
    turns = [[_pass(layer, x) for layer in layers] for _ in range(repeats)]
    return [(1e3 * median(seconds), peak) for seconds, peak in zip(zip(*turns, strict=True), peaks, strict=True)]


def _cells(*measured: tuple[float, float]) -> list[str]:
    return [f"{value:,.1f}" for pair in measured for value in pair]


def _race(device: torch.device, repeats: int) -> None:
    try:
        import transformers
    except ImportError:
        say('\nTo compare with transformers\' layers, run this in a clone: pip install ".[bench]"')
        return
    transformers.logging.set_verbosity_error()
    rivals = {
        "mamba2": [their_mamba2(WIDTH, chunk) for chunk in THEIR_CHUNKS],
        "gated_deltanet": [their_gated_deltanet(WIDTH)],
    }
    rows = []
    for name, layers in rivals.items():
        ours, *theirs = _measure([our_mixer(name), *layers], max(LENGTHS), device, repeats)
        rows.append([name, *_cells(min(theirs), ours), f"{min(theirs)[0] / ours[0]:.2f}"])
    say(f"\nAgainst transformers {transformers.__version__} at length {max(LENGTHS)}; its Mamba-2 at its best chunk.")
    say_table(("mixer", "their ms", "their MB", "our ms", "our MB", "times as fast"), rows)


def compare(device: torch.device, repeats: int) -> None:
    if device.type == "cpu":
        torch.set_num_threads(1)
    mixers = {name: our_mixer(name) for name in catalog.choices("mixer")}
    mixers["baseconv (long)"] = our_mixer("baseconv", layer=1)
    names = sorted(mixers)
    columns = [_measure([mixers[name] for name in names], length, device, repeats) for length in LENGTHS]
    say(f"One layer, forward and backward, in 32 bits: batch {BATCH}, width {WIDTH}, {HEADS} heads.")
    say(f"The median time of {repeats}, and the peak memory of its tensors.")
    header = ["mixer", *(f"{unit} at {length}" for length in LENGTHS for unit in ("ms", "MB"))]
    say_table(header, [[name, *_cells(*row)] for name, *row in zip(names, *columns, strict=True)])
    _race(device, repeats)
