"""Python's garbage collector, in a process that is ours alone."""

import atexit
import gc


def collect_rarely() -> None:
    """Saves a third of a process's start and end, spent walking through all that torch and Lightning define."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
