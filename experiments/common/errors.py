"""Errors that are shown as one short message, with no traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UserError(Exception):
    """A problem that the user can mend. The message names the cause and the fix."""


class UnusableGPU(UserError):
    """The GPU is there, but this process cannot have it."""


@contextlib.contextmanager
def refusing(prefix: str = "") -> Iterator[None]:
    """The libraries below `experiments` word their refusals as ValueErrors."""
    try:
        yield
    except ValueError as error:
        raise UserError(f"{prefix}{str(error).removesuffix('.')}.") from error


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or all of them."""
    known = sorted(known)
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


def cause(error: BaseException) -> str:
    """Any exception as one line."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"
