"""`decoylab train`, which is also `python train.py`."""

from collections.abc import Sequence

import yaml

from experiments.commands import train_help
from experiments.common import signals
from experiments.common.errors import UserError, nearest
from experiments.common.terminal import say

FLAGS = ("-m", "--multirun", "--resolve", "-c", "--cfg", "-h", "--help")


def main(words: Sequence[str]) -> int:
    if "-h" in words or "--help" in words:
        train_help.show(words)
        return 0
    overrides, show_config = split_flags(words)
    with signals.listening(signals.WARNINGS):
        from experiments import api  # imports torch
        from experiments.commands.outcome import conclude
        from experiments.config.overrides import parse
        from experiments.config.plan import make_plan

        if not show_config:
            return conclude(api.carry_out(parse(overrides)))
        plan = make_plan(overrides)
    options = plan.options.model_dump(mode="json")
    for i, job in enumerate(plan.jobs):
        settings = job.cell.settings.model_dump()
        wanted = {"epochs": job.epochs[-1], "seed": job.seeds[0], "seeds": len(job.seeds)}
        tags = settings.pop("tags")
        say(yaml.safe_dump(settings | wanted | tags | options, sort_keys=False, explicit_start=i > 0).rstrip())
    return 0


def split_flags(words: Sequence[str]) -> tuple[list[str], bool]:
    """The overrides, and whether --cfg was given. -m is accepted, but a sweep does not need it."""
    overrides, show_config = [], False
    rest = iter(words)
    for word in rest:
        flag, _, value = word.partition("=")
        if flag in ("-c", "--cfg"):
            if (value or next(rest, None)) != "job":
                raise UserError("--cfg takes one value: --cfg job")
            show_config = True
        elif not word.startswith("-"):
            overrides.append(word)
        elif word not in FLAGS:
            hint = f"Settings take no dashes: {flag.lstrip('-').replace('-', '_')}={value or 'VALUE'}"
            close = nearest(word, FLAGS)
            raise UserError(f"{word} is not a flag. {close if close.startswith('Did') else hint}")
    return overrides, show_config
