"""Requests to stop. A handler only notes the signal; training looks between steps, and saves."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

# SLURM's warning before the time limit. Windows has neither.
WARNINGS = tuple(getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name))
STOPS = (signal.SIGTERM, signal.SIGINT, *WARNINGS)

_received: list[int] = []


def received() -> int:
    """The first signal's number, or 0."""
    return _received[0] if _received else 0


def note(number: int, _frame: FrameType | None = None) -> None:
    if number == signal.SIGINT and _frame and _received.count(number) > 1:
        raise KeyboardInterrupt  # the third Ctrl-C does not wait for the save
    _received.append(number)


def listen(numbers: tuple[int, ...] = STOPS) -> None:
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            signal.signal(number, note)


def release() -> None:
    """With nothing left to save, TERM and INT act at once again."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Puts the earlier handlers back afterwards, and forgets what was received."""
    earlier = {number: signal.getsignal(number) for number in STOPS}
    try:
        yield
    finally:
        _received.clear()
        for number, handler in earlier.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)
