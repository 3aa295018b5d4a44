"""A report's folder: results.csv, tables, figures, and the page that ties them together."""

import os
import re
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from experiments.common import files, scores
from experiments.common.terminal import counted, spans
from experiments.reporting import by_file, figures, paper, tables, views
from experiments.reporting.drawing import rendered
from experiments.reporting.results_file import csv_text
from experiments.reporting.summary import labelled, leading_score, section_title, sections
from experiments.reporting.tables import markdown_text

NUMBERS = {("addition", "full"): "1", ("addition", "half"): "2"}  # as in the paper
PAGE = "report.md"
MADE = re.compile(r"\]\(((?:table|figure|curves|comparison|differences|confusion|context)[\w-]*\.(?:md|tex|png|pdf))\)")


def write_report(
    results: pd.DataFrame, out: str | os.PathLike[str], x: str | None = None, legend: str | None = None
) -> Path:
    """Returns the page's path. `x` or `legend` adds a `setting_figure`."""
    folder = Path(out)
    frame = labelled(results)
    made: dict[str, str | bytes] = {"results.csv": csv_text(results)}
    page = ["# Results", _scope(frame)]
    if x or legend:
        x, legend = x or "n", legend or "model"
        figure = views.setting_figure(results, x, legend)
        score = leading_score(frame.dropna(subset=views.ALIASES.get(x, x)))
        page += _view(f"{scores.title(score)} against {x}", figure, f"by-{x}", made)
    on_file = frame.reindex(columns=["task.digest"])["task.digest"].notna()
    for task, size, rows in sections(frame[~on_file]):
        page += _section(task, size, rows, made)
    if on_file.any():
        page += by_file.sections(frame[on_file], made)
    if len(lengths := views.by_length(results)):
        page += _view(
            "Test accuracy at each length of a mix", views.setting_figure(lengths, "tested_n"), "lengths", made
        )
    page += _differences(frame[~on_file], made)
    page += _comparison(frame, made)
    page += _doubts(frame, results.attrs.get("warnings", []))
    made[PAGE] = "\n\n".join(part.rstrip() for part in page) + "\n"

    earlier = MADE.findall((folder / PAGE).read_text(errors="replace")) if (folder / PAGE).is_file() else []
    files.write_all(folder, made)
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
    title = section_title(rows)
    heading = markdown_text(f"Table {number}. {title}" if number else title)
    table = tables.accuracy_table(rows)
    made[f"table{suffix}.md"] = f"**{heading}.** {tables.LEGEND}\n\n{table.markdown()}"
    made[f"table{suffix}.tex"] = table.latex(f"{title}. {tables.LEGEND}")
    made |= rendered(figures.draw_accuracy(rows), f"figure{suffix}")
    made |= rendered(figures.draw_curves(rows), f"curves{suffix}")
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


def _view(heading: str, figure: Figure, name: str, made: dict[str, str | bytes]) -> list[str]:
    name = re.sub(r"[^\w-]", "_", f"figure-{name}")
    made |= rendered(figure, name)
    heading = markdown_text(heading)
    return [f"## {heading}", f"![{heading}]({name}.png)", f"Solid lines join the medians. [PDF]({name}.pdf)"]


def _differences(frame: pd.DataFrame, made: dict[str, str | bytes]) -> list[str]:
    table = tables.difference_table(frame)
    if not table.rows:
        return []
    method = "The differences in median test accuracy, in points, each with a 95% bootstrap interval over seeds"
    made["differences.md"] = f"# Differences\n\n{method}.\n\n{table.markdown()}"
    return ["## Differences", f"{method}: [differences.md](differences.md)."]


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
