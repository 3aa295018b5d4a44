"""Sampling rules, decoding, scoring and prompts, for any model and tokenizer."""

from generation.decoding import Sample
from generation.labels import classify
from generation.model import LanguageModel, Score
from generation.rules import Rule, draw

__all__ = ["LanguageModel", "Rule", "Sample", "Score", "classify", "draw"]
