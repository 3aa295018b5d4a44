"""run.json: what a run is, how far it has come, and what it scored."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from experiments.spec.settings import CellSpec

FORMAT = 2


class PackRef(BaseModel):
    """The unfinished pack that a run is in."""

    file: str  # its checkpoint, beside its first member's folder
    seeds: list[int]
    keys: list[str] = []  # each member's cell and rate. In format 1, all had this run's
    rates: list[float] = []


class Result(BaseModel):
    """A run after some number of epochs. The objective's scores are extra fields: test_accuracy and so on."""

    model_config = ConfigDict(extra="allow", ser_json_inf_nan="constants")
    epochs: int  # for a run that stopped early, the one that it reached
    steps: int | None = None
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
    cell: CellSpec
    seed: int
    status: Literal["unfinished", "finished", "diverged", "failed"] = "unfinished"
    error: str | None = None
    epoch: int = 0  # whole epochs done
    step: int = 0
    stopped: bool = False  # early, by stop_at or a callback. Its last result then stands for every later count
    epoch_flops: int | None = None
    state_size: int | None = None
    asked: list[int] = []  # epoch counts that a command named
    pack: PackRef | None = None
    results: list[Result] = []
    provenance: list[dict[str, Any]] = []  # an entry for each start and resumption

    def result(self, epochs: int) -> Result | None:
        if self.stopped and self.results and epochs >= self.results[-1].epochs:
            return self.results[-1]
        return next((result for result in self.results if result.epochs == epochs), None)

    def add(self, results: Iterable[Result]) -> None:
        """A result, once recorded, is never replaced."""
        new = [result for result in results if all(result.epochs != old.epochs for old in self.results)]
        self.results = sorted([*self.results, *new], key=lambda result: result.epochs)

    def missing(self, epochs: Iterable[int]) -> list[int]:
        """The counts that have no result and could still get one."""
        return [e for e in epochs if not self.result(e) and (self.status != "diverged" or e <= self.epoch)]

    @property
    def first_precision(self) -> str | None:
        """What it began in, unless it has yet to save a step."""
        starts = [entry for entry in self.provenance if entry.get("step") == 0]
        return starts[-1].get("precision") if self.step and starts else None
