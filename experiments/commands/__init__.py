"""The `decoylab` command. Each sub-command is a module with `main(words)`, imported only when it is called."""

import contextlib
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from experiments.common.collector import collect_rarely
from experiments.common.errors import UserError, cause, nearest
from experiments.common.notices import plain_warnings
from experiments.common.signals import Stopped
from experiments.common.terminal import complain, say

COMMANDS = {
    "train": "train one run or a sweep",
    "tune": "choose learning rates on validation data, then train",
    "scorecard": "find what a layer can and cannot learn, in ten minutes",
    "report": "write tables and figures from run folders",
    "status": "list what is finished, running, queued or failed",
    "predict": "show a trained model's answer",
    "evaluate": "test trained models at other lengths",
    "explain": "draw why a run succeeded or failed",
    "generate": "continue a prompt with a language model",
    "perplexity": "score a text with a language model",
    "next": "show the likeliest next tokens, and which each rule keeps",
    "neighbours": "list the nearest words in a model's embeddings",
    "items": "draft or screen questionnaire items",
    "classify": "label the texts of a sheet",
    "bench": "time training against stock Lightning, or mixers and sampling against transformers",
}


def _overview() -> None:
    say("usage: decoylab COMMAND [--help] ...\n")
    for name, purpose in COMMANDS.items():
        say(f"  {name:<12}{purpose}")
    say("\nexample: decoylab train model=gpt n=7")


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # the process is the command's own
        collect_rarely()
    command, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command in ("-h", "--help"):
            _overview()
            return 0
        if command not in COMMANDS:
            raise UserError(f"{command} is not a command. {nearest(command, COMMANDS)}")
        with plain_warnings():
            return importlib.import_module(f"{__name__}.{command}").main(words)
    except Stopped as stopped:
        return stopped.status
    except UserError as error:
        complain(str(error))
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        with contextlib.suppress(OSError):
            sys.stdout.close()
        return 141
    except OSError as error:
        complain(cause(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def train_main() -> int:
    collect_rarely()
    return main(["train", *sys.argv[1:]])
