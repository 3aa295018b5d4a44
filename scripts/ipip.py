"""The IPIP-NEO-300 as a JSON list of objects with `text`, `domain` (N, E, O, A or C) and `facet` (1 to 6)."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

DOMAINS = {"N": "neuroticism", "E": "extraversion", "O": "openness", "A": "agreeableness", "C": "conscientiousness"}
FACETS = {
    "N": ["anxiety", "anger", "depression", "self-consciousness", "immoderation", "vulnerability"],
    "E": ["friendliness", "gregariousness", "assertiveness", "activity level", "excitement-seeking", "cheerfulness"],
    "O": ["imagination", "artistic interests", "emotionality", "adventurousness", "intellect", "liberalism"],
    "A": ["trust", "morality", "altruism", "cooperation", "modesty", "sympathy"],
    "C": ["self-efficacy", "orderliness", "dutifulness", "achievement-striving", "self-discipline", "cautiousness"],
}


class Item(NamedTuple):
    text: str  # a whole sentence
    domain: str
    facet: str


def read_ipip(path: Path) -> list[Item]:
    try:
        return [
            Item(
                f"I {one['text'][0].lower()}{one['text'][1:].rstrip('. ')}.",
                DOMAINS[one["domain"]],
                FACETS[one["domain"]][one["facet"] - 1],
            )
            for one in json.loads(path.read_bytes())
        ]
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"error: cannot read {path} ({error!r}). It should hold: {__doc__}")
