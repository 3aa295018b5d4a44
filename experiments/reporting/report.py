"""A report's folder: results.csv, tables, figures, and the page that ties them together."""

import io
import os
import re
import warnings
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from experiments import files
from experiments.reporting import figures, paper, tables
from experiments.reporting.results_file import csv_text
from experiments.reporting.summary import labelled, sections, size_title
from experiments.reporting.tables import markdown_text
from experiments.terminal import counted, spans

NUMBERS = {("addition", "full"): "1", ("addition", "half"): "2"}  # as in the paper
PAGE = "report.md"
MADE = re.compile(r"\]\(((?:table|figure|curves|comparison)[\w-]*\.(?:md|tex|png|pdf))\)")


def write_report(results: pd.DataFrame, out: str | os.PathLike[str]) -> Path:
    """Returns the page's path."""
    folder = Path(out)
    frame = labelled(results)
    made: dict[str, str | bytes] = {"results.csv": csv_text(results)}
    page = ["# Results", _scope(frame)]
    for task, size, rows in sections(frame):
        page += _section(task, size, rows, made)
    page += _comparison(frame, made)
    page += _doubts(frame, results.attrs.get("warnings", []))
    made[PAGE] = "\n\n".join(part.rstrip() for part in page) + "\n"

    folder.mkdir(parents=True, exist_ok=True)
    earlier = MADE.findall((folder / PAGE).read_text(errors="replace")) if (folder / PAGE).is_file() else []
    for name, content in made.items():
        files.replace(folder / name, content)
    for name in set(earlier) - set(made):  # an earlier report's, which would pass for this one's
        (folder / name).unlink(missing_ok=True)
    return folder / PAGE


def _scope(frame: pd.DataFrame) -> str:
    seeds = frame.groupby(["cell", "epochs"]).size()
    each = f"{seeds.min()} to {seeds.max()} seeds" if seeds.nunique() > 1 else counted(int(seeds.max()), "seed")
    runs = len(frame.drop_duplicates(["cell", "seed"]))
    lines = [
        f"{counted(runs, 'run')} in {counted(len(seeds), 'cell')}, with {each} each: [results.csv](results.csv).\n"
    ]
    for title, column in (("Hardware", "device"), ("Precision", "precision"), ("Code", "commit")):
        if values := sorted({str(value) for value in frame[column].dropna()} - {""}):
            lines.append(f"- {title}: {markdown_text(', '.join(values))}")
    return "\n".join(lines)


def _section(task: str, size: str, rows: pd.DataFrame, made: dict[str, str | bytes]) -> list[str]:
    number = NUMBERS.get((task, size))
    suffix = number or re.sub(r"[^\w-]", "_", f"-{task}-{size}")
    title = f"{task.capitalize()}: {size_title(size)}"
    heading = markdown_text(f"Table {number}. {title}" if number else title)
    table = tables.accuracy_table(rows)
    made[f"table{suffix}.md"] = f"**{heading}.** {tables.LEGEND}\n\n{table.markdown()}"
    made[f"table{suffix}.tex"] = table.latex(f"{title}. {tables.LEGEND}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that the font lacks, for one
        _add_figure(figures.draw_accuracy(rows), f"figure{suffix}", made)
        _add_figure(figures.draw_curves(rows), f"curves{suffix}", made)
    return [
        f"## {markdown_text(title)}",
        f"![Test accuracy against n](figure{suffix}.png)",
        f"{f'Figure {number}. ' if number else ''}Solid lines join the medians over seeds. [PDF](figure{suffix}.pdf)",
        table.markdown(),
        f"{f'Table {number}. ' if number else ''}{tables.LEGEND} "
        f"[Markdown](table{suffix}.md), [LaTeX](table{suffix}.tex)",
        f"![Learning curves](curves{suffix}.png)",
        f"Test accuracy after each epoch. [PDF](curves{suffix}.pdf)",
    ]


def _add_figure(figure: Figure, name: str, made: dict[str, str | bytes]) -> None:
    for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):  # undated, so that a rebuild is identical
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, dpi=200, metadata=metadata)
        made[f"{name}.{kind}"] = buffer.getvalue()


def _comparison(frame: pd.DataFrame, made: dict[str, str | bytes]) -> list[str]:
    table, held = tables.comparison_table(frame)
    if not table.rows:
        return []
    verdict = (
        f"In {held} of the {counted(len(table.rows), 'cell')} compared here, the paper's corrected test accuracy lies "
        f"within the range of our seeds, give or take a point. The paper has {len(paper.table())} cells, and few seeds "
        "make a narrow range."
    )
    made["comparison.md"] = f"# Against the paper\n\n{verdict}\n\n{table.markdown()}"
    credit = 'The paper is A.-T. Alexandru, "GPT-3 as a probability model" (2022).'
    return ["## Against the paper", f"{verdict} [Each cell](comparison.md)", credit]


def _doubts(frame: pd.DataFrame, problems: list[str]) -> list[str]:
    parts = []
    if len(diverged := frame[frame["status"] == "diverged"]):
        lines = [
            markdown_text(f"{series}, size {size}, n = {n}: seeds {spans(set(rows['seed']))} diverged")
            for (series, size, n), rows in diverged.groupby(["series", "size", "n"], sort=False)
        ]
        parts += ["## Diverged runs", "Their loss stopped being finite. They count as unsolved, and are in no median."]
        parts.append("\n".join(f"- {line}" for line in lines))
    if problems:
        parts += ["## Warnings", "\n".join(f"- {markdown_text(problem)}" for problem in problems)]
    return parts
