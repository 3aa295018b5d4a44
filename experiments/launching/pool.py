"""Local workers. Each is one process, or the ranks of a DDP group, and takes one job after another."""

import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import types
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from experiments.common import signals
from experiments.common.errors import UserError
from experiments.common.events import Emit, Ended, Note
from experiments.launching.worker import Crashed, Idle, Unfit, work
from experiments.runs.jobs import Job, mark_failed
from experiments.spec.options import Options


@contextlib.contextmanager
def _without_main() -> Iterator[None]:
    """A new process would run the caller's script again, which seldom guards against that."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class Worker:
    def __init__(self, options: Options, threads: int, gpus: list[str], given: bytes) -> None:
        self.options, self.threads, self.gpus, self.given = options, threads, gpus, given
        self.processes: dict[Connection, BaseProcess] = {}  # rank 0 comes first
        self.job: Job | None = None

    def give(self, job: Job | None) -> None:
        """None lets the processes end."""
        self.job = job
        if job and not self.processes:
            self._start()
        if self.processes:
            with contextlib.suppress(OSError):  # its death shows at the next read
                next(iter(self.processes)).send(job)

    def _start(self) -> None:
        context, world = multiprocessing.get_context("spawn"), self.options.ranks
        shared = {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}
        if world > 1:
            with socket.create_server(("127.0.0.1", 0)) as free:
                shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
            shared |= {"WORLD_SIZE": str(world), "LOCAL_WORLD_SIZE": str(world)}
        for rank in map(str, range(world)):
            ours, theirs = context.Pipe()
            environment = shared | {"RANK": rank, "LOCAL_RANK": rank} if world > 1 else shared
            process = context.Process(target=work, args=(theirs, self.options, self.threads, environment, self.given))
            with _without_main():
                process.start()
            theirs.close()
            self.processes[ours] = process

    def receive(self, pipe: Connection) -> object:
        try:
            return pipe.recv()
        except (EOFError, OSError):
            self.processes[pipe].join(5)
            status = self.processes[pipe].exitcode or 0
            if status == -9:
                return Crashed("its process was killed, perhaps for lack of memory")
            return Crashed(f"its process ended with {signal.strsignal(-status) if status < 0 else f'status {status}'}")

    def ask_to_stop(self) -> None:
        for process in self.processes.values():
            process.terminate()

    def end(self, patience: float) -> None:
        for pipe, process in self.processes.items():
            process.join(patience)
            process.kill()
            process.join()
            pipe.close()
        self.processes.clear()


def gpu_shares(workers: int, devices: int, gpus: int) -> list[list[str]]:
    """Deals the visible GPUs out in turn."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    return [[visible[(i * devices + j) % gpus] for j in range(devices) if gpus] for i in range(workers)]


def run_pool(jobs: list[Job], workers: list[Worker], emit: Emit) -> None:
    waiting, fit, stopping = deque(jobs), list(workers), False

    def handle(worker: Worker, message: object) -> None:
        if not isinstance(message, Idle | Crashed | Unfit):
            emit(message)  # type: ignore[arg-type]
            return
        job, worker.job = worker.job, None
        if isinstance(message, Idle):
            if message.signal:
                signals.note(message.signal)
            return
        worker.end(0)
        if isinstance(message, Unfit):
            fit.remove(worker)
            waiting.extendleft([job] if job else [])
            if not fit:
                raise UserError(message.cause)
            emit(Note("a worker could not use its GPU, and leaves its runs to the others."))
        elif job and not signals.received():
            mark_failed(job, message.cause, message.details)
            emit(Ended(job.title, job.paths, message.cause))

    try:
        while True:
            for worker in fit:
                if waiting and not worker.job and not signals.received():
                    worker.give(waiting.popleft())
            pipes = {pipe: worker for worker in fit if worker.job for pipe in worker.processes}
            if not pipes:
                return
            ready = wait(list(pipes), timeout=0.2)
            if signals.received() and not stopping:
                stopping = True
                for worker in fit:
                    worker.ask_to_stop()
            # Followers first: when one dies, rank 0 can only say that a connection closed.
            for pipe, worker in reversed(pipes.items()):
                if pipe in ready and pipe in worker.processes:
                    handle(worker, worker.receive(pipe))
    finally:
        patience = {worker: 0 if worker.job else 10 for worker in workers}
        for worker in workers:
            worker.give(None)
        for worker in workers:
            worker.end(patience[worker])
