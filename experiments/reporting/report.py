"""A report's folder: results.csv, tables, figures, and the page that ties them together."""

import os
import re
from pathlib import Path

import pandas as pd

from experiments.common import files, scores
from experiments.common.terminal import counted, spans
from experiments.reporting import by_file, figures, paper, tables, tuning, views
from experiments.reporting.file_figures import draw_scores
from experiments.reporting.floors import floor_name, floor_of
from experiments.reporting.labels import digests, labelled, model_name
from experiments.reporting.page import Page, file_name, remarks, shared_settings
from experiments.reporting.results import merged
from experiments.reporting.results_file import csv_text
from experiments.reporting.styles import Palette
from experiments.reporting.summary import PAPER_TABLES, figure_title, has, section_title, sections
from experiments.reporting.tables import markdown_text

PAGE = "report.md"
MADE = re.compile(r"\]\(((?:table|figure|curves|comparison|differences|confusion|context|tuning)[\w-]*\.\w{2,3})\)")
MEDIANS = "Lines join the medians over seeds."


def write_report(
    results: pd.DataFrame,
    out: str | os.PathLike[str],
    x: str | None = None,
    legend: str | None = None,
    score: views.Scores = None,
) -> Path:
    """Returns the page's path. `x`, `legend` or several scores add a `setting_figure`. One score leads throughout."""
    folder, warnings = Path(out), list(results.attrs.get("warnings", []))
    results = merged([results], warnings)
    frame, page = labelled(results), Page()
    palette, on_file = Palette(frame), digests(frame) != ""
    page.files["results.csv"] = csv_text(results)
    page.parts += ["# Results", _scope(frame)]
    names = views.score_names(frame, score)
    chosen = names[0] if len(names) == 1 else None
    if x or legend or len(names) > 1:
        _view(page, frame, palette, x or "n", legend or "model", names)
    for task, size, rows in sections(frame[~on_file]):
        suffix = PAPER_TABLES.get((task, size), file_name(f"-{task}-{size}"))
        _section(page, rows, palette, chosen if chosen and has(rows, chosen) else "test_accuracy", suffix)
    by_file.add_sections(page, frame[on_file], palette, chosen)
    if len(lengths := views.by_length(frame)):
        shows = "Test accuracy at each length of a mix"
        page.heading(shows)
        page.figure("figure-lengths", views.draw_setting(lengths, palette, "tested_n"), shows, MEDIANS)
    _tuning(page, frame, palette)
    _differences(page, frame[~on_file], chosen or "test_accuracy")
    _comparison(page, frame)
    _doubts(page, frame, warnings)
    made = page.files | {PAGE: page.text()}
    trials = {"tuning.csv"} if _holds_trials(folder / "tuning.csv") else set()

    earlier = MADE.findall((folder / PAGE).read_text(errors="replace")) if (folder / PAGE).is_file() else []
    files.write_all(folder, {name: content for name, content in made.items() if name not in trials})
    for name in set(earlier) - set(made) - trials:  # an earlier report's, which would pass for this one's
        (folder / name).unlink(missing_ok=True)
    return folder / PAGE


def _holds_trials(path: Path) -> bool:
    """`tune` leaves every run of its grid under the name that the tuning figure's numbers would take."""
    return path.is_file() and not path.read_bytes().startswith(b"panel,series,")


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


def _view(page: Page, frame: pd.DataFrame, palette: Palette, x: str, legend: str, score: views.Scores) -> None:
    figure = views.draw_setting(frame, palette, x, legend, score)
    rows, names = views.scored(frame, x, score)
    shows = f"{' and '.join([scores.title(names[0]), *map(scores.phrase, names[1:])])} against {x}"
    caption = remarks(rows, names[-1])
    if left_out := [model_name(model) for model in frame["model"].unique() if model not in set(rows["model"])]:
        caption.append(f"Left out, for want of these values: {', '.join(left_out)}.")
    page.heading(shows)
    page.figure(file_name(f"figure-by-{x}"), figure, shows, MEDIANS)
    table = views.setting_table(frame, x, legend, score)
    page.table(file_name(f"table-by-{x}"), table, shows, " ".join([tables.METHOD, *caption]))


def _section(page: Page, rows: pd.DataFrame, palette: Palette, score: str, suffix: str) -> None:
    title, is_papers = section_title(rows), tables.is_papers(rows)
    page.heading(title)
    shows = scores.title(score)
    if rows["n"].nunique() > 1 or "_paper" in figures.with_paper(rows):
        figure, shows, caption = figures.draw_accuracy(rows, palette, score), f"{shows} against n", MEDIANS
    else:
        last = rows[rows["epochs"] == rows.groupby("series")["epochs"].transform("max")]
        epochs = last["epochs"].unique()
        length = counted(epochs[0], "epoch") if len(epochs) == 1 else f"{spans(epochs)} epochs"
        heading = figure_title(f"{title}\nTrained at n = {rows['n'].iloc[0]} for {length}", rows)
        figure, caption = draw_scores(last, score, heading, palette), f"{shows} at the end of training."
    page.figure(f"figure{suffix}", figure, shows, f"Figure {suffix}. {caption}" if is_papers else caption)
    legend = [tables.LEGEND, *remarks(rows, score)]
    if is_papers and len(floor := floor_of(rows, "test_accuracy").dropna()):  # their layout has no row for it
        ends = dict.fromkeys(f"{value:.1%}" for value in (floor.min(), floor.max()))
        legend.insert(1, f"{floor_name(rows, 'test_accuracy').capitalize()}: {' to '.join(ends)}.")
    number = f"Table {suffix}. " if is_papers else ""
    page.table(f"table{suffix}", tables.accuracy_table(rows, score), title, " ".join(legend), number)
    page.figure(f"curves{suffix}", figures.draw_curves(rows, palette), "Learning curves", figures.curves_caption(rows))


def _tuning(page: Page, frame: pd.DataFrame, palette: Palette) -> None:
    if (frame["tuned"] == "").all():
        return
    page.heading("Tuning")
    if ((frame["tuned"] != "") & (frame["tuning"] != "")).any():
        caption = "The validation score at each rate of the grid, over seeds that no table uses."
        page.figure("tuning", tuning.draw_tuning(frame, palette), "Tuning", caption)
    caption = "Each was chosen on validation data."
    if (frame["tuned"] == "edge").any():
        caption += " Where one lies at the grid's edge, tune again with a wider grid."
    page.table("table-tuning", tuning.rate_table(frame), "Tuned rates", caption)


def _differences(page: Page, frame: pd.DataFrame, score: str) -> None:
    table = tables.difference_table(frame, score)
    if table.rows:
        what = scores.phrase(score) + (", in points" if scores.is_share(score) else "")
        method = f"The differences in median {what}, each with a 95% bootstrap interval over seeds"
        page.files["differences.md"] = f"# Differences\n\n{method}.\n\n{table.markdown()}"
        page.parts += ["## Differences", f"{method}: [differences.md](differences.md)."]


def _comparison(page: Page, frame: pd.DataFrame) -> None:
    table, held = tables.comparison_table(frame)
    if not table.rows:
        return
    verdict = (
        f"In {held} of the {counted(len(table.rows), 'cell')} compared here, the paper's corrected test accuracy lies "
        f"within the range of our seeds, give or take a point. The paper has {len(paper.table())} cells, and few seeds "
        "make a narrow range."
    )
    caption = " ".join([verdict, *map(markdown_text, shared_settings(frame[frame["task"] == "addition"]))])
    page.files["comparison.md"] = f"# Against the paper\n\n{caption}\n\n{table.markdown()}"
    credit = 'The paper is A.-T. Alexandru, "GPT-3 as a probability model" (2022).'
    page.parts += ["## Against the paper", f"{verdict} [Each cell](comparison.md)", credit]


def _doubts(page: Page, frame: pd.DataFrame, problems: list[str]) -> None:
    parts = page.parts
    if len(diverged := frame[frame["status"] == "diverged"]):
        lines = [
            markdown_text(f"{series}, size {size}, n = {n}: seeds {spans(set(rows['seed']))} diverged")
            for (series, size, n), rows in diverged.groupby(["series", "size", "n"], sort=False)
        ]
        parts += ["## Diverged runs", "Their loss stopped being finite. They count as unsolved, and are in no median."]
        parts.append("\n".join(f"- {line}" for line in lines))
    if problems:
        parts += ["## Warnings", "\n".join(f"- {markdown_text(problem)}" for problem in problems)]
