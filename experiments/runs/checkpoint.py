"""The whole state of a run or a pack, as one file of tensors and plain values."""

import errno
import hashlib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from experiments.common import files
from experiments.common.errors import UserError
from experiments.runs.record import FORMAT


class Damaged(UserError):
    pass


@dataclass
class Member:
    """One seed's state. It holds the run's history too, so the other files can be rebuilt from it."""

    seed: int
    weights: dict[str, Tensor]  # the objective's state_dict
    moments: dict[str, dict[str, Tensor]] = field(default_factory=dict)  # AdamW's state, by parameter name
    losses: Tensor = field(default_factory=lambda: torch.zeros(0))  # by step
    metrics: list[dict[str, float]] = field(default_factory=list)  # by epoch
    results: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    diverged: int | None = None  # the step


@dataclass
class Checkpoint:
    key: str  # the cell's
    step: int
    members: list[Member]
    scaler: dict[str, Any] = field(default_factory=dict)  # fp16's loss scaler

    @property
    def epoch(self) -> int:
        """Epochs that are trained and evaluated. A signal can come between the two."""
        return max(len(member.metrics) for member in self.members)

    def falls_short(self, epochs: int) -> bool:
        """Whether a member that has not diverged has yet to finish so many epochs."""
        return any(member.diverged is None and len(member.metrics) < epochs for member in self.members)

    def of(self, member: Member) -> "Checkpoint":
        return Checkpoint(self.key, self.step, [member], self.scaler)

    def save(self, path: Path) -> None:
        with files.replacing(path) as file:
            try:
                torch.save({"format": FORMAT, **vars(self), "members": [vars(each) for each in self.members]}, file)
            except RuntimeError as error:  # torch hides a full disk behind its failure to finish the file
                raise error.__context__ or error from None

    @classmethod
    def load(cls, path: Path, key: str, seeds: list[int]) -> "Checkpoint":
        """Raises Damaged unless the file is whole, and belongs to these runs."""
        with path.open("rb") as file:
            try:
                if zipfile.ZipFile(file).testzip():  # torch.load ignores the checksums
                    raise ValueError("a checksum does not match")
                file.seek(0)
                state = torch.load(file, map_location="cpu", weights_only=True)
                loaded = cls(state["key"], state["step"], [Member(**own) for own in state["members"]], state["scaler"])
            except Exception as error:  # damage can surface as any error
                if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
                    raise  # but these are the machine's fault
                raise Damaged(f"{path} is damaged") from error
        if loaded.key != key or [member.seed for member in loaded.members] != seeds:
            raise Damaged(f"{path} belongs to another run")
        return loaded


def weights_sha256(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
