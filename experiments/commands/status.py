"""List which runs are finished, running, queued, interrupted, diverged or failed."""

from collections import Counter
from collections.abc import Sequence

from experiments.commands.arguments import Parser, path
from experiments.common.errors import UserError
from experiments.common.terminal import say, say_table
from experiments.launching.status import survey


def main(words: Sequence[str]) -> int:
    parser = Parser("status", __doc__, "runs")
    parser.add_argument("runs", type=path, nargs="?", default="runs", help="the folder of runs (default: runs)")
    root = parser.parse_args(words).runs
    statuses = survey(root)
    if not statuses:
        raise UserError(f"{root} holds no run. Name the folder that training wrote to.")
    rows = []
    for status in statuses:
        record, folder = status.record, status.run.path
        epochs = f"{record.epoch}/{max([record.epoch, *record.asked])}" if record else "-"
        details = f"{status.cause or ''}{f' (log: {status.log})' if status.log else ''}"
        rows.append((status.state, epochs, root / folder.relative_to(root.resolve()), details))
    say_table(("state", "epochs", "run", ""), rows)
    say("\n" + ", ".join(f"{count} {state}" for state, count in Counter(each.state for each in statuses).items()))
    return 0
