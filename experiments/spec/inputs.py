"""The user's files that a run depends on. They count by their content, wherever they lie."""

import functools
import hashlib
from pathlib import Path

from data import read_text
from data.text.corpus import corpus_files
from experiments.common.errors import refusing


def digest(path: Path, task: str = "") -> str:
    """Of a file, or of the files under a folder in their order. A corpus counts by its text, and others by bytes."""
    with refusing():
        each = [_digest(file, task == "text", _stamp(file)) for file in corpus_files(path)]
    return hashlib.sha256("".join(each).encode()).hexdigest()[:16]


def matches(path: Path, stored: str, task: str) -> bool:
    return stored == digest(path, task) or stored == digest(path)  # format 1 took a corpus by its bytes


def file_digest(path: Path) -> str:
    return _digest(path, False, _stamp(path))


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.lru_cache(maxsize=2**17)  # each cell of a sweep asks
def _digest(path: Path, is_text: bool, _stamp: tuple[int, ...]) -> str:
    if is_text:
        return hashlib.sha256(read_text(path).encode(errors="surrogatepass")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
