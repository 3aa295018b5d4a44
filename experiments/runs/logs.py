"""A run's history for people: CSV files and TensorBoard events. All of it derives from the checkpoint."""

import csv
import io
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import hparams

from experiments.common import files
from experiments.runs.checkpoint import Member
from experiments.runs.folder import METRICS
from experiments.spec.settings import as_text

STEPS = "steps.csv"
EVENTS = "events.out.tfevents."


def write_metrics(folder: Path, member: Member) -> None:
    if member.metrics:
        text = io.StringIO()
        columns = dict.fromkeys(name for row in member.metrics for name in row)
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: f"{value:.7g}" for name, value in row.items()} for row in member.metrics)
        files.replace(folder / METRICS, text.getvalue())


def write_steps(folder: Path, member: Member, shares: Sequence[float]) -> None:
    rows = enumerate(zip(shares, member.losses.tolist(), strict=False), 1)
    lines = (f"{step},{member.lr * share:.4g},{loss:.5g}\n" for step, (share, loss) in rows)
    files.replace(folder / STEPS, "step,lr,loss\n" + "".join(lines))


def remove_events(folder: Path) -> None:
    for path in folder.glob(f"{EVENTS}*"):
        path.unlink()


class EventFile:
    """Written in the caller's thread: a SummaryWriter's own thread would hide a full disk, and a pack needs twenty."""

    def __init__(self, folder: Path, settings: Mapping[str, Any], history: Iterable[Mapping[str, float]]) -> None:
        """Starts afresh from `history`, so that epochs repeated after a kill appear once."""
        remove_events(folder)
        self.path = folder / f"{EVENTS}{int(time.time())}.{uuid.uuid4().hex[:8]}"
        values = {name: v if isinstance(v, int | float | str) else as_text(v) for name, v in settings.items()}
        summaries = hparams(values, {"test/accuracy": 0, "test/loss": 0})
        self._write([Event(file_version="brain.Event:2"), *(Event(summary=summary) for summary in summaries)])
        self.add(history)

    def add(self, rows: Iterable[Mapping[str, float]]) -> None:
        self._write(Event(step=int(row["step"]), summary=Summary(value=_scalars(row))) for row in rows)

    def _write(self, events: Iterable[Any]) -> None:
        with self.path.open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())


def _scalars(row: Mapping[str, float]) -> list[Any]:
    return [Summary.Value(tag=k.replace("_", "/", 1), simple_value=v) for k, v in row.items() if k != "step"]
