"""A step's forward and backward passes, recorded once as a CUDA graph and replayed with no Python in between."""

import gc
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from data import Batch

WARM_UP = 2


def record(step: Callable[[], None]) -> Callable[[], None]:
    """Warms `step` up, which really runs it, and returns its replay."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    spare = generator.clone_state()
    graph = torch.cuda.CUDAGraph()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            for _ in range(WARM_UP):
                step()
            # A step that waits for the device cannot be captured. Finding that out now leaves less to clean up.
            torch.cuda.set_sync_debug_mode("error")
            step()
            torch.cuda.set_sync_debug_mode("default")
            with torch.cuda.graph(graph, stream=side):
                step()
    except Exception:
        generator.graphsafe_set_state(spare)  # a broken capture leaves the generator refusing eager draws
        raise
    finally:
        torch.cuda.set_sync_debug_mode("default")
        main.wait_stream(side)
    return graph.replay


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


class Replayed:
    """`step`, replayed on fixed buffers. It leaves the gradients in the same tensors each time."""

    def __init__(self, step: Callable[[Batch], Tensor], example: Batch, buffers: Sequence[Tensor]) -> None:
        """`buffers` are the model's, which warming up must not change."""
        self.batch = Batch(*(part.clone() for part in example))
        self.losses = torch.zeros(len(example.tokens), device=example.tokens.device)

        def fixed_step() -> None:
            self.losses.copy_(step(self.batch))

        before = [buffer.clone() for buffer in buffers]
        gc.collect()  # freeing an earlier graph in the middle of a capture would break it
        try:
            self.replay = record(fixed_step)
        finally:
            for buffer, value in zip(buffers, before, strict=True):
                buffer.copy_(value)

    def __call__(self, batch: Batch) -> Tensor:
        """The losses are overwritten by the next call."""
        for buffer, part in zip(self.batch, batch, strict=True):
            buffer.copy_(part)
        self.replay()
        return self.losses
