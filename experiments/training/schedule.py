"""The learning rate at each step."""

import math

from data import Task
from experiments.spec.settings import Settings


class Schedule:
    """A linear warm-up, then a cosine down to a floor. Both are measured in answer tokens seen."""

    def __init__(self, settings: Settings, task: Task) -> None:
        self.settings, self.examples, self.tail = settings, task.splits["train"], task.tail
        self.steps = math.ceil(self.examples / settings.batch_size)  # in an epoch

    def rate(self, step: int) -> float:
        return self._by_tokens(step) * min(1.0, (step + 1) / max(1, self.settings.protocol.warmup_steps))

    def _by_tokens(self, step: int) -> float:
        protocol = self.settings.protocol
        epoch, index = divmod(step, self.steps)
        # This step's own tokens count, or the first rate would be 0.
        seen = self.tail * (epoch * self.examples + min((index + 1) * self.settings.batch_size, self.examples))
        if seen < protocol.warmup_targets:
            return self.settings.lr * seen / protocol.warmup_targets
        span = max(1.0, self.tail * self.examples * protocol.cosine_epochs - protocol.warmup_targets)
        progress = min(1.0, (seen - protocol.warmup_targets) / span)
        return self.settings.lr * max(protocol.floor, 0.5 + 0.5 * math.cos(math.pi * progress))
