"""A corpus: a text file, or a folder of them."""

import warnings
from collections.abc import Iterator
from pathlib import Path

from data.reading import MAX_TEXT_BYTES, ReadingNote, check_size, read_text

MAX_FILES = 100_000


def corpus_files(path: Path) -> list[Path]:
    """The file, or all those under the folder that are not hidden, in order of their names."""
    if not path.is_dir():
        check_size(path, MAX_TEXT_BYTES)
        return [path]
    found, size = [], 0
    for file in _files_under(path):
        found.append(file)
        size += file.stat().st_size
        if len(found) > MAX_FILES:
            raise ValueError(f"{path} holds more than {MAX_FILES:,} files. Join them, or use some.")
        if size > MAX_TEXT_BYTES:
            raise ValueError(f"{path} is larger than the limit of {MAX_TEXT_BYTES // 10**6:,} MB. Use a part of it.")
    return found


def _files_under(folder: Path) -> Iterator[Path]:
    """Symbolic links are followed. What has several names counts once, under the first."""
    seen: set[Path] = set()
    pending = [(folder, folder.resolve())]  # each name, with where it really lies
    while pending:
        path, real = pending.pop()
        if real in seen:
            continue
        seen.add(real)
        if path.is_file():
            yield path
        elif path.is_dir():
            for child in sorted(path.iterdir(), key=lambda child: child.name, reverse=True):
                if child.name.startswith("."):
                    continue
                if not child.is_symlink():
                    pending.append((child, real / child.name))
                elif not child.exists():
                    warnings.warn(f"{child} is a link to nothing, so it was left out.", ReadingNote, stacklevel=1)
                elif not real.is_relative_to(child.resolve()):  # a link to a folder above itself is a loop
                    pending.append((child, child.resolve()))


def read_corpus(path: Path) -> str:
    """A file's text, or a folder's files one after another, each on a new line."""
    texts = [text for text in map(read_text, corpus_files(path)) if text and not text.isspace()]
    if not texts:
        raise ValueError(f"{path} is empty. Name a file or a folder that holds some text.")
    return "".join([*(text if text.endswith("\n") else f"{text}\n" for text in texts[:-1]), texts[-1]])
