"""Users' files as text. Problems are ValueErrors that name the file, the cause and the fix."""

import os
from pathlib import Path

import charset_normalizer

MAX_CORPUS_BYTES = 10**9
MAX_CORPUS_FILES = 100_000


def check_size(path: Path, limit: int) -> None:
    if not path.exists():
        raise ValueError(f"{path} does not exist. Check its name.")
    if not path.is_file():
        raise ValueError(f"{path} is not a file. Name a file.")
    if path.stat().st_size > limit:
        raise ValueError(f"{path} is larger than the limit of {limit // 10**6:,} MB. Use a part of it.")


def read_text(path: Path, limit: int = MAX_CORPUS_BYTES) -> str:
    """UTF-8, UTF-16 or Windows-1252, with no byte-order mark and with \\n for every line end."""
    check_size(path, limit)
    found = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if found is None or "\0" in str(found):
        raise ValueError(f"{path} is binary, or in an unknown encoding. Save it as plain text in UTF-8.")
    return str(found).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def corpus_files(path: Path) -> list[Path]:
    """The file, or all those under the folder that are not hidden, in order of their names."""
    if not path.is_dir():
        check_size(path, MAX_CORPUS_BYTES)
        return [path]
    found: list[Path] = []
    for folder, children, names in os.walk(path):
        children[:] = [name for name in children if name[0] != "."]
        found += [Path(folder, name) for name in names if name[0] != "." and Path(folder, name).is_file()]
        if len(found) > MAX_CORPUS_FILES:
            raise ValueError(f"{path} holds more than {MAX_CORPUS_FILES:,} files. Join them, or use some.")
    if sum(file.stat().st_size for file in found) > MAX_CORPUS_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_CORPUS_BYTES // 10**6:,} MB. Use a part of it.")
    return sorted(found, key=lambda file: file.parts)


def read_corpus(path: Path) -> str:
    """A file's text, or a folder's files one after another, each on a new line."""
    texts = [text for text in map(read_text, corpus_files(path)) if text and not text.isspace()]
    if not texts:
        raise ValueError(f"{path} is empty. Name a file or a folder that holds some text.")
    return "".join([*(text if text.endswith("\n") else f"{text}\n" for text in texts[:-1]), texts[-1]])
