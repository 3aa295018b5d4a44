"""Changing files so that a kill or a full disk leaves the old version whole."""

import contextlib
import itertools
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO


def replace(path: Path, content: bytes | memoryview | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    # A sibling, since a rename is atomic only within one file system.
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_all(folder: Path, contents: Mapping[str, bytes | str]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        replace(folder / name, content)


def remove_drafts(folder: Path, name: str = "*") -> None:
    """Clears what a killed `replace` left. The caller must be these files' only writer."""
    for draft in folder.glob(f".{name}.*.tmp"):
        draft.unlink(missing_ok=True)


def set_aside(path: Path, why: str) -> Path:
    """Renames `path` to the first free NAME.WHY-1, NAME.WHY-2, ..."""
    candidates = (path.with_name(f"{path.name}.{why}-{number}") for number in itertools.count(1))
    return path.rename(next(candidate for candidate in candidates if not candidate.exists()))
