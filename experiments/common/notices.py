"""Python's warnings as one plain line, once each. The libraries' are hidden: users can act on none of them."""

import contextlib
import inspect
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from experiments.common.provenance import PACKAGES
from experiments.common.terminal import warn

CHATTY_LOGGERS = ("lightning", "lightning.pytorch", "lightning.fabric", "torch._dynamo", "torch._inductor")


def _is_for_the_user(category: type[Warning]) -> bool:
    """By the code that raised it. A warning's own file name follows `stacklevel`, and may be the caller's."""
    if category.__module__.partition(".")[0] in PACKAGES:
        return True
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "warnings", "_py_warnings"):
        frame = frame.f_back
    if frame is None or issubclass(category, ResourceWarning):
        return False
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    is_installed = "-packages" in frame.f_code.co_filename
    return not (is_installed or package in PACKAGES or package in sys.stdlib_module_names)


class Relayed(UserWarning):
    """From a worker, which has already judged it."""


@contextlib.contextmanager
def plain_warnings(show: Callable[[str], None] = warn) -> Iterator[None]:
    if warnings.showwarning.__module__ == __name__:  # an outer one knows what has been shown
        yield
        return
    shown: set[str] = set()

    def show_once(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if str(message) not in shown and _is_for_the_user(category):
            shown.add(str(message))
            show(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = show_once
        yield


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hides Lightning's tips. Import it first, since that sets its loggers' levels."""
    earlier = {logger: logger.level for logger in map(logging.getLogger, CHATTY_LOGGERS)}
    try:
        for logger in earlier:
            logger.setLevel(logging.ERROR)
        yield
    finally:
        for logger, level in earlier.items():
            logger.setLevel(level)
