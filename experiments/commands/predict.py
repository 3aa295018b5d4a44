"""Show a trained model's answer to one problem."""

from collections.abc import Sequence

from experiments.commands.arguments import Parser, path
from experiments.common.errors import UserError
from experiments.common.terminal import say


def main(words: Sequence[str]) -> int:
    parser = Parser("predict", __doc__, "runs 63 7 21")
    parser.add_argument("run", type=path, help="a run's folder, or a folder that holds just one run")
    parser.add_argument(
        "numbers", nargs="+", help="the problem: for addition, the first operand, the decoys and the second"
    )
    parser.add_plugins()
    parser.add_trust_code()
    args = parser.parse_args(words)

    from experiments.runs.loading import load_run

    run = load_run(args.run, args.plugins, trust_code=args.trust_code)
    try:
        say(str(run.task.ask(run.model, " ".join(args.numbers).replace(",", " ").split())))
    except ValueError as error:
        raise UserError(str(error)) from None
    return 0
