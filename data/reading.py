"""Users' files as text. Problems are ValueErrors that name the file, the cause and the fix."""

import warnings
from pathlib import Path

MAX_TEXT_BYTES = 10**9
GUESSED_ENCODINGS = {"sloppy-windows-1252": "Windows-1252", "macroman": "Mac Roman"}  # by ftfy's names


class ReadingNote(UserWarning):
    """Something that the user should know about how a file was read. It is one plain line."""


def check_size(path: Path, limit: int) -> None:
    if not path.exists():
        raise ValueError(f"{path} does not exist. Check its name.")
    if not path.is_file():
        raise ValueError(f"{path} is not a file. Name a file.")
    if path.stat().st_size > limit:
        raise ValueError(f"{path} is larger than the limit of {limit // 10**6:,} MB. Use a part of it.")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """With no byte-order mark, and with \\n for every line end. An encoding that was guessed gives a `ReadingNote`."""
    import ftfy  # slow to import

    check_size(path, limit)
    not_text = f"{path} is binary, or in an unknown encoding. Save it as plain text in UTF-8."
    try:
        text, encoding = ftfy.guess_bytes(path.read_bytes())
    except UnicodeDecodeError:
        raise ValueError(not_text) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{not_text} Line {line:,} holds a NUL character.")
    if guess := GUESSED_ENCODINGS.get(encoding):
        note = f"{path} is not valid UTF-8, so it was read as {guess}. If letters look wrong, save it as UTF-8."
        warnings.warn(note, ReadingNote, stacklevel=1)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
