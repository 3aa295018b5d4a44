"""`decoylab scorecard`: what a layer can and cannot learn, among the known ones."""

from collections.abc import Sequence

from experiments.commands.train import split_flags
from experiments.common import signals
from experiments.common.errors import UserError
from experiments.common.terminal import say, say_table

HELP = """usage: decoylab scorecard [name=value ...]

Trains a mixer, a hybrid or a whole model on eight skills, at the same size and budget as the shipped models, and
shows its card among theirs. One model takes at most ten minutes on two cores. With no model, it shows theirs alone.

  model=A,B       what to score; also model.mixers=[A,B], and the settings of a model, a mixer or an optimiser
  plugins=DIR     the folder with your own
  skill=A,B       only these of: distance, recall, capacity, copying, filtering, memory, parity, permutations
  level=quick     or full: the published sizes, for a GPU
  seed=0          the first of the three seeds
  recheck=false   true does it all again with the next three seeds, to find unsteady verdicts

It also takes the settings of `decoylab train` that say where and how, such as out, workers and launcher.

example: decoylab scorecard model=mine plugins=my_layers"""


def main(words: Sequence[str]) -> int:
    if "-h" in words or "--help" in words:
        say(HELP)
        return 0
    overrides, show_config = split_flags(words)
    if show_config:
        raise UserError("scorecard has no --cfg. Use dry_run=true to see its plan.")
    with signals.listening(signals.WARNINGS):
        from experiments import api  # imports torch
        from experiments.commands.outcome import conclude
        from experiments.config.overrides import parse

        result = api.scored(parse(overrides))
    if result is None or isinstance(result, api.Outcome):
        return conclude(result)
    say()
    say_table(result.table.header, [[cell[0] for cell in row] for row in result.table.rows])
    for model, sentences in result.sentences.items():
        say("\n  ".join([f"\n{model}:", *sentences]))
    say(f"\nReport: {result.page}")
    return 0
