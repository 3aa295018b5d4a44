"""What `init=` decides about a cell: its model, its tokenizer and its longest context."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.common.errors import UserError
from experiments.language.sources import open_source
from experiments.spec.settings import Component, as_text

LARGE = 10_000_000  # parameters, from which on a protocol fine-tunes more gently
FREE = ("dropout",)  # no part of the architecture


@dataclass(frozen=True)
class Pretrained:
    name: str
    model: Component
    max_length: int
    context: int | None  # None for a model that has no limit
    params: int
    digest: str
    tokenizer: str  # its kind
    stored: dict[str, str]

    @classmethod
    def named(cls, name: str, plugins: Path | None) -> "Pretrained":
        source = open_source(name, plugins, "init=")
        model = source.load()
        if not (params := sum(parameter.numel() for parameter in model.parameters())):
            raise UserError(f"init={name}: a count model has no weights to go on training. Count both texts together.")
        limit, kind = getattr(model, "max_length", None), source.tokenizer.kind
        return cls(name, source.model, source.max_length, limit, params, source.digest(), kind, source.stored)

    @property
    def start(self) -> str:
        return "large" if self.params >= LARGE else "small"

    def settle(self, typed: Mapping[str, Any], task: Mapping[str, Any], n: Any) -> dict[str, Any]:
        """The values that it brings. `task` and `n` are the defaults."""
        if "tokenizer" not in task:
            raise UserError(f"init={self.name}: task={task['name']} has no text. Use task=text or task=classify.")
        brought = {f"model.{key}": value for key, value in self.model.arguments.items()}
        brought |= {"model": self.model.name, "task.tokenizer": self.tokenizer}
        for name in (brought.keys() | {"size", "task.vocabulary"}) & typed.keys():
            if typed[name] != brought.get(name) and name.removeprefix("model.") not in FREE:
                has = f"{name}={as_text(brought[name])}" if name in brought else f"its own {name.removeprefix('task.')}"
                raise UserError(
                    f"{name}={as_text(typed[name])} contradicts init={self.name}, which has {has}. Leave it out."
                )
        if self.context and isinstance(typed.get("n"), int) and typed["n"] > self.context:
            raise UserError(f"n={typed['n']} contradicts init={self.name}, which takes {self.context} tokens at most.")
        return brought | {"n": min(n, self.context or n)}
