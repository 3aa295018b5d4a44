"""The share of the peak rate that each step takes."""

import math

from data import Task
from experiments.spec.settings import Settings

SHAPES = {
    "cosine": lambda progress: 0.5 + 0.5 * math.cos(math.pi * progress),
    "linear": lambda progress: 1 - progress,
    "constant": lambda progress: 1.0,
}


class Schedule:
    """A linear warm-up, then a fall to a floor. Both are measured in answer tokens seen."""

    def __init__(self, settings: Settings, task: Task) -> None:
        self.protocol, self.batch_size = settings.protocol, settings.batch_size
        self.examples, self.tail = task.splits["train"], task.tail
        self.steps = math.ceil(self.examples / self.batch_size)  # in an epoch

    def share(self, step: int) -> float:
        return self._by_tokens(step) * min(1.0, (step + 1) / max(1, self.protocol.warmup_steps))

    def _by_tokens(self, step: int) -> float:
        protocol = self.protocol
        epoch, index = divmod(step, self.steps)
        # This step's own tokens count, or the first rate would be 0.
        seen = self.tail * (epoch * self.examples + min((index + 1) * self.batch_size, self.examples))
        if seen < protocol.warmup_targets:
            return seen / protocol.warmup_targets
        span = max(1.0, self.tail * self.examples * protocol.cosine_epochs - protocol.warmup_targets)
        progress = min(1.0, (seen - protocol.warmup_targets) / span)
        return max(protocol.floor, SHAPES[protocol.schedule](progress))
