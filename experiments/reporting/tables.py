"""Tables in the paper's arrangement, and the comparison with the paper, as Markdown and LaTeX."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from experiments.common.scores import is_share, scale
from experiments.common.terminal import harmless
from experiments.reporting.summary import Spread, published, sections

MARGIN = 0.01  # how far outside our seeds' range the paper's value may lie
MAX_PAIRED = 16
DIFFERENCE = ["A", "B", "Seeds", "A - B", "95% interval"]
LEGEND = (
    "Accuracy in percent: the median over seeds, its 95% bootstrap interval where there are several, "
    "and how many of the seeds reached 90%."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}"} | {c: f"\\{c}" for c in "&%$#_{}"}

# Inside a document this defines away to nothing, so the file compiles alone and can be \input.
_STANDALONE = r"""% Compiles alone. To \input it, load the packages booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\decoylabend{}\else
\documentclass{article}\usepackage{booktabs,graphicx}\def\decoylabend{\end{document}}\begin{document}\fi"""


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*|<>&$]|\](?=[(\[])|(?<!\w)_|_(?!\w))", r"\\\1", harmless(text).replace("\n", " "))


def latex_text(text: str) -> str:
    printable = re.sub(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]", "?", text)  # all that pdflatex is sure to have
    return "".join(_LATEX.get(character, character) for character in printable)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Sequence[str]]]  # a cell is its lines
    group: int = 2  # LaTeX leaves a space after so many rows

    @classmethod
    def of(cls, header: list[str], rows: Iterable[Sequence[object]], group: int = 2) -> "Table":
        """With one line in each cell."""
        return cls(header, [[[str(value)] for value in row] for row in rows], group)

    def markdown(self) -> str:
        lines = [[markdown_text(name) for name in self.header], ["---"] * len(self.header)]
        lines += [[" ".join(map(markdown_text, cell)) for cell in row] for row in self.rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self, caption: str) -> str:
        def stacked(cell: Sequence[str]) -> str:
            first, *rest = map(latex_text, cell)
            if len(rest) < 2:
                return first + "".join(rf" {{\scriptsize {line}}}" for line in rest)
            lines = first + "".join(rf"\\[-3pt]{{\scriptsize {line}}}" for line in rest)
            return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{lines}\end{{tabular}}"

        body = [
            " & ".join(map(stacked, row)) + r" \\" + r" \addlinespace" * (i % self.group == 0 and i < len(self.rows))
            for i, row in enumerate(self.rows, 1)
        ]
        return "\n".join(
            [
                _STANDALONE,
                r"\begin{table}[tp]\centering\setlength{\tabcolsep}{3pt}",
                rf"\caption{{{latex_text(caption)}}}\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{ll{'c' * (len(self.header) - 2)}}}\toprule",
                " & ".join(map(latex_text, self.header)) + r" \\ \midrule",
                *body,
                r"\bottomrule\end{tabular}}",
                r"\end{table}",
                "\\decoylabend\n",
            ]
        )


def number(score: str, value: float, sign: str = "") -> str:
    digits = 1 if is_share(score) else 2 if score.endswith("perplexity") else 3
    return f"{scale(score) * value:{sign},.{digits}f}".replace("inf", "infinite")


def median_lines(spread: Spread, score: str) -> list[str]:
    """The median, and its interval if it has one."""
    if not len(spread.values):
        return ["diverged"]
    interval = spread.interval
    bounds = [f"[{number(score, interval[0])}, {number(score, interval[1])}]"] if interval else []
    return [number(score, spread.median), *bounds]


def _lines(spread: Spread) -> list[str]:
    if not spread.seeds:
        return [""]
    solved = f"({spread.solved}/{spread.seeds}{f', {spread.diverged} diverged' if spread.diverged else ''})"
    return median_lines(spread, "accuracy") + [solved] * bool(len(spread.values))


def accuracy_table(frame: pd.DataFrame) -> Table:
    """Of one section of labelled results: a pair of rows for each model and epoch count, and a column for each n."""
    lengths = sorted(frame["n"].unique())
    rows: list[list[Sequence[str]]] = []
    for epochs, at_count in frame.groupby("epochs"):
        for series, own in at_count.groupby("series", sort=False):
            for name, title, column in ((f"{series} ({epochs} epochs)", "Training", "train"), ("", "Test", "test")):
                cells = [_lines(Spread.of(own.loc[own["n"] == n, f"{column}_accuracy"])) for n in lengths]
                rows.append([[name], [title], *cells])
    return Table(["Model", "Split", *(f"n = {n}" for n in lengths)], rows)


def comparison_table(frame: pd.DataFrame) -> tuple[Table, int]:
    """A row for each cell that the paper has too, and how many of them hold its value."""
    rows, held = [], 0
    for _, size, section in sections(frame):
        for (series, epochs, n), own in section.sort_values(["rank", "series", "epochs", "n"]).groupby(
            ["series", "epochs", "n"], sort=False
        ):
            spread, paper = Spread.of(own["test_accuracy"]), published(own)
            if paper and len(spread.values):
                low, high = spread.values[0], spread.values[-1]
                holds = round(low - MARGIN, 6) <= paper[1] <= round(high + MARGIN, 6)
                held += holds
                numbers = [
                    f"{100 * paper[1]:.2f}",
                    f"{100 * spread.median:.1f}",
                    f"{100 * low:.1f} to {100 * high:.1f}",
                ]
                rows.append([size, series, epochs, n, spread.seeds, *numbers, "yes" if holds else "no"])
    header = ["Size", "Model", "Epochs", "n", "Seeds", "Paper", "Our median", "Our range", "Within"]
    return Table.of(header, rows), held


def differences(frame: pd.DataFrame, score: str) -> Iterator[list[str]]:
    """Under DIFFERENCE, each pair of series where both have several seeds. Of very many, each against the first."""
    spreads = {str(name): Spread.of(own[score]) for name, own in frame.groupby("series", sort=False)}
    names = [name for name, spread in spreads.items() if spread.interval]
    pairs = itertools.combinations(names, 2)
    for first, second in pairs if len(names) <= MAX_PAIRED else itertools.islice(pairs, len(names) - 1):
        a, b = spreads[first], spreads[second]
        middle, low, high = (number(score, value, "+") for value in (a.median - b.median, *a.minus(b)))
        yield [first, second, f"{a.seeds}, {b.seeds}", middle, f"{low} to {high}"]


def difference_table(frame: pd.DataFrame) -> Table:
    rows = [
        [task, size, epochs, n, *pair]
        for task, size, section in sections(frame)
        for (epochs, n), cell in section.groupby(["epochs", "n"])
        for pair in differences(cell, "test_accuracy")
    ]
    return Table.of(["Task", "Size", "Epochs", "n", *DIFFERENCE], rows)
