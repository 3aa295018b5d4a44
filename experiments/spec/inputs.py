"""The user's files that a run depends on. They count by their content, wherever they lie."""

import functools
import hashlib
from pathlib import Path

from data.text.corpus import corpus_files
from experiments.common.errors import refusing


def digest(path: Path) -> str:
    """Of a file, or of the files under a folder in their order."""
    with refusing():
        files = corpus_files(path)
    return hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    status = path.stat()
    return _file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=2**17)  # each cell of a sweep asks
def _file_digest(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
