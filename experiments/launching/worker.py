"""A process of the local pool. It imports little until its signal handlers and environment are set."""

import multiprocessing
import os
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection

from experiments.common import signals
from experiments.common.errors import cause
from experiments.runs.jobs import Job
from experiments.spec.options import Options


@dataclass(frozen=True)
class Idle:
    signal: int


@dataclass(frozen=True)
class Crashed:
    cause: str
    details: str = ""


def _end_with_parent() -> None:
    """An orphan would keep its claim on a run, and block the next command."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _jobs(pipe: Connection) -> Iterator[Job]:
    while job := pipe.recv():
        yield job
        pipe.send(Idle(signals.received()))


def work(pipe: Connection, options: Options, threads: int, environment: dict[str, str]) -> None:
    signals.listen()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.update(environment)
    try:
        from experiments.launching import process
        from experiments.training.ranks import Ranks

        if options.ranks == 1:
            process.serve(_jobs(pipe), options, Ranks(), threads, pipe.send)
        else:
            with process.as_rank(options) as ranks:
                process.serve(_jobs(pipe), options, ranks, threads, pipe.send)
    except BaseException as error:
        try:
            pipe.send(Crashed(cause(error), "".join(traceback.format_exception(error))))
        finally:
            os._exit(1)
    process.end_now(0)
