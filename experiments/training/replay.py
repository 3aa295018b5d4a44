"""A training step recorded once as a CUDA graph, and replayed with no Python in between."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler

from data import Batch

Step = Callable[[Batch], Tensor]
WARM_UP = 3


@contextlib.contextmanager
def no_trace(state: Sequence[Tensor], scaler: GradScaler | None) -> Iterator[None]:
    """Undoes the steps taken inside. In place, since the graph holds these tensors' addresses."""
    before = [tensor.detach().clone() for tensor in state]
    scale = scaler.state_dict() if scaler else {}
    try:
        yield
    finally:
        with torch.no_grad():
            for tensor, value in zip(state, before, strict=True):
                tensor.copy_(value)
        if scaler:
            scaler.load_state_dict(scale)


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
    """`step`, replayed on fixed buffers. `state` is every tensor that it changes."""

    def __init__(self, step: Step, example: Batch, state: Sequence[Tensor], scaler: GradScaler | None) -> None:
        self.batch = Batch(*(part.clone() for part in example))
        self.losses = torch.zeros(len(example.tokens), device=example.tokens.device)

        def fixed_step() -> None:
            self.losses.copy_(step(self.batch))

        with no_trace(state, scaler):
            self.replay = record(fixed_step)

    def __call__(self, batch: Batch) -> Tensor:
        """The losses are overwritten by the next call."""
        for buffer, part in zip(self.batch, batch, strict=True):
            buffer.copy_(part)
        self.replay()
        return self.losses
