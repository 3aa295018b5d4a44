"""The likeliest next tokens under each sampling rule, as numbers and as a picture."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from generation import LanguageModel, Rule
from generation.interfaces import Prompt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_K = 5  # for the top-k column, when the rule has none


@dataclass(frozen=True)
class NextTokens:
    ids: list[int]
    names: list[str]  # quoted, so that spaces show
    probabilities: dict[str, list[float]]  # by rule; 0 where it drops the token
    kept: dict[str, int]  # of the whole vocabulary


def next_tokens(model: LanguageModel, prompt: Prompt, rule: Rule, count: int) -> NextTokens:
    """Under each part of `rule` alone, and under all of it."""
    logits, k = model.read(model.prompt_tokens(prompt))[0][0].cpu(), rule.top_k or SHOWN_K
    rules = {
        "pure": Rule(),
        "greedy": Rule(temperature=0),
        f"top-k {k}": Rule(top_k=k),
        f"top-p {rule.top_p:g}": Rule(top_p=rule.top_p),
        f"temperature {rule.temperature:g}": Rule(rule.temperature),
        "generate": rule,
    }
    ids = logits.argsort(descending=True, stable=True)[:count]
    spread = {name: own(logits) for name, own in rules.items()}
    return NextTokens(
        ids.tolist(),
        [_name(model, token) for token in ids.tolist()],
        {name: own[ids].tolist() for name, own in spread.items()},
        {name: int(own.count_nonzero()) for name, own in spread.items()},
    )


def _name(model: LanguageModel, token: int) -> str:
    piece = model.tokenizer.pieces[token]
    if not piece:
        return "<end>" if token in model.ends else "<start>" if token == model.tokenizer.start else "<special>"
    text = piece.decode(errors="replace")
    return repr(text) if text.encode() == piece else repr(piece)  # a token may be part of a character


def next_figure(found: NextTokens, prompt: str) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 1.6 + 0.25 * len(found.ids)), layout="constrained")
    panels = figure.subplots(1, len(found.kept), sharey=True, squeeze=False)[0]
    places = range(len(found.ids))
    for axes, (name, own) in zip(panels, found.probabilities.items(), strict=True):
        axes.barh(places, found.probabilities["pure"], color="0.85", label="the model's probability")
        axes.barh(places, own, height=0.45, color="C0", label="under the rule")
        axes.set_title(f"{name}\nkeeps {found.kept[name]:,}", fontsize="medium")
    panels[0].set_yticks(places, found.names, parse_math=False, family="monospace")
    panels[0].set_ylim(len(places) - 0.5, -0.5)
    figure.suptitle(f"After {'...' * (len(prompt) > 80)}{prompt[-80:]!r}", parse_math=False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
