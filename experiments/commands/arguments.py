"""The habits that the commands with flags share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from experiments.common.errors import UserError


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, example: str) -> None:
        super().__init__(
            f"decoylab {command}", description=description, epilog=f"example: decoylab {command} {example}"
        )
        self._texts: set[str] = set()

    def add_text(self, option: str, metavar: str = "TEXT", **settings: Any) -> None:
        """An option whose value is the next word, even if that looks like an option."""
        self._texts.add(option)
        self.add_argument(option, type=lambda text: text.removeprefix("\0"), metavar=metavar, **settings)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words, rest = [], iter(args)
        for word in rest:
            option, equals, value = word.partition("=")
            if option in self._texts and (text := value if equals else next(rest, None)) is not None:
                word = f"{option}=\0{text}"  # no command line holds this mark, and without it "--" would be dropped
            words.append(word)
        return super().parse_known_args(words, namespace)

    def add_out(self, default: str) -> None:
        self.add_argument("--out", type=_folder, default=default, help=f"the folder to write (default: {default})")

    def add_out_file(self, purpose: str, default: str | None = None) -> None:
        told = f"{purpose} (default: {default})" if default else purpose
        self.add_argument("--out", metavar="FILE", type=path, default=default, help=told)
        self.add_argument("--force", action="store_true", help="replace an output file that exists")

    def add_device(self) -> None:
        self.add_argument("--device", choices=("auto", "cpu", "gpu", "cuda"), default="auto", help="(default: auto)")

    def add_plugins(self) -> None:
        self.add_argument("--plugins", type=path, help="the plug-in folder, if it has moved since training")

    def add_trust_code(self) -> None:
        self.add_argument("--trust-code", action="store_true", help="allow the copy of a plug-in that a run keeps")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def path(text: str) -> Path:
    return Path(text).expanduser()


def _folder(text: str) -> Path:
    if path(text).exists() and not path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a file; name a folder")
    return path(text)


def between(low: int, high: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and len(text) < 30 and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high}, not {text}")
        return int(text)

    return whole_number
