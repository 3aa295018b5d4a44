"""Draw why a run succeeded or failed: gradients, probes, attention and errors."""

import dataclasses
import json
from collections.abc import Sequence

from experiments.commands.arguments import Parser, path
from experiments.common import files
from experiments.common.terminal import say


def main(words: Sequence[str]) -> int:
    parser = Parser("explain", __doc__, "runs --out explained")
    parser.add_argument("run", type=path, help="a run's folder, or a folder that holds just one run")
    parser.add_out("explained")
    parser.add_device()
    parser.add_plugins()
    args = parser.parse_args(words)

    from experiments.analysis import pictures
    from experiments.analysis.diagnostics import diagnose
    from experiments.reporting.drawing import rendered
    from experiments.runs.loading import load_run
    from experiments.training.hardware import pick_device

    run = load_run(args.run, args.plugins)
    found = diagnose(run, pick_device(args.device))
    title = f"{run.cell.title}, seed {run.settings.seed}, after {run.settings.epochs} epochs"
    made: dict[str, bytes | str] = {**rendered(pictures.overview(found, title), "overview")}
    if found.attention:
        made |= rendered(pictures.attention(found, title), "attention")
    made["diagnosis.json"] = json.dumps(dataclasses.asdict(found), default=lambda tensor: tensor.tolist())
    files.write_all(args.out, made)
    say(f"Wrote {', '.join(made)} in {args.out}")
    if not found.attention and (args.out / "attention.png").exists():
        say("attention.png there is another run's: this model has no attention.")
    return 0
