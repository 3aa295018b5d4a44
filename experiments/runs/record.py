"""run.json: what a run is, how far it has come, and what it scored."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from experiments.spec.settings import Cell

FORMAT = 1


class PackRef(BaseModel):
    """The unfinished pack that a run is in."""

    file: str  # its checkpoint, beside the run's folder
    seeds: list[int]


class Result(BaseModel):
    """A run after some number of epochs. The objective's scores are extra fields: test_accuracy and so on."""

    model_config = ConfigDict(extra="allow", ser_json_inf_nan="constants")
    epochs: int
    train_seconds: float
    device: str
    precision: str
    ranks: int
    weights_sha256: str
    commit: str

    @property
    def scores(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")  # unsmoothed counts can have an infinite loss
    format: int = FORMAT
    cell: Cell
    seed: int
    status: Literal["unfinished", "finished", "diverged", "failed"] = "unfinished"
    error: str | None = None
    epoch: int = 0  # whole epochs done
    step: int = 0
    epoch_flops: int | None = None
    asked: list[int] = []  # epoch counts that a command named
    pack: PackRef | None = None
    results: list[Result] = []
    provenance: list[dict[str, Any]] = []  # an entry for each start and resumption

    def result(self, epochs: int) -> Result | None:
        return next((result for result in self.results if result.epochs == epochs), None)

    def add(self, results: Iterable[Result]) -> None:
        """A result, once recorded, is never replaced."""
        new = [result for result in results if not self.result(result.epochs)]
        self.results = sorted([*self.results, *new], key=lambda result: result.epochs)

    def missing(self, epochs: Iterable[int]) -> list[int]:
        """The counts that have no result and could still get one."""
        return [e for e in epochs if not self.result(e) and (self.status != "diverged" or e <= self.epoch)]
