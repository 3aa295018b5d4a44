"""Local workers. Each is one process, or the ranks of a DDP group, and takes one job after another."""

import contextlib
import multiprocessing
import os
import signal
import socket
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from experiments.common import signals
from experiments.common.events import Emit, Ended
from experiments.launching.worker import Crashed, Idle, work
from experiments.runs.jobs import Job, mark_failed
from experiments.spec.options import Options


class Worker:
    def __init__(self, options: Options, threads: int, gpus: list[str]) -> None:
        self.options, self.threads, self.gpus = options, threads, gpus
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
            process = context.Process(target=work, args=(theirs, self.options, self.threads, environment))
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
    waiting = deque(jobs)

    def refill(worker: Worker) -> None:
        worker.give(waiting.popleft() if waiting and not signals.received() else None)

    stopping = False
    try:
        for worker in workers:
            refill(worker)
        while pipes := {pipe: worker for worker in workers if worker.job for pipe in worker.processes}:
            ready = wait(list(pipes), timeout=0.2)
            if signals.received() and not stopping:
                stopping = True
                for worker in workers:
                    worker.ask_to_stop()
            # Followers first: when one dies, rank 0 can only say that a connection closed.
            for pipe, worker in reversed(pipes.items()):
                if pipe in ready and pipe in worker.processes:
                    _handle(worker, worker.receive(pipe), refill, emit)
    finally:
        for worker in workers:
            worker.end(0 if worker.job else 10)


def _handle(worker: Worker, message: object, refill: Callable[[Worker], None], emit: Emit) -> None:
    if isinstance(message, Idle):
        if message.signal:
            signals.note(message.signal)
        refill(worker)
    elif isinstance(message, Crashed):
        worker.end(0)
        if worker.job and not signals.received():
            mark_failed(worker.job, message.cause, message.details)
            emit(Ended(worker.job.title, [run.path for run in worker.job.runs], message.cause))
        refill(worker)
    else:
        emit(message)  # type: ignore[arg-type]
