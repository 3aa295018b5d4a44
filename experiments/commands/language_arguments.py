"""The options that the commands for language models share."""

import argparse
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.commands.arguments import Parser, between, path
from experiments.common.errors import UserError, refusing

if TYPE_CHECKING:
    from generation import LanguageModel, Rule
    from generation.interfaces import Prompt

MAX_PROMPT_BYTES = 10**6


def _number(wanted: str, holds: Callable[[float], bool]) -> Callable[[str], float]:
    def number(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not holds(value):
            raise argparse.ArgumentTypeError(f"must be a number {wanted}, not {text}")
        return value

    return number


def add_model(parser: Parser, default: str | None = None) -> None:
    kinds = "a run's folder, a hub name such as openai-community/gpt2, or a folder of such files"
    parser.add_argument(
        "--model", required=not default, default=default, help=kinds + (f" (default: {default})" if default else "")
    )
    parser.add_device()
    parser.add_plugins()
    parser.add_trust_code()


def add_rule(parser: Parser) -> None:
    temperature, top_p = _number("from 0", lambda t: t >= 0), _number("above 0 and at most 1", lambda p: 0 < p <= 1)
    parser.add_argument("--temperature", metavar="T", type=temperature, default=0.9, help="0 is greedy (default: 0.9)")
    parser.add_argument(
        "--top-p", metavar="P", type=top_p, default=0.95, help="the nucleus's mass; 1 keeps all (default: 0.95)"
    )
    parser.add_argument("--top-k", metavar="K", type=between(1, 10**9), help="keep the K likeliest (default: all)")


def add_seed(parser: Parser) -> None:
    parser.add_argument("--seed", type=between(0, 2**64 - 1), default=0, help="(default: 0)")


def add_prompt(parser: Parser) -> None:
    parser.add_text("--prompt", help="(default: none, so a text starts)")
    parser.add_argument("--prompt-file", metavar="FILE", type=path, help="the prompt, with any final line end")
    parser.add_argument("--chat", action="store_true", help="give the prompt as a message, in the model's own template")
    parser.add_text("--system", help="with --chat, a system message before it")


def prompt_of(args: argparse.Namespace) -> "Prompt":
    text = _prompt_text(args)
    if not args.chat:
        if args.system is not None:
            raise UserError("--system is part of a chat. Add --chat.")
        return text
    if not text.strip():
        raise UserError("--chat needs a message. Give --prompt or --prompt-file.")
    system = [] if args.system is None else [{"role": "system", "content": args.system}]
    return [*system, {"role": "user", "content": text}]


def _prompt_text(args: argparse.Namespace) -> str:
    if args.prompt_file is None:
        return args.prompt or ""
    if args.prompt is not None:
        raise UserError("give --prompt or --prompt-file, not both.")
    from data import read_text

    with refusing("--prompt-file "):
        return read_text(args.prompt_file, MAX_PROMPT_BYTES)


def check_out(args: argparse.Namespace, inputs: Iterable[Path | None]) -> None:
    from experiments.common.outputs import check_writable

    if args.out:
        check_writable(args.out, filter(None, inputs), args.force, "--out")


def rule_of(args: argparse.Namespace) -> "Rule":
    from generation import Rule

    return Rule(args.temperature, args.top_k, args.top_p)


def open_model(args: argparse.Namespace) -> "LanguageModel":
    from experiments.language.models import load_model
    from experiments.training.hardware import pick_device

    model = load_model(args.model, pick_device(args.device), args.plugins, trust_code=args.trust_code)
    if getattr(args, "chat", False) and not model.can_chat:
        raise UserError(f"--chat: {args.model} has no chat template. Leave it out, or name an instruction-tuned model.")
    return model
