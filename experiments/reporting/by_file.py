"""A report's sections for runs on a user's file: one for each file, with every model side by side."""

import json
import re
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from experiments.common import scores
from experiments.reporting import file_figures, tables, views
from experiments.reporting.drawing import rendered
from experiments.reporting.figures import draw_curves
from experiments.reporting.results_file import FILE
from experiments.reporting.summary import Spread, leading_score
from experiments.reporting.tables import Table, markdown_text

Made = dict[str, str | bytes]
METHOD = "The median over seeds, with its 95% bootstrap interval where there are several."
UNITS = {
    "test_bits_per_byte": "Loss, in nats, and perplexity are per token, so only bits per byte compare tokenizers.",
    "test_accuracy": "Scores are in percent. Majority accuracy is that of always giving the commonest training label.",
}
CONFUSION = "Test texts by their true class (rows) and the class given (columns), summed over seeds."


def sections(frame: pd.DataFrame, made: Made) -> list[str]:
    """Of labelled results. Adds each section's files to `made`, and returns the parts of the page."""
    page = []
    for (task, digest), rows in frame.groupby(["task", "task.digest"]):
        file = rows["task.path"].dropna().min()
        suffix = re.sub(r"[^\w-]", "_", f"-{task}-{str(file).partition('.')[0][:40]}", flags=re.ASCII)
        if f"table{suffix}.md".lower() in map(str.lower, made):  # another file of that name
            suffix += re.sub(r"\W", "_", f"_{digest}")
        page += _section(f"{str(task).capitalize()}: {file}", suffix, rows.dropna(axis=1, how="all"), made)
    return page


def _section(title: str, suffix: str, frame: pd.DataFrame, made: Made) -> list[str]:
    def figure(name: str, drawn: Figure, caption: str) -> list[str]:
        made.update(rendered(drawn, name + suffix))
        return [f"![{caption.partition('.')[0]}]({name}{suffix}.png)", f"{caption} [PDF]({name}{suffix}.pdf)"]

    def table(name: str, content: Table, caption: str) -> list[str]:
        made[f"{name}{suffix}.md"] = f"**{markdown_text(title)}.** {markdown_text(caption)}\n\n{content.markdown()}"
        made[f"{name}{suffix}.tex"] = content.latex(f"{title}. {caption}")
        links = f"[Markdown]({name}{suffix}.md), [LaTeX]({name}{suffix}.tex)"
        return [content.markdown(), f"{markdown_text(caption)} {links}"]

    frame, shared = named(frame)
    score = leading_score(frame)
    page = [f"## {markdown_text(title)}"]
    if score in frame:  # unless every run diverged
        page += figure("figure", file_figures.draw_scores(frame, score, title), f"{scores.title(score)}.")
    page += table("table", score_table(frame, score), " ".join([METHOD, *_remarks(frame, score, shared)]))
    if matrices := confusions(frame):
        page += figure("confusion", file_figures.draw_confusions(matrices, title), "Confusion matrices.")
        page += table("confusion", confusion_table(matrices), CONFUSION)
    if len(contexts := views.by_length(frame, "loss")):
        caption = "Loss against context. Each point scores the same test tokens, after exactly so many others."
        page += figure("context", file_figures.draw_contexts(contexts, title), caption)
    if score in frame and len(stepped := frame[(frame["params"] > 0) & (frame["epochs"] > 1)]):
        page += figure("curves", draw_curves(stepped, title), f"{scores.title(score)} after each epoch.")
    if score in frame and (pairs := list(tables.differences(frame, score))):
        method = f"The differences in median {scores.phrase(score)}, with 95% bootstrap intervals over seeds"
        made[f"differences{suffix}.md"] = f"{method}.\n\n{Table.of(tables.DIFFERENCE, pairs).markdown()}"
        page.append(f"{method}: [differences{suffix}.md](differences{suffix}.md).")
    return page


def named(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Gives each cell and epoch count a `series` of the settings that tell it apart. Also returns those that all share.

    Unlike a variant, it spells a default out where the model's other rows depart from it, as order 5 among 1 to 7.
    """
    cells = frame.drop_duplicates(["cell", "epochs"])
    typed = cells["variant"].str.findall(r"(?:^| )([\w.]+)=").map(set)
    names = [name for name in sorted(set().union(*typed)) if name in frame and name not in FILE]
    shared = [name for name in names if cells[name].nunique(dropna=False) == 1]
    varying = [name for name in (*names, "protocol", "n") if cells[name].nunique(dropna=False) > 1]
    series = {}
    for model, own in cells.groupby("model"):
        told = set().union(*typed[own.index], ("protocol", "n"))
        keys = [name for name in varying if name in told]
        for name in ("size", "epochs", "cell"):
            if own.groupby(["model", *keys], dropna=False)[name].nunique().max() > 1:
                keys.append(name)
        for _, row in own.iterrows():
            words = (f"{key}={views.shown_value(row[key])}" for key in keys if pd.notna(row[key]))
            series[row["cell"], row["epochs"]] = " ".join([str(model).upper(), *words])
    frame = frame.assign(series=[series[key] for key in zip(frame["cell"], frame["epochs"], strict=True)])
    order = frame.assign(
        stepped=frame["params"] > 0,
        padded=frame["series"].str.replace(r"(?<==)\d+", lambda m: m[0].zfill(12), regex=True),
    ).sort_values(["stepped", "rank", "padded", "seed"])
    return frame.loc[order.index], [f"{name}={views.shown_value(cells[name].iloc[0])}" for name in shared]


def score_table(frame: pd.DataFrame, score: str) -> Table:
    columns = [name for name in (*scores.COMPARED[score], "chance") if name in frame]
    rows: list[list[Sequence[str]]] = []
    for series, own in frame.groupby("series", sort=False):
        params, epochs, diverged = own["params"].iloc[0], own["epochs"].iloc[0], (own["status"] == "diverged").sum()
        seeds = f"{len(own)} ({diverged} diverged)" if diverged else len(own)
        facts = [series, f"{params:,}" if params else "counts", epochs if params else "", seeds]
        cells = [_cell(Spread.of(own[name]), name) for name in columns]
        rows.append([*([str(fact)] for fact in facts), *cells])
    return Table(["Model", "Parameters", "Epochs", "Seeds", *map(scores.title, columns)], rows, len(rows))


def _cell(spread: Spread, score: str) -> list[str]:
    if score in ("chance", "test_majority_accuracy"):  # of the split, whatever the seed
        return tables.median_lines(spread, "accuracy")[:1]
    return tables.median_lines(spread, score)


def _remarks(frame: pd.DataFrame, score: str, shared: list[str]) -> list[str]:
    remarks = [UNITS[score]] if score in UNITS and score in frame else []
    if "test_bits_per_byte" in frame and "word" in set(frame.get("task.tokenizer", ())):
        remarks.append(
            "The word tokenizer does not pay for spacing or unknown words, so its bits per byte are too low."
        )
    if "test_loss" in frame and (frame["test_loss"] == float("inf")).any():
        remarks.append("An infinite loss means that the model gives the test text zero probability.")
    if cut := int(frame.filter(like="_cut_texts").sum(axis=1).max()):
        remarks.append(f"Up to {cut:,} of the texts were cut to fit the context.")
    return remarks + [f"Every run has {', '.join(shared)}."] * bool(shared)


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
        [series * (i == 0), label, *matrix.reindex(labels, columns=labels, fill_value=0).loc[label]]
        for series, matrix in matrices.items()
        for i, label in enumerate(labels)
    ]
    return Table.of(["Model", "True class", *labels], rows, len(labels))
