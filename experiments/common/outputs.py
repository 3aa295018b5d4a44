"""Checks on a file to be written, made before any work is done."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from data.sheets.writing import SUFFIXES
from experiments.common.errors import UserError


def check_output(path: Path, inputs: Iterable[Path], force: bool, option: str = "--out") -> None:
    """That a sheet can be written to `path`, and that nothing is lost by it."""
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{option} {path}: end the file's name in {' or '.join(SUFFIXES)}.")
    check_writable(path, inputs, force, option)


def check_writable(path: Path, inputs: Iterable[Path], force: bool, option: str) -> None:
    """The same for a file of any kind."""
    if not path.parent.is_dir():
        raise UserError(f"{option} {path}: there is no folder {path.parent}. Create it, or name another.")
    if path.exists():
        if not path.is_file():
            raise UserError(f"{option} {path} is a folder or a device. Name a file.")
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise UserError(f"{option} {path} is an input, and an input is never replaced. Choose another name.")
        if not force:
            raise UserError(f"{option} {path} exists. Choose another name, or give --force to replace it.")
    try:
        if path.exists():
            os.close(os.open(path, os.O_WRONLY))  # on Windows, Excel locks what it has open
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp"):
            pass
    except OSError as error:
        raise UserError(
            f"{option} {path} cannot be written: {error.strerror}. Close it in other programs, or choose another name."
        ) from None
