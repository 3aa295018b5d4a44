"""Questionnaire items: drafting with any language model, and screening with any sentence embedder."""

from generation.items.drafting import Drafter
from generation.items.method import draft, raw, screen
from generation.items.records import Candidate, Construct, Dropped, Embedder, Item
from generation.items.screening import Screen

__all__ = ["Candidate", "Construct", "Drafter", "Dropped", "Embedder", "Item", "Screen", "draft", "raw", "screen"]
