"""Progress: bars on a terminal, and plain lines in a file or a notebook."""

import contextlib
import time
import warnings
from pathlib import Path
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Column

from experiments.common.events import Ended, Event, Note, Tick, Warned
from experiments.common.notices import Relayed
from experiments.common.terminal import harmless, say
from experiments.runs.jobs import Job

LINE_SECONDS = 10  # between plain lines about one run


class Display:
    """Call it with each event. It also remembers the failures."""

    def __init__(self, jobs: list[Job], later_cost: int = 0) -> None:
        self.waiting = {path for job in jobs for path in job.paths}
        self.total = len(self.waiting)
        self.costs = {path: max(1, job.cost // len(job.runs)) for job in jobs for path in job.paths}
        self.began, self.later_cost = time.monotonic(), later_cost
        self.failures: dict[Path, str] = {}
        self.notes: set[str] = set()
        self.bars: dict[str, TaskID] = {}
        self.lines: dict[str, tuple[float, int]] = {}  # when each title last had a line, and for which epoch
        self.firsts: dict[str, tuple[float, float]] = {}
        console = Console(highlight=False, markup=False, emoji=False)
        self.live = console.file.isatty() and not (console.is_dumb_terminal or console.is_jupyter)
        self.progress = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=40)),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[state]}", markup=False),
            TimeRemainingColumn(compact=True),
            console=console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=600,
            disable=not self.live,
        )
        self.overall = self.progress.add_task(
            "all runs", total=sum(self.costs.values()) + later_cost, state=f"0/{self.total}", visible=self.total > 1
        )

    def __enter__(self) -> "Display":
        if self.live:
            self.progress.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.live:
            with contextlib.suppress(OSError):  # the terminal has been closed
                self.progress.stop()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Tick):
            self._tick(event)
        elif isinstance(event, Ended):
            self._end(event)
        elif isinstance(event, Warned):
            warnings.warn(event.text, Relayed, stacklevel=1)
        elif isinstance(event, Note) and event.text not in self.notes:
            self.notes.add(event.text)
            say(f"note: {event.text}")

    def _tick(self, tick: Tick) -> None:
        state = f"epoch {int(tick.epoch)}/{tick.epochs}  loss {tick.loss:.3f}"
        if tick.test:
            state += f"  test {tick.test}"
        if self.live:
            if tick.title not in self.bars:
                self.bars[tick.title] = self.progress.add_task(
                    harmless(tick.title), completed=int(tick.epoch), state=""
                )
            self.progress.update(self.bars[tick.title], completed=tick.epoch, total=tick.epochs, state=state)
            return
        now = time.monotonic()
        began, first_epoch = self.firsts.setdefault(tick.title, (now, tick.epoch))
        when, epoch = self.lines.get(tick.title, (now - LINE_SECONDS, int(first_epoch)))
        is_due = now - when >= LINE_SECONDS or tick.epoch == tick.epochs
        if (int(tick.epoch) > epoch and is_due) or now - when >= 6 * LINE_SECONDS:
            self.lines[tick.title] = (now, int(tick.epoch))
            left = (now - began) * (tick.epochs - tick.epoch) / max(tick.epoch - first_epoch, 1e-9)
            say(f"{tick.title}: {state}  {_clock(left)} left")

    def _end(self, ended: Ended) -> None:
        if ended.title in self.bars:
            self.progress.remove_task(self.bars.pop(ended.title))
        is_news = bool(self.waiting & set(ended.runs))
        self.waiting -= set(ended.runs)
        done = self.total - len(self.waiting)
        ahead = sum(self.costs[path] for path in self.waiting) + self.later_cost
        whole = sum(self.costs.values()) + self.later_cost
        self.progress.update(self.overall, completed=whole - ahead, state=f"{done}/{self.total}")
        if ended.error:
            self.failures |= dict.fromkeys(ended.runs, ended.error)
        if self.total > 1 and is_news:
            left = (time.monotonic() - self.began) * ahead / (whole - ahead)
            outlook = f", about {_clock(left)} left in all" if ahead else ""
            say(f"[{done}/{self.total}] {ended.title}: {'not trained' if ended.error else 'ended'}{outlook}")


def _clock(seconds: float) -> str:
    return f"{seconds // 60:.0f}:{seconds % 60 // 1:02.0f}"
