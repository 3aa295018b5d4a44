"""Write results.csv, tables, figures and report.md from run folders, or from an earlier results.csv."""

from collections.abc import Sequence

from experiments.commands.arguments import Parser, path
from experiments.errors import UserError
from experiments.terminal import say, warn


def main(words: Sequence[str]) -> int:
    parser = Parser("report", __doc__, "runs --out report")
    parser.add_argument("runs", type=path, nargs="+", help="folders of runs, or results.csv files")
    parser.add_argument("--out", type=path, default="report", help="the folder to write (default: report)")
    args = parser.parse_args(words)
    if args.out.exists() and not args.out.is_dir():
        raise UserError(f"--out {args.out} is a file. Name a folder.")

    from experiments.reporting.report import write_report
    from experiments.reporting.results import load_results

    results = load_results(*args.runs)
    for warning in results.attrs["warnings"]:
        warn(warning)
    say(f"Report: {write_report(results, args.out)}")
    return 0
