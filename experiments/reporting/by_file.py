"""A report's sections for runs on a user's file: one for each file, with every model side by side."""

import json
from collections.abc import Sequence

import pandas as pd

from experiments.common import scores
from experiments.reporting import file_figures, tables, views
from experiments.reporting.figures import curves_caption, draw_curves
from experiments.reporting.floors import is_at_floor
from experiments.reporting.labels import digests, is_count_model
from experiments.reporting.page import Page, file_name, remarks
from experiments.reporting.styles import Palette
from experiments.reporting.summary import Spread, has, leading_score
from experiments.reporting.tables import Table

UNITS = {
    "test_bits_per_byte": "Loss, in nats, and perplexity are per token, so only bits per byte compare tokenizers.",
    "test_accuracy": "Scores are in percent. Majority accuracy is that of always giving the commonest training label.",
}
CONFUSION = "Test texts by their true class (rows) and the class given (columns), summed over seeds."
MISTAKES = "Each model's commonest mistakes on the test texts, summed over seeds. The figure's CSV has every count."
MAX_CLASSES = 20  # in a table of all the counts


def add_sections(page: Page, frame: pd.DataFrame, palette: Palette, chosen: str | None) -> None:
    """Of labelled results. The `chosen` score leads for each file that has it."""
    for (task, digest), rows in frame.groupby(["task", digests(frame)]):
        file = rows["task.path"].dropna().min()
        suffix = file_name(f"-{task}-{str(file).partition('.')[0][:40]}")
        if f"table{suffix}.md".lower() in map(str.lower, page.files):  # another file of that name
            suffix += file_name(f"_{digest}")
        score = chosen if chosen and has(rows, chosen) else leading_score(rows)
        _section(page, rows, palette, score, f"{str(task).capitalize()}: {file}", suffix)


def _section(page: Page, frame: pd.DataFrame, palette: Palette, score: str, title: str, suffix: str) -> None:
    shows = scores.title(score)
    page.heading(title)
    if has(frame, score):  # unless every run diverged
        page.figure(f"figure{suffix}", file_figures.draw_scores(frame, score, title, palette), shows, f"{shows}.")
    page.table(f"table{suffix}", score_table(frame, score), title, " ".join([tables.METHOD, *_remarks(frame, score)]))
    if matrices := confusions(frame):
        figure = file_figures.draw_confusions(matrices, title)
        page.figure(f"confusion{suffix}", figure, "Confusion matrices", "Confusion matrices.")
        is_small = max(map(len, matrices.values())) <= MAX_CLASSES
        table, caption = (confusion_table(matrices), CONFUSION) if is_small else (mistake_table(matrices), MISTAKES)
        page.table(f"confusion{suffix}", table, title, caption)
    if len(contexts := views.by_length(frame, "loss")):
        caption = "Loss against context. Each point scores the same test tokens, after exactly so many others."
        figure = file_figures.draw_contexts(contexts, title, palette)
        page.figure(f"context{suffix}", figure, "Loss against context", caption)
    if has(frame, score) and len(stepped := frame[~is_count_model(frame) & (frame["epochs"] > 1)]):
        page.figure(f"curves{suffix}", draw_curves(stepped, palette, title), "Learning curves", curves_caption(stepped))
    if pairs := list(tables.differences(frame, score)):
        method = f"The differences in median {scores.phrase(score)}, with 95% bootstrap intervals over seeds"
        page.files[f"differences{suffix}.md"] = f"{method}.\n\n{Table.of(tables.DIFFERENCE, pairs).markdown()}"
        page.parts.append(f"{method}: [differences{suffix}.md](differences{suffix}.md).")


def score_table(frame: pd.DataFrame, score: str) -> Table:
    wanted = dict.fromkeys((*scores.COMPARED[leading_score(frame)], score, "floor", "chance"))
    columns = [name for name in wanted if has(frame, name)]
    rows: list[list[Sequence[str]]] = []
    for series, own in frame.groupby("series", sort=False):
        others = {"diverged": (own["status"] == "diverged").sum(), "stopped early": own["max_epochs"].count()}
        seeds = " ".join([str(len(own)), *(f"({count} {what})" for what, count in others.items() if count)])
        size = ["counts", ""] if is_count_model(own).all() else [f"{own['params'].iloc[0]:,}", own["epochs"].iloc[0]]
        facts, cells = [series, *size, seeds], [_cell(own, name) for name in columns]
        rows.append([*([str(fact)] for fact in facts), *cells])
    return Table(["Model", "Parameters", "Epochs", "Seeds", *map(scores.title, columns)], rows, len(rows))


def _cell(rows: pd.DataFrame, score: str) -> list[str]:
    if not has(rows, score):
        return [tables.no_value(rows)]
    lines = tables.median_lines(Spread.of(rows[score]), score)
    if score in ("chance", "floor", "test_majority_accuracy"):  # of the split, whatever the seed
        return lines[:1]
    return [*lines, "(at floor)"] if score == "test_accuracy" and is_at_floor(rows) else lines


def _remarks(frame: pd.DataFrame, score: str) -> list[str]:
    found = [text for name, text in UNITS.items() if name == leading_score(frame) and has(frame, name)]
    if has(frame, "test_bits_per_byte") and "word" in set(frame.get("task.tokenizer", ())):
        found.append("The word tokenizer does not pay for spacing or unknown words, so its bits per byte are too low.")
    if (frame["test_loss"] == float("inf")).any():
        found.append("An infinite loss means that the model gives the test text zero probability.")
    if cut := int(frame.filter(like="_cut_texts").sum(axis=1).max()):
        found.append(f"Up to {cut:,} of the texts were cut to fit the context.")
    return found + remarks(frame, score)


def confusions(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each series, the counts by true and given class, summed over its seeds."""
    if "test_confusion" not in frame:
        return {}
    found = {}
    for series, own in frame.dropna(subset="test_confusion").groupby("series", sort=False):
        each = [pd.DataFrame(rows.values(), [*rows], [*rows]) for rows in map(json.loads, own["test_confusion"])]
        found[str(series)] = pd.concat(each).groupby(level=0, sort=False).sum().astype(int)
    return found


def confusion_table(matrices: dict[str, pd.DataFrame]) -> Table:
    labels = list(dict.fromkeys(label for matrix in matrices.values() for label in matrix))
    rows = [
        ["" if i else series, label, *matrix.reindex(labels, columns=labels, fill_value=0).loc[label]]
        for series, matrix in matrices.items()
        for i, label in enumerate(labels)
    ]
    return Table.of(["Model", "True class", *labels], rows, len(labels))


def mistake_table(matrices: dict[str, pd.DataFrame]) -> Table:
    counts = file_figures.confusion_counts(matrices).query("true != given")
    commonest = counts.sort_values("count", ascending=False, kind="stable").groupby("series").head(MAX_CLASSES)
    rows = [row for series in matrices for row in commonest[commonest["series"] == series].to_numpy()]
    return Table.of(["Model", "True class", "Class given", "Texts"], rows, MAX_CLASSES)
